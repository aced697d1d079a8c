"""Stopping and resuming, with plain commands. The real agents are in test_agents.py."""

import os
import signal
import sys

import pytest

from agentdeck.machine.resume import resume_agent
from agentdeck.store.agent_dir import AgentDir, list_agents
from tests.support.servers import Site
from tests.support.waiting import eventually


def crash(world, name):
    os.kill(world.agent(name)["runner_pid"], signal.SIGKILL)
    eventually(lambda: world.agent(name)["state"] == "stopped")


def test_state_saved_by_renaming_survives_a_restart(world):
    original = world.write(".mine/state", "0\n")
    script = "n=$(cat ~/.mine/state); echo saw $n; echo $((n + 1)) > ~/.mine/t; mv ~/.mine/t ~/.mine/state"
    world.configure('[agents.mine]\nstate = [".mine"]\ncopy = [".mine/state"]')
    world.new("a", script, "--agent", "mine")
    assert world.finish("a") == "saw 0\n"
    world.ok("resume", "a")
    assert world.finish("a") == "saw 1\n"
    assert original.read_text() == "0\n"
    assert [event["argv"][0] for event in world.trace("a")].count("mv") == 2


def test_a_crash_keeps_the_screen_the_trace_and_the_grants(world):
    note = world.write("docs/note.txt", "canary\n")
    with Site("a page") as site:
        world.new("a", "echo last words; sleep infinity")
        world.ok("allow", "a", "--read", note.parent)
        world.ok("allow", "a", "--host", f"localhost:{site.port}")
        (saved,) = (world.home / ".local/state/agentdeck/agents").glob("*.a")
        eventually((saved / "screen").exists)
        crash(world, "a")
        assert world.screen("a") == "last words\n"
        world.ok("resume", "a")
        assert world.inside("a", f"cat {note}; curl -s localhost:{site.port}").output == "canary\na page"
    eventually(
        lambda: len([event for event in world.trace("a") if event.get("argv") == ["sleep", "infinity"]]) == 2
    )
    sleeps = [event for event in world.trace("a") if event.get("argv") == ["sleep", "infinity"]]
    assert [event["duration"] is None for event in sleeps] == [False, True]


def test_all_resumes_the_stopped_ones_even_if_one_fails(world):
    program = world.write("bin/mine", "#!/bin/sh\nsleep infinity\n", 0o755)
    world.ok("new", "broken", "--", program)
    world.idle("crashed")
    world.new("finished", "true")
    world.wait("finished", "exited")
    world.idle("running")
    world.ok("stop", "broken")
    crash(world, "crashed")
    program.unlink()
    done = world.run("resume", "--all")
    assert done.returncode == 1 and "broken: The command" in done.stderr and "Resumed crashed" in done.stderr
    assert [world.agent(name)["state"] for name in ("broken", "finished")] == ["stopped", "exited"]
    assert world.agent("crashed")["runner_pid"]
    assert "running already" in world.run("resume", "running").stderr
    assert world.run("resume").returncode == 2


def test_a_failed_resume_leaves_the_agent_as_it_was(world):
    world.idle("a")
    world.ok("allow", "a", "--host", "example.test")
    world.ok("stop", "a")
    before = world.agent("a")
    worktree = world.worktree("a")
    worktree.rename(worktree.with_name("away"))
    assert "Move it back" in world.run("resume", "a").stderr
    worktree.with_name("away").rename(worktree)
    assert world.agent("a") == before


def test_a_runner_that_cannot_be_launched_leaves_the_lock_free(world, monkeypatch):
    """A dashboard lives on after the failure, and would block `resume`, `stop` and `rm`."""
    world.idle("a")
    world.ok("stop", "a")
    (agent,) = list_agents()[0]
    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
        patch.setattr(sys, "executable", str(world.home / "uninstalled"))
        resume_agent(agent)
    assert not AgentDir.for_key(agent.key).is_locked()
