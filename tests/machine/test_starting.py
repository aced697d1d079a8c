"""A runner is launched before its request is checked."""

import subprocess
import sys

from agentdeck.machine.starting import starting_runners
from agentdeck.system import paths
from tests.support.killing import strays
from tests.support.waiting import eventually


def test_a_runner_that_gets_no_agent_ends_with_its_block(world):
    with starting_runners(["a", "b"]):
        eventually(lambda: len(strays(world)) >= 2, "the runners to load")
    eventually(lambda: not strays(world), "the runners to end")
    assert not paths.state_dir().exists()


def test_a_refused_request_leaves_nothing(world):
    assert "was not found" in world.run("new", "a", "--", "no-such-program").stderr
    eventually(lambda: not strays(world), "the runner to end")
    assert not (paths.state_dir() / "agents").exists()


def test_a_runner_whose_starter_is_killed_ends(world):
    script = "import os; from agentdeck.machine.starting import *; held = StartingRunner('a'); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    eventually(lambda: not strays(world), "the runner to end")
    assert not paths.state_dir().exists()
