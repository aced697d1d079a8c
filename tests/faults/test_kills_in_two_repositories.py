"""SIGKILL while a command works on both repositories of a task. They never stay in disagreement."""

import copy
import random
import subprocess
import time

import pytest

from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from tests.faults.test_kill_points import kill_while_stalled, stall_checkouts
from tests.support.git_lab import PRELUDE, inside, outside, subjects
from tests.support.killing import Aim, git_locks, locks_left, strays, strike, until_none
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, make_repo

pytestmark = pytest.mark.full
ROUNDS = 5


@pytest.fixture
def lib(world):
    """A world like `world`, around the second repository."""
    other = copy.copy(world)
    other.repo = make_repo(world.home / "src/lib")
    return other


def start(world, lib):
    world.new(
        "fix", f"{PRELUDE}save a; cd ../lib; save a; save m; save z; echo draft >draft", "--with", lib.repo
    )
    world.wait("fix", "exited")


def rounds(world, lib, seed, command):
    """Runs `command` whole once, to time it, then kills it at seeded moments. Yields after each."""
    dice, duration = random.Random(seed), None
    for number in range(ROUNDS + 1):
        arguments, began = command(number), time.time()
        aim = Aim.random(dice, locks=True) if duration else Aim(1, False, False)
        process = subprocess.Popen(
            [*AGENTDECK, *map(str, arguments)], cwd=world.repo, stderr=subprocess.DEVNULL
        )
        delay = duration * (0.3 + 0.7 * aim.fraction) if duration else DEADLINE
        lived = strike(process.pid, aim, delay, [world.repo / ".git", lib.repo / ".git"])
        process.wait(DEADLINE)
        duration = duration or lived
        until_none(strays, world)
        for each in (world, lib):
            locks_left(each, began)
        yield number


def test_a_landing_killed_at_seeded_moments(world, lib, lap):
    start(world, lib)
    directory, repos = AgentDir.for_key(list_agents().agents[0].key), (world.repo, lib.repo)
    merge = ("merge", "fix", "--squash", "--committed-only")

    def command(number):
        for place in range(2):
            inside(Workspace.open(directory.git_of(place)), f"save new-{number}")
        world.ok("diff", "fix", "--committed-only")
        return merge

    for number in rounds(world, lib, 2 * lap + 1, command):
        world.ok("diff", "fix", "--committed-only")
        assert len({(repo / f"new-{number}").exists() for repo in repos}) == 1
        assert [git(repo, "status", "--porcelain") for repo in repos] == ["", ""]
        world.ok(*merge)
        assert [len(subjects(repo, "main")) for repo in repos] == [number + 2] * 2
    assert not git_locks(world) and not git_locks(lib)


def test_rm_and_restore_killed_at_seeded_moments(world, lib, lap):
    start(world, lib)
    worktree = paths.data_dir() / "worktrees" / paths.repo_key(lib.repo) / "fix"

    def command(number):
        if number % 2:
            world.ok("rm", "fix")
        return "restore" if number % 2 else "rm", "fix"

    for _ in rounds(world, lib, 2 * lap + 2, command):
        done = world.run("restore", "fix")
        assert done.returncode == 0 or "The trash has no agent" in done.stderr, done.stderr
        assert git(worktree, "status", "--porcelain") == "?? draft"
        assert (subjects(world.repo)[0], subjects(lib.repo)[0]) == ("a", "z")
        assert not list(paths.data_dir().glob("trash/*"))


def test_adding_a_repository_killed_halfway(world, lib):
    outside(lib.repo, "save a; save m; save z")
    world.idle("fix")
    hold = stall_checkouts(lib)
    kill_while_stalled(world, hold, "allow", "fix", "--with", lib.repo)
    hold.unlink()
    world.ok("allow", "fix", "--with", lib.repo)
    assert world.inside("fix", "cd ../lib; git status --porcelain; cat z").output == "z\n"
    assert len(list(lib.repo.glob(".git/worktrees/*"))) == 1


@pytest.mark.parametrize("then", ["nothing", "a review", "a commit in lib", "a commit in both"])
def test_a_landing_killed_between_the_two(world, lib, then):
    start(world, lib)
    hold, began = stall_checkouts(lib), time.time()
    kill_while_stalled(
        world, hold, "merge", "fix", "--squash", "--committed-only", "-m", "Both", family=then != "nothing"
    )
    assert (subjects(world.repo, "main")[0], subjects(lib.repo, "main")[0]) == ("Both", "Start")
    hold.unlink()
    if then == "nothing":
        eventually(lambda: not list(paths.state_dir().glob("agents/*/git*/0/landing.json")))
    else:
        locks_left(lib, began)
        assert "its landing is not finished" in world.ok("ls", "--json")
    for repo in {"a commit in lib": [lib.repo], "a commit in both": [lib.repo, world.repo]}.get(then, []):
        outside(repo, "rm -f .git/index.lock; save mine")
    if then == "a commit in both":
        assert "only a part of the work has landed" in world.run("merge", "fix", "--committed-only").stderr
    elif then != "nothing":
        world.ok("diff", "fix")
    expected = {
        "a commit in lib": (["Start"], ["mine", "Start"]),
        "a commit in both": (["mine", "Both", "Start"], ["mine", "Start"]),
    }.get(then, (["Both", "Start"], ["Both", "Start"]))
    assert (subjects(world.repo, "main"), subjects(lib.repo, "main")) == expected
    assert git(world.repo, "status", "--porcelain") == git(lib.repo, "status", "--porcelain") == ""
