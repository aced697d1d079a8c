"""A task on another machine from start to end, over a real sshd, with the link cut at seeded moments."""

import json
import random
import threading
from pathlib import Path

import pytest

from tests.support.world import git

# Roughly how many pieces cross the link for each command. The first of them are ssh's own.
_PIECES = {"new": 60, "approve": 40, "diff": 60, "merge": 90, "rm": 90, "restore": 60}
_HANDSHAKE = 20


class Cutter(threading.Event):
    """Takes the place of `OtherMachine.flowing`, which is asked before each piece is passed on."""

    def __init__(self, other):
        super().__init__()
        self.set()
        self._other, self.left = other, None

    def wait(self, timeout=None):
        if self.left is not None:
            self.left -= 1
            if self.left <= 0:
                self._other.cut()
        return super().wait(timeout)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in (1, 2))])
def test_a_task_on_another_machine_with_the_link_cut(world, other, seed):
    chance, cutter = random.Random(seed), Cutter(other)
    other.flowing = cutter

    def cut(*command):
        cutter.left = chance.randrange(_HANDSHAKE, _PIECES[command[0]])
        done = world.run(*command)
        cutter.left = None
        assert done.returncode in (0, 1) and "Unexpected" not in done.stderr, done.stderr
        return done

    def until_done(*command, already=None):
        """A command that was cut off is repeated, and either works or says that it has."""
        if (done := cut(*command)).returncode:
            done = world.run(*command)
            assert done.returncode == 0 or (already and already in done.stderr), done.stderr
        return done

    git(world.repo, "switch", "-qc", "private")
    git(world.repo, "commit", "-q", "--allow-empty", "-m", "Private")
    git(world.repo, "switch", "-q", "main")
    (world.repo / "README.md").write_text("stashed\n")
    git(world.repo, "stash", "-q")
    private = set(git(world.repo, "rev-parse", "private", "stash", "stash:README.md").split())
    note = other.world.write("docs/note", "the plan\n")

    script = f"cat {note} >plan; git add plan; git commit -qm Plan; echo two >b.txt"
    until_done("new", "a", "--on", "big", "--", "sh", "-c", script, already="already has an agent a")
    request = world.request()
    assert (request["machine"], request["target"]) == ("big", str(note))
    until_done("approve", request["id"], already="answered already")
    world.wait("a", "exited")

    diff = until_done("diff", "a").stdout
    assert "+the plan" in diff and "+two" in diff
    world.write(world.repo / "mine", "mine\n")
    git(world.repo, "add", "mine")
    git(world.repo, "commit", "-qm", "Mine")
    until_done("merge", "a", "--commit", "--squash", "-m", "Landed")
    assert "nothing to land" in world.run("merge", "a", "--commit", "--squash").stderr
    assert git(world.repo, "log", "--format=%s").split("\n") == ["Landed", "Mine", "Start"]
    assert [(world.repo / name).read_text() for name in ("plan", "b.txt")] == ["the plan\n", "two\n"]

    (listed,) = json.loads(world.ok("ls", "--json"))
    assert (listed["repo"], listed["machine"]) == (str(world.repo), "big")
    assert Path(listed["worktree"]).is_relative_to(other.home)
    assert git(listed["worktree"], "status", "--porcelain") == ""
    there = git(listed["worktree"], "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    assert git(world.repo, "rev-parse", "main") in there and not private & set(there.split())

    until_done("rm", "a")
    assert git(world.repo, "branch", "--list", "agentdeck/*") == ""
    if seed:
        until_done("restore", "a", already="no agent")
        assert git(world.repo, "branch", "--list", "agentdeck/*") and world.agent("a")["state"] == "stopped"
        world.ok("rm", "a")
    assert json.loads(world.ok("trash", "--clear-landed", "--json")) == []
    assert git(world.repo, "for-each-ref", "refs/agentdeck") == ""
