"""Several machines as one, over a real sshd."""

import json

import pytest

from agentdeck.api.fleet import Reach
from agentdeck.api.protocol.events import AgentsListed
from agentdeck.client.fleet import Fleet
from agentdeck.link.connection import Connection
from agentdeck.machine.local import LocalMachine
from tests.support.other_machine import OtherMachine
from tests.support.waiting import DEADLINE, eventually


def test_commands_reach_an_agent_on_another_machine(world, other):
    note = other.world.write("docs/note", "the plan\n")
    with other.logged_in():
        other.world.new("a", f"cat {note}; cat")
    request = world.request()
    assert (request["machine"], request["target"]) == ("big", str(note))
    world.ok("approve", request["id"])
    world.see("a", "the plan")

    world.idle("a")
    assert [(each["name"], each["machine"]) for each in json.loads(world.ok("ls", "--json"))] == [
        ("a", "big"),
        ("a", None),
    ]
    assert "Say which: a@local, a@big." in world.run("stop", "a").stderr
    world.ok("stop", "a@big")
    assert other.agents()[0]["state"] == "stopped" and world.ok("screen", "a@local") is not None


def test_a_machine_that_is_down_shows_its_last_states_and_is_reconnected(world, other):
    def listed(reach):
        while True:
            message = subscription.receive(DEADLINE)
            if isinstance(message, AgentsListed) and message.machines[0].reach is reach:
                return [(agent.record.name, agent.machine, agent.stale) for agent in message.agents]

    with other.logged_in():
        other.world.idle("a")
    with Connection(Fleet(LocalMachine()).subscribe()) as subscription:
        assert listed(Reach.UP) == [("a", "big", False)]
        other.is_down = True
        other.cut()
        assert listed(Reach.DOWN) == [("a", "big", True)]
        shown = world.run("ls")
        assert "a@big" in shown.stdout and "big is down" in shown.stderr
        other.is_down = False
        assert listed(Reach.UP) == [("a", "big", False)]


@pytest.mark.full
def test_what_a_shell_prints_at_login_is_passed_over(world):
    other = OtherMachine(world, "big")
    try:
        other.program.write_text(other.program.read_text().replace("exec", "printf 'Welcome\\nback'; exec"))
        world.ok("machine", "add", "big", "--ssh", "big")
        eventually(lambda: json.loads(world.ok("machine", "ls", "--json"))[0]["state"] == "up")
        world.ok("machine", "rm", "big")
        assert world.ok("machine", "ls", "--json") == "[]\n"
    finally:
        other.close()
