"""A seeded walk through an agent's life. After every step, each byte that was written is still there."""

import os
import random
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from agentdeck.api.errors import UserError
from agentdeck.api.review import Terms
from agentdeck.machine.lookup import find_agent
from agentdeck.machine.review.landing import land
from agentdeck.machine.stop import stop_agent
from agentdeck.machine.trash.expiry import tidy_trash
from agentdeck.machine.trash.moves import remove_agent, restore_agent
from tests.support.git_lab import outside
from tests.support.waiting import eventually
from tests.support.world import git


@dataclass
class Model:
    name: str
    worktree: Path
    state: str = "running"  # or ended, or trashed
    files: dict = field(default_factory=dict)
    commits: list = field(default_factory=list)


def files_in(directory):
    """It never enters .git, where a runner's directories come and go."""
    tops = [path for path in directory.iterdir() if path.name != ".git"]
    paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


class Walk:
    def __init__(self, world, seed):
        self.world, self.random, self.agents = world, random.Random(seed), []
        outside(world.repo, "save .gitignore '*.local'; echo mine >user.local; echo draft >draft")
        self.users = files_in(world.repo)

    def moves(self):
        by_state = {
            "running": (self.edit, self.edit, self.commit, self.merge, self.kill, self.remove),
            "ended": (self.edit, self.commit, self.merge, self.resume, self.remove),
            "trashed": (self.restore, self.restore),
        }
        moves = [(move, agent) for agent in self.agents for move in by_state[agent.state]]
        return [*moves, (self.collect_garbage, None), *[(self.create, None)] * (len(self.agents) < 2)]

    def real(self, agent):
        return find_agent(agent.name, self.world.repo)

    def create(self, _):
        self.world.idle(name := f"agent{len(self.agents)}")
        worktree = self.world.worktree(name)
        self.agents.append(Model(name, worktree, files=files_in(worktree)))
        self.edit(self.agents[-1])

    def edit(self, agent):
        for path in self.random.sample([f"{agent.name}/a", f"{agent.name}/b", "cache.local", "README.md"], 2):
            agent.files[path] = self.random.randbytes(self.random.randint(1, 200))
            (agent.worktree / path).parent.mkdir(exist_ok=True)
            (agent.worktree / path).write_bytes(agent.files[path])

    def commit(self, agent):
        # A sync may hold the index for a moment.
        script = "until git add -A && git commit -q --allow-empty -m Work; do sleep .1; done 2>/dev/null"
        script += "; git rev-parse HEAD"
        if agent.state == "running":
            agent.commits.append(self.world.inside(agent.name, script).output.strip())
        else:
            agent.commits.append(outside(agent.worktree, script))

    def merge(self, agent):
        before = git(self.world.repo, "rev-parse", "main")
        # Random bytes turn files binary, which is risky.
        terms = Terms(commit=True, squash=self.random.random() < 0.5, accepted=None)
        try:
            land(self.real(agent), terms)
        except UserError as error:
            assert "conflicts with main in README.md." in str(error)
            assert git(self.world.repo, "rev-parse", "main") == before
            return
        self.users |= {path: data for path, data in agent.files.items() if path.startswith(agent.name)}
        readme = (self.world.repo / "README.md").read_bytes()
        assert readme in (self.users["README.md"], agent.files["README.md"])
        self.users["README.md"] = readme

    def kill(self, agent):
        os.kill(self.real(agent).status.runner_pid, signal.SIGKILL)
        eventually(lambda: self.real(agent).status.state.ended, "its end")
        agent.state = "ended"

    def resume(self, agent):
        self.world.ok("resume", agent.name)
        agent.state = "running"

    def remove(self, agent):
        remove_agent(self.real(agent))
        agent.state = "trashed"

    def restore(self, agent):
        restore_agent(agent.name, self.world.repo)
        agent.state = "ended"
        self.check_commits(agent)

    def collect_garbage(self, _):
        # A gc that races with an import can fail, until the runner has copied the commits again.
        gc = "git reflog expire --expire=now --all && git gc -q --prune=now"
        eventually(lambda: self.world.outside(gc).code == 0, "a gc that succeeds")
        assert tidy_trash()[0] == []

    def check_commits(self, agent):
        assert set(agent.commits) <= set(git(self.world.repo, "rev-list", f"agentdeck/{agent.name}").split())

    def check_files(self):
        assert files_in(self.world.repo) == self.users
        for agent in self.agents:
            if agent.state != "trashed":
                assert files_in(agent.worktree) == agent.files


@pytest.mark.parametrize(
    ("seed", "steps"), [(1, 24), *(pytest.param(seed, 60, marks=pytest.mark.full) for seed in range(2, 8))]
)
def test_no_byte_is_lost(world, seed, steps):
    walk, taken = Walk(world, seed), []
    for _ in range(steps):
        moves = walk.moves()
        untried = [each for each in moves if each[0].__name__ not in taken]
        move, agent = walk.random.choice(untried or moves)
        taken.append(move.__name__)
        print(move.__name__, agent and agent.name)
        move(agent)
        walk.check_files()
    assert set(taken) >= {"create", "edit", "commit", "merge", "kill", "remove", "restore"}
    for agent in walk.agents:
        if agent.state != "trashed":
            stop_agent(walk.real(agent))
            walk.remove(agent)
        walk.collect_garbage(None)
        walk.restore(agent)
    walk.check_files()
    git(world.repo, "fsck", "--connectivity-only")


NESTED = """git init -q lib; echo only >lib/a
    git -C lib add a; git -C lib -c user.name=x -c user.email=x commit -qm x"""


@pytest.mark.full
@pytest.mark.parametrize("earlier", ["echo file >lib", "mkdir lib; echo file >lib/a"])
def test_a_roll_back_spares_a_nested_repository(world, work, earlier):
    worktree = work(earlier)
    outside(worktree, "rm -r lib")
    world.ok("diff", "fix")  # so that the review has seen it go
    outside(worktree, NESTED)
    done = world.run("rollback", "fix", 1)
    assert (worktree / "lib/a").read_text() == "only\n"
    assert done.returncode == 1 and "nested repository lib" in done.stderr


@pytest.mark.full
def test_a_file_does_not_land_on_the_users_submodule(world, work, refused):
    outside(world.repo, f"{NESTED}; git add lib; git commit -qm lib; echo unsaved >lib/draft")
    work("git rm -q --cached lib; rmdir lib; save lib")
    assert "your own lib/ in" in refused("merge", "fix", "--accept-risky")
    assert (world.repo / "lib/draft").exists()


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
def test_commits_on_the_branch_that_an_agent_left_do_not_expire(world, work, sandbox):
    work("save a; git checkout -qb second main; save b", "fix", "--sandbox", sandbox)
    world.ok("merge", "fix")
    world.ok("rm", "fix")
    world.ok("trash", "--clear-landed")
    world.ok("restore", "fix")
