"""A fault of agentdeck's own shows no traceback, and says where in the state directory that is."""

import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import eventually

BREAK = """import {module} as module
def fail(*_, **__): raise ZeroDivisionError("planted")
module.{name} = fail
"""


def run_after(world, preparation, *arguments):
    script = f"{preparation}\nimport runpy; runpy.run_module('agentdeck', run_name='__main__')"
    command = [sys.executable, "-I", "-c", script, *arguments]
    return subprocess.run(command, cwd=world.repo, capture_output=True, text=True)


def log_named_in(message, home):
    assert "Traceback" not in message
    (path,) = re.findall(rf"{home}/\.local/state/agentdeck/\S+\.log", message)
    return Path(path).read_text()


def test_a_command_that_crashes(world):
    done = run_after(world, BREAK.format(module="agentdeck.config.trust", name="trust"), "trust")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"(?s)Traceback.*planted", log_named_in(done.stderr, world.home))


def test_a_command_that_crashes_with_nowhere_to_write(world):
    world.write(".local/state/agentdeck/crash.log/in-the-way", "")
    done = run_after(world, BREAK.format(module="agentdeck.config.trust", name="trust"), "trust")
    assert done.returncode == 1 and re.search("planted.* could not be written to", done.stderr)


@pytest.mark.parametrize("when", ["loading", "starting"])
def test_a_runner_that_crashes_before_its_agent_runs(world, when):
    broken = BREAK.format(module="agentdeck.runner.agent", name="AgentRunner.run")
    broken += "fail()\n" * (when == "loading")
    as_runner = "import runpy, sys; del sys.argv[1 : sys.argv.index('agentdeck.runner') + 1]\n"
    as_runner += "runpy.run_module('agentdeck.runner', run_name='__main__')"
    python = world.write("python", f"#!{sys.executable} -I\n{broken}{as_runner}", 0o755)
    done = run_after(world, f"import sys; sys.executable = '{python}'", "new", "a", "--", "true")
    assert done.returncode == 1 and "planted" in done.stderr
    assert "Traceback" in log_named_in(done.stderr, world.home)


def test_a_runner_that_crashes_later(world):
    world.idle("a")
    runner = world.agent("a")["runner_pid"]
    resource.prlimit(runner, resource.RLIMIT_CORE, (0, 0))
    os.kill(runner, signal.SIGSEGV)
    eventually(lambda: world.agent("a")["state"] == "stopped")
    assert "Segmentation fault" in log_named_in(world.ok("ls"), world.home)
