"""Work that goes on while the user is away, and what they find on their return."""

import json
import os
import signal

import pytest
from msgspec.structs import replace

from agentdeck.api.agent import State, Status
from agentdeck.api.recap import describe_outcome
from agentdeck.store.agent_dir import AgentDir, list_agents
from tests.support import reporting_agent
from tests.support.reporting_agent import turn
from tests.support.tmux import Tmux
from tests.support.waiting import eventually


def recap(world):
    return {each["name"]: each for each in json.loads(world.ok("recap", "--json"))}


def get_blocked(world, path, name="fix"):
    world.configure("sandbox.ask_timeout = 0.3")
    reporting_agent.start(world, name)
    turn(world, f"cat {path}", name)
    return eventually(lambda: world.agent(name)["blocked"], "a mark")


def reboot(world, *names):
    """What one leaves: dead runners, and statuses from another boot."""
    for agent in list_agents().agents:
        if agent.record.name in names:
            directory = AgentDir.for_key(agent.key)
            os.kill(agent.status.runner_pid, signal.SIGKILL)
            eventually(lambda: not directory.is_locked())  # noqa: B023
            directory.write_status(replace(agent.status, boot="an earlier one"))


def test_a_failure_keeps_its_reason_across_a_reboot():
    failed = Status(state=State.ERROR, since=1, message="out of credit")
    assert describe_outcome(failed.stopped(2, "the machine restarted")) == [
        "out of credit",
        "the machine restarted",
    ]


def test_a_request_that_timed_out_stays_as_a_mark_until_it_is_allowed(world):
    note = world.write("notes/plan.md", "the plan")
    (mark,) = get_blocked(world, note)
    assert (mark["kind"], mark["target"], mark["verdict"], world.inbox()) == (
        "read",
        str(note),
        "timeout",
        [],
    )
    world.ok("stop", "fix")
    assert "fix: blocked (shop, " in (told := world.ok("recap")) and f"blocked on reading {note}" in told

    world.ok("unblock", "fix")
    world.see("fix", "please try again")
    assert world.inside("fix", f"cat {note}").output == "the plan"
    assert world.agent("fix")["blocked"] == []


@pytest.mark.full
def test_unblock_allows_nothing_whose_request_said_more_than_the_mark(world):
    world.write("notes/plan.md", "the plan")
    world.configure("sandbox.ask_timeout = 0.3")
    reporting_agent.start(world)
    turn(world, "ls ~/notes")
    eventually(lambda: world.agent("fix")["blocked"])
    assert "asked about that again" in world.run("unblock", "fix").stderr
    assert not [grant for grant in world.agent("fix")["grants"] if "notes" in grant["target"]]
    assert "not blocked" in world.run("unblock", "fix").stderr


@pytest.mark.full
def test_a_mark_goes_once_it_is_seen(world):
    note = world.write("notes/plan.md", "")
    get_blocked(world, note)
    turn(world, "true")
    assert world.agent("fix")["blocked"] == []
    turn(world, f"cat {note}")
    world.ok("stop", "fix")
    assert "blocked on" in world.ok("recap", "--seen")
    assert world.agent("fix")["blocked"] == []


@pytest.mark.full
def test_after_a_reboot_the_dashboard_says_what_happened_and_resumes_those_that_ran(world):
    note = world.write("notes/plan.md", "the plan")
    get_blocked(world, note, "stuck")
    for name in ("busy", "finished", "merged", "mine"):
        reporting_agent.start(world, name)
    world.ok("send", "busy", "do sleep 999", "--enter")
    world.wait("busy", "working")
    turn(world, "echo 'exit 0' >run_tests.sh; sh run_tests.sh", "finished")
    turn(world, "save a.txt 1", "merged")
    world.ok("merge", "merged")
    eventually(lambda: world.agent("merged")["work"]["landed"])
    world.ok("stop", "mine")
    world.new("broken", "exit 3")
    world.finish("broken")
    reboot(world, "stuck", "busy", "finished", "merged")

    found = recap(world)
    assert [(name, each["outcome"]) for name, each in found.items()] == [
        ("stuck", "blocked"),
        ("busy", "cut-off"),
        ("broken", "failed"),
        ("finished", "finished"),
        ("mine", "stopped"),
        ("merged", "landed"),
    ]
    assert "run_tests.sh exited 0" in found["finished"]["evidence"][0]
    with Tmux.dashboard(world, size=(140, 40)) as tmux:
        tmux.see("Meanwhile: 1 blocked, 1 cut off")
        tmux.command("R")
        tmux.see("Resume 3 agents?", "busy, cut off mid-turn")
        tmux.press("Enter")
        for name in ("stuck", "busy", "finished"):
            eventually(lambda name=name: world.agent(name)["state"] == "idle")  # `wait` ends on a stopped one
        assert [world.agent(name)["state"] for name in ("mine", "merged")] == ["stopped", "stopped"]
        tmux.command("u")
        tmux.see("blocked on reading ~/notes/plan.md", "allow and retry")
        tmux.press("y")
        world.see("stuck", "please try again")
        tmux.press("Enter")
        tmux.command("m")
        tmux.see("Follow-up for stuck")
        tmux.type("Then add a test")
        tmux.press("Enter")
        world.see("stuck", "heard: Then add a test")


@pytest.mark.full
def test_stop_and_rm_take_several_names_and_do_nothing_if_one_is_wrong(world):
    for name in "ab":
        world.idle(name)
    assert 'no agent "c"' in world.run("rm", "a", "c").stderr
    reboot(world, "a")
    world.ok("stop", "a", "b")
    assert "No agent was interrupted" in world.run("resume", "--interrupted").stderr
    world.ok("rm", "a", "b", "a")
    assert world.ok("ls", "--json") == "[]\n"
