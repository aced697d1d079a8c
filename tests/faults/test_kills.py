"""SIGKILL at seeded moments. No work is lost, nothing is left, and trying again is all that it takes."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from agentdeck.config.load import load_config
from agentdeck.git.snapshots.checkpoints import list_checkpoints
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.stop import stop_agent
from agentdeck.machine.trash.moves import remove_agent, restore_agent
from agentdeck.machine.trash.places import trash_dir
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from tests.support.git_lab import PRELUDE, create, inside, outside, subjects
from tests.support.killing import Aim, git_dirs_of, kill, litter, locks_left, strays, strike, until_none
from tests.support.outer_terminal import PlainTerminal
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, is_running, requests_of

USERS_SETUP = """save .gitignore '*.ignored'; save shared
    mkdir many; for n in $(seq 150); do echo $n >many/$n; done
    git add many; git commit -qm many; git pack-refs --all
    echo mine >>README.md; echo mine >staged; git add staged; echo mine >untracked; echo mine >env.ignored"""
USERS_FILES = {
    "README.md": "hello\nmine\n",
    "staged": "mine\n",
    "untracked": "mine\n",
    "env.ignored": "mine\n",
}
USERS_STATUS = "M README.md\nA  staged\n?? untracked"
AGENTS_WORK = f"""{PRELUDE}if [ ! -e ~/.worked ]; then
    save committed; echo stashed >>shared; git stash -q; echo edit >>shared; echo draft >draft
    echo built >out.ignored; touch ~/.worked; fi; """
AGENTS_FILES = {
    "committed": "committed\n",
    "shared": "shared\nedit\n",
    "draft": "draft\n",
    "out.ignored": "built\n",
}


def differing(top, files):
    return [
        name for name, text in files.items() if not (top / name).is_file() or (top / name).read_text() != text
    ]


def find(name="fix", parent=None):
    return next((agent for agent in list_agents(parent)[0] if agent.record.name == name), None)


class Scene:
    """One kind of victim. A round is `prepare`, the kill, `look`, and `recover`."""

    takes_locks = False
    then = "exec sleep infinity"  # what the agent does once it has worked

    def __init__(self, world):
        self.world, self.number, self.cleanup = world, 0, ExitStack()
        outside(world.repo, USERS_SETUP)
        world.configure('[worktree]\ncopy = ["env.ignored"]')
        world.new("fix", f"{AGENTS_WORK}{self.then}")
        self.worktree = Path(find().record.worktree)
        self.directory = AgentDir.for_key(find().key)
        eventually(lambda: not self.lost(), self.lost)
        self.set_up()

    def set_up(self):
        pass

    def prepare(self):
        """Returns the command's arguments."""
        raise NotImplementedError

    def start(self, arguments):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen([*AGENTDECK, *arguments], cwd=self.world.repo, **quiet)

    def recover(self, arguments):
        self.world.ok(*arguments)

    def repeat(self, arguments, *if_it_was_done):
        done = self.world.run(*arguments)
        assert done.returncode == 0 or any(words in done.stderr for words in if_it_was_done), done.stderr

    def as_agent(self, script):
        return inside(Workspace.open(self.directory.git), script)

    def lost(self):
        places = [self.worktree, *paths.data_dir().glob("trash/*.fix.*")]
        refs = ("--glob=refs/heads/agentdeck/fix*", "--glob=refs/agentdeck/fix/*/removed")
        return [
            *differing(self.world.repo, USERS_FILES),
            *min((differing(place, AGENTS_FILES) for place in places), key=len),
            *({"committed"} - set(git(self.world.repo, "log", "--format=%s", *refs).split())),
        ]

    def look(self, waiting):
        """Without `waiting`, the next try can meet what the kill left running."""
        assert not self.lost()
        if waiting:
            until_none(strays, self.world)
        listed = self.world.run("ls", "--json")
        assert (listed.returncode, listed.stderr) == (0, "")
        assert json.loads(listed.stdout) or find("fix", trash_dir())

    def settle(self, arguments):
        self.look(waiting=self.number % 2)
        self.recover(arguments)
        until_none(strays, self.world)
        assert not self.lost()
        until_none(litter, self.world)
        assert git(self.world.repo, "--no-optional-locks", "status", "--porcelain") == USERS_STATUS

    def play(self, aim, start_up, duration):
        """Returns whether the kill landed, and how long the victim lived."""
        self.number += 1
        arguments = self.prepare()
        began, process = time.time(), self.start(arguments)
        delay = start_up + aim.fraction * (duration - start_up)
        lived = strike(process.pid, aim, delay, git_dirs_of(self.world))
        code = process.wait(DEADLINE)
        assert code in (0, -signal.SIGKILL), arguments
        self.left_locks = aim.family and locks_left(self.world, began)
        self.settle(arguments)
        return code != 0, lived

    def measure(self):
        """The time that Python takes to start, and that the whole command takes."""
        began = time.monotonic()
        self.world.ok("stop", "--help")
        start_up = time.monotonic() - began
        duration = self.play(Aim(1, False, False), 0, DEADLINE)[1]
        return min(start_up, duration) * 0.8, duration

    def finish(self):
        if not find():
            restore_agent("fix", self.world.repo)
        stop_agent(find())
        until_none(strays, self.world)
        assert "+stashed" in self.as_agent("git stash show -p; git fsck --no-dangling")
        git(self.world.repo, "fsck", "--no-dangling")


class Stopped(Scene):
    takes_locks = True

    def set_up(self):
        stop_agent(find())


class New(Stopped):
    def prepare(self):
        return ["new", f"new-{self.number}", "--", "sleep", "infinity"]

    def recover(self, arguments):
        """Each of the three things that a user might try."""
        name, way = arguments[1], self.number % 3
        if way == 0:
            self.repeat(["rm", name], "There is no agent")
            self.world.ok(*arguments)
        elif way == 1:
            self.repeat(["resume", name], "There is no agent", "running already", "`agentdeck new`")
        if way:
            self.repeat(arguments, "already has an agent")
        if find(name).status.state.ended:
            self.world.ok("resume", name)
        worktree = Path(find(name).record.worktree)
        assert not differing(worktree, {"env.ignored": "mine\n", "many/150": "150\n"})
        assert git(worktree, "--no-optional-locks", "status", "--porcelain") == ""
        remove_agent(find(name))


class Stop(Scene):
    def prepare(self):
        if find().status.state.ended:
            self.world.ok("resume", "fix")
        return ["stop", "fix"]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert find().status.state == "stopped"


class Resume(Scene):
    def prepare(self):
        stop_agent(find())
        return ["resume", "fix"]

    def recover(self, arguments):
        self.repeat(arguments, "running already")
        eventually(lambda: find().status.runner_pid, "the agent to run")
        assert self.world.ok("shell", "fix", "--", "cat", "draft") == "draft\n"


class Remove(Stopped):
    def prepare(self):
        if self.number % 4 == 0:
            self.world.ok("resume", "fix")
        return ["rm", "fix"]

    def recover(self, arguments):
        if self.number % 3:
            self.repeat(arguments, "There is no agent")
            assert not find() and not self.worktree.exists()
            until_none(litter, self.world)
        self.repeat(["restore", "fix"], "The trash has no agent")  # every third time, on second thoughts
        assert git(self.worktree, "status", "--porcelain") == "M shared\n?? draft"


class Restore(Stopped):
    def prepare(self):
        remove_agent(find())
        return ["restore", "fix"]

    def recover(self, arguments):
        self.repeat(
            ["resume", "fix"] if find() and self.number % 3 == 0 else arguments, "The trash has no agent"
        )
        assert git(self.worktree, "status", "--porcelain") == "M shared\n?? draft"


class Merge(Stopped):
    options = ()

    def prepare(self):
        self.as_agent(
            f"for n in many/*; do echo {self.number} >$n; done; git add many; save new-{self.number}"
        )
        if self.number % 2:  # so that it is no fast-forward
            outside(
                self.world.repo,
                f"echo >u{self.number}; git add u{self.number}; git commit -qm u u{self.number}",
            )
        self.before = git(self.world.repo, "rev-parse", "main")
        return ["merge", "fix", "--committed-only", *self.options]

    def recover(self, arguments):
        self.world.ok(*arguments)
        landed = {f"many/{n}": f"{self.number}\n" for n in range(1, 151)}
        assert not differing(self.world.repo, {**landed, f"new-{self.number}": f"new-{self.number}\n"})
        assert git(self.world.repo, "merge-base", "main", self.before) == self.before


class Squash(Merge):
    options = ("--squash",)

    def recover(self, arguments):
        super().recover(arguments)
        assert git(self.world.repo, "rev-parse", "main^") == self.before


class Rollback(Stopped):
    takes_locks = False

    def set_up(self):
        super().set_up()
        self.workspace = Workspace.open(self.directory.git)
        self.goal = list_checkpoints(self.workspace)[-1].number

    def prepare(self):
        self.later = dict.fromkeys((*(f"many/{n}" for n in range(1, 151)), "late"), f"later {self.number}\n")
        for name, text in self.later.items():
            (self.worktree / name).write_text(text)
        self.next_checkpoint = len(list_checkpoints(self.workspace))
        return ["rollback", "fix", str(self.goal)]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert git(self.worktree, "status", "--porcelain") == "M shared\n?? draft"
        saved = self.world.ok("diff", "fix", "--checkpoint", self.next_checkpoint)
        assert saved.count(f"+later {self.number}\n") == len(self.later)


class Approve(Scene):
    answer, listed_under, status = "approve", "read", 0

    def prepare(self):
        self.note = self.world.write(f"docs{self.number}/note", "text")
        self.reader = self.world.start_in("fix", f"cat {self.note}")
        return [self.answer, eventually(lambda: requests_of("fix"))[0].id, "--scope", "project"]

    def look(self, waiting):
        """The held reader is no stray."""
        assert not self.lost() and self.world.ok("ls")

    def recover(self, arguments):
        self.repeat(arguments, "answered already")
        self.reader.communicate(timeout=DEADLINE)
        assert self.reader.returncode == self.status
        remembered = getattr(load_config(self.world.repo).sandbox.files, self.listed_under)
        assert str(self.note) in remembered and len(remembered) == self.number


class Deny(Approve):
    answer, listed_under, status = "deny", "deny", 1


class Allow(Scene):
    def prepare(self):
        self.notes = [self.world.write(f"docs{self.number}/{name}", name) for name in "ab"]
        return ["allow", "fix", *(word for note in self.notes for word in ("--read", str(note)))]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert self.world.ok("shell", "fix", "--", "cat", *self.notes) == "ab"


class Trust(Scene):
    def prepare(self):
        self.world.write(self.world.repo / ".git/info/exclude", ".agentdeck.toml")
        self.world.write(self.world.repo / ".agentdeck.toml", f'[worktree]\ncheck = "test {self.number}"')
        return ["trust"]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert load_config(self.world.repo).worktree.check == f"test {self.number}"


class Run(Stopped):
    takes_locks = False

    def prepare(self):
        return ["run", "--", "sh", "-c", "setsid sleep 600 & cat README.md; sleep 0.05"]


class Shell(Scene):
    def prepare(self):
        return ["shell", "fix", "--", "sh", "-c", "git status; sleep 0.05"]


class EmptyTrash(Stopped):
    def set_up(self):
        remove_agent(find())  # its work has not landed, so it has to stay

    def prepare(self):
        self.world.new("landed", f"{PRELUDE}save landed-{self.number}")
        self.world.wait("landed", "exited")
        git(self.world.repo, "merge", "-q", "--ff-only", "agentdeck/landed")
        remove_agent(find("landed"))
        return ["trash", "--clear-landed", "--json"]

    def recover(self, arguments):
        assert [entry["name"] for entry in json.loads(self.world.ok(*arguments))] == ["fix"]


class Dashboard(Scene):
    """It never ends by itself, so its duration is the time until it shows the review."""

    arguments, keys, sign = ("fix",), "g", "draft"

    def open(self):
        return PlainTerminal([*AGENTDECK, *self.arguments], self.world.repo)

    def measure(self):
        began = time.monotonic()
        with self.open() as terminal:
            terminal.see("╭")
            terminal.command(self.keys)
            terminal.see(self.sign)
        duration = time.monotonic() - began
        return duration / 10, duration

    def play(self, aim, start_up, duration):
        self.number += 1
        runner, delay = find().status.runner_pid, start_up + aim.fraction * (duration - start_up)
        with self.open() as terminal:
            deadline = time.monotonic() + delay
            while time.monotonic() < deadline and "╭" not in terminal.screen():
                time.sleep(0.02)
            terminal.command(self.keys)
            strike(terminal.process.pid, aim, max(deadline - time.monotonic(), 0))
            assert terminal.process.wait(DEADLINE) == -signal.SIGKILL
        self.left_locks = False
        self.settle(())
        assert find().status.runner_pid == runner
        return True, duration

    def recover(self, arguments):
        assert self.world.ok("shell", "fix", "--", "cat", "draft") == "draft\n"

    def finish(self):
        self.measure()
        super().finish()


class Demo(Dashboard):
    arguments, keys, sign = ("demo",), "i", "scripted"

    def set_up(self):
        self.scratch = self.world.home / "scratch"
        self.scratch.mkdir()
        os.environ["TMPDIR"] = str(self.scratch)
        self.cleanup.callback(os.environ.pop, "TMPDIR")

    def play(self, aim, start_up, duration):
        """Its server process clears up, so that one has to live."""
        return super().play(aim._replace(family=False), start_up, duration)

    def recover(self, arguments):
        eventually(lambda: not any(self.scratch.iterdir()), "the demo's files to go")


class Runner(Scene):
    """The agent and the user both commit as it dies, so it is in the middle of a sync."""

    takes_locks = True
    then = """while read -r round; do for n in 1 2 3; do
        until (save "r$round-$n"); do sleep 0.05; done; echo "r$round-$n" >>journal.ignored; done; done"""

    def measure(self):
        return 0, 0.4

    def play(self, aim, start_up, duration):
        self.number += 1
        began, runner = time.time(), find().status.runner_pid
        self.world.ok("send", "fix", self.number, "--enter")
        git(self.world.repo, "branch", f"user-{self.number}")
        strike(runner, aim, aim.fraction * duration, git_dirs_of(self.world), patience=duration)
        eventually(lambda: not is_running(runner) and find().status.state == "stopped")
        self.left_locks = locks_left(self.world, began)
        self.settle(["resume", "fix"])
        return True, duration

    def recover(self, arguments):
        self.world.ok(*arguments)
        journal = self.worktree / "journal.ignored"
        self.world.ok("send", "fix", f"{self.number}-again", "--enter")
        eventually(
            lambda: f"r{self.number}-again-3" in subjects(self.world.repo), lambda: self.world.screen("fix")
        )
        assert set(journal.read_text().split()) <= set(subjects(self.world.repo))
        assert "D " not in git(self.worktree, "--no-optional-locks", "status", "--porcelain")


# Each batch is one test. Together they have 200 rounds.
BATCHES = [
    *[(New, 8)] * 3,
    *[(scene, 10) for scene in (Remove, Restore, Runner) for _ in range(2)],
    *[(scene, 9) for scene in (Merge, Squash) for _ in range(2)],
    *[(Resume, 12), (Rollback, 12), (EmptyTrash, 10), (Stop, 8), (Run, 8), (Approve, 5), (Deny, 5)],
    *[(Dashboard, 5), (Allow, 4), (Trust, 4), (Shell, 4), (Demo, 3)],
]
assert sum(rounds for _, rounds in BATCHES) == 200


def play_rounds(world, kind, rounds, seed):
    """A kill that comes too late does not count, and is tried again earlier."""
    dice, scene, tally = random.Random(seed), kind(world), Counter()
    with scene.cleanup:
        start_up, duration = scene.measure()
        for _ in range(rounds):
            aim = Aim.random(dice, locks=scene.takes_locks)
            while True:
                print(aim, f"from {start_up:.3f} to {duration:.3f} s")
                landed, lived = scene.play(aim, start_up, duration)
                if landed:
                    break
                tally["too late"] += 1
                duration = min(duration, lived)
                start_up = min(start_up, duration * 0.7)
                aim = aim._replace(fraction=aim.fraction * 0.7, at_lock=aim.at_lock and aim.fraction > 0.2)
            tally.update({"landed": 1, "with its children": aim.family, "left a git lock": scene.left_locks})
        scene.finish()
    print(f"{kind.__name__}: {dict(tally)}")


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "seed", range(len(BATCHES)), ids=[f"{n}-{b[0].__name__}" for n, b in enumerate(BATCHES)]
)
def test_200_rounds(world, seed):
    play_rounds(world, *BATCHES[seed], seed)


@pytest.mark.parametrize(("kind", "rounds"), [(New, 2), (Remove, 2), (Squash, 1), (Runner, 1)])
def test_a_quick_share(world, kind, rounds):
    play_rounds(world, kind, rounds, kind.__name__)


def test_the_checks_can_fail(world):
    scene = Stopped(world)
    until_none(strays, world)
    assert scene.lost() == litter(world) == []

    (scene.worktree / "draft").write_text("draf")
    (world.repo / "untracked").unlink()
    git(world.repo, "update-ref", "refs/heads/agentdeck/fix", "main")
    assert scene.lost() == ["untracked", "draft", "committed"]

    create(world.home, world.repo, "orphan")
    (world.repo / ".git/packed-refs.lock").touch()
    (scene.worktree.parent / "half").mkdir()
    assert {line.split()[0] for line in litter(world)} == {"lock", "branch", "refs", "directory", "worktrees"}

    line = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", scene.worktree, "sleep", "600"]
    with subprocess.Popen(line) as sandbox:
        try:
            eventually(lambda: {line.split()[0] for line in strays(world)} == {"process", "mount"})
        finally:
            kill(sandbox.pid, family=True)


@pytest.mark.full
def test_sigterm_ends_a_runner_in_a_large_worktree(world):
    """The sandbox goes first. The last checkpoint follows, and then the runner."""
    outside(
        world.repo,
        "for d in $(seq 100); do mkdir $d; touch $d/{1..100}; done; git add .; git commit -qm all",
    )
    world.new("fix", "for f in */*; do echo $f >$f; done; echo ready; sleep infinity")
    world.see("fix", "ready")
    status, began = find().status, time.monotonic()
    os.kill(status.runner_pid, signal.SIGTERM)
    for what, pid in (("sandbox", status.sandbox_pid), ("runner", status.runner_pid)):
        eventually(lambda pid=pid: not is_running(pid), f"the {what} to end")
        print(f"The {what} ended after {time.monotonic() - began:.2f} s.")
    until_none(strays, world)
    assert (find().status.message, find().status.work.files) == ("stopped by a signal", 10_000)
