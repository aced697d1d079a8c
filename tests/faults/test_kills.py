"""SIGKILL at seeded moments. No work is lost, nothing is left, and trying again is all that it takes."""

import os
import random
import signal
import subprocess
import time

import pytest

from tests.faults.scenes import commands, containers, landing, lasting
from tests.faults.scenes.base import Stopped, find
from tests.support.git_lab import create, outside
from tests.support.killing import Aim, kill, litter, strays, until_none
from tests.support.waiting import eventually
from tests.support.world import git, is_running

# Each batch is one test. Together they have 200 rounds.
BATCHES = [
    *[(commands.New, 8), (commands.Remove, 7), (commands.Restore, 6), (lasting.Runner, 7)] * 2,
    *[(landing.Merge, 11), (landing.Squash, 10), (landing.Hooked, 10), (landing.Push, 12)],
    *[(commands.Dependencies, 8), (lasting.Refresh, 10), (commands.Resume, 8), (commands.Rollback, 10)],
    *[(containers.PodmanNew, 4), (containers.PodmanResume, 4), (containers.PodmanRemove, 4)],
    *[(containers.PodmanRunner, 4), (commands.EmptyTrash, 7), (commands.Stop, 6), (commands.Run, 8)],
    *[(commands.Approve, 4), (commands.Deny, 4), (commands.Allow, 4), (commands.Trust, 4)],
    *[(commands.Shell, 4), (lasting.Dashboard, 5), (lasting.Demo, 3)],
]
assert sum(rounds for _, rounds in BATCHES) == 200


def play_rounds(world, kind, rounds, seed):
    """A kill that comes too late does not count, and is tried again earlier."""
    dice, scene = random.Random(seed), kind(world)
    tally = scene.tally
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
    ("batch", "world"),
    [pytest.param(n, kind.image, id=f"{n}-{kind.__name__}") for n, (kind, _) in enumerate(BATCHES)],
    indirect=["world"],
)
def test_200_seeded_rounds(world, batch, lap):
    play_rounds(world, *BATCHES[batch], lap * len(BATCHES) + batch)


@pytest.mark.parametrize(
    ("kind", "rounds"), [(commands.New, 2), (commands.Remove, 2), (landing.Squash, 1), (lasting.Runner, 1)]
)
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
