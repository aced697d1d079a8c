"""Fixtures for the tests that drive a real dashboard."""

import shlex

import pytest

from tests.support.outer_terminal import PlainTerminal
from tests.support.world import git

# Prints its argument up to the first `|`, and the next part for each `|` that it reads. It keeps all that
# it reads in a file.
RECORDER = r"""
import os, sys, tty
tty.setraw(0)
stages = sys.argv[1].split("|")
with open("input", "ab", buffering=0) as kept:
    os.write(1, (stages.pop(0) + "READY").encode())
    while data := os.read(0, 65536):
        kept.write(data)
        for _ in range(data.count(b"|")):
            os.write(1, stages.pop(0).encode())
"""


class Recorder:
    def __init__(self, world, name, output):
        world.new(name, f"exec python3 recorder.py {shlex.quote(output)}")
        world.see(name, "READY")
        self._kept = world.worktree(name) / "input"

    def read(self):
        return self._kept.read_bytes()


@pytest.fixture
def recorder(world):
    """Starts an agent that records its input."""
    (world.repo / "recorder.py").write_text(RECORDER)
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Add a recorder")
    return lambda name="rec", output="": Recorder(world, name, output)


@pytest.fixture
def dashboard(world):
    """Opens a dashboard in a terminal of its own."""
    opened = []

    def open_one(*arguments, **options):
        opened.append(PlainTerminal.dashboard(world, *arguments, **options))
        return opened[-1]

    yield open_one
    for terminal in opened:
        terminal.close()
    log = world.home / ".local/state/agentdeck/dashboard.log"
    assert not log.exists(), log.read_text()
