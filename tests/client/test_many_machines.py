"""Telling machines apart, and going on without one."""

import json
import threading
import time

import pytest
from msgspec.structs import replace

from agentdeck.api import attention
from agentdeck.api.agent import State
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Request
from agentdeck.cli.arguments import names_starting
from agentdeck.client import fleet, registry, remote
from agentdeck.client.fleet import Fleet
from agentdeck.link.channels import SILENT_SECONDS
from agentdeck.machine.local import LocalMachine
from tests.support.mock_machine import agent
from tests.support.servers import read_all
from tests.support.waiting import eventually

ASKED = Request(id="1f", kind=AccessKind.READ, target="/notes", since=1)
CARD = Request(id="c", kind=AccessKind.SET_UP, target="/shop", since=1, held=0)


def test_equal_things_of_two_machines_stay_apart(world, mock_machine):
    big, far = mock_machine("big"), mock_machine("far")
    big.agents = far.agents = [
        agent(name, state=State.WAITING, requests=(ASKED,), card=CARD) for name in "ab"
    ]
    agents = Fleet(LocalMachine()).list_agents().agents
    asks = attention.inbox(agents)
    assert [ask.agent.label for ask in attention.equal_asks(asks, asks[0])] == ["a@big", "b@big"]
    assert [ask.request.id for ask in asks[4:]] == ["c@big", "c@far"]
    assert names_starting("a", agents) == ["a@big", "a@far"]

    big.called.clear()
    world.ok("approve", "1f@far")
    assert "answer" in far.called and not big.called


def test_numbers_are_unique_and_stay(home, mock_machine):
    def numbers():
        return {each.label: each.number for each in Fleet(LocalMachine()).list_agents().agents}

    big, far = mock_machine("big"), mock_machine("far")
    big.agents, far.agents = [agent("a"), agent("b", created=2)], [agent("a", created=1)]
    assert numbers() == {"a@big": 1, "a@far": 2, "b@big": 3}
    far.close()
    big.agents = [agent("b", created=2), agent("c", created=3)]
    assert numbers() == {"a@far": 2, "b@big": 3, "c@big": 1}


def test_a_silent_machine_is_waited_for_once_and_found_again(home, mock_machine, monkeypatch):
    def stale():
        return [each.stale for each in Fleet(LocalMachine()).list_agents().agents]

    big, is_back = mock_machine(), threading.Event()
    big.agents = [agent()]
    assert stale() == [False]
    big.clock = lambda real=big.clock: is_back.wait() and real()
    with monkeypatch.context() as patch:
        patch.setattr(remote, "_MOST_PATIENCE", 0.1)
        assert stale() == [True]
    monkeypatch.setattr(remote, "_LEAST_PATIENCE", 3600)
    monkeypatch.setattr(remote, "_MOST_PATIENCE", 3600)
    assert stale() == [True]
    is_back.set()
    eventually(lambda: not registry.recall("big").is_silent)
    assert stale() == [False]


@pytest.mark.full
def test_completion_and_local_commands_ask_no_other_machine(world, mock_machine, monkeypatch):
    big, asked = mock_machine(), []
    big.agents = [agent("remote")]
    note = world.write("docs/note", "the plan\n")
    world.new("own", f"cat {note}")
    request = world.request()
    big.raw = lambda link: (asked.append(link), read_all(link))
    world.ok("approve", request["id"])
    world.see("own", "the plan")
    with monkeypatch.context() as patch:
        for name, value in {"_AGENTDECK_COMPLETE": "bash_complete", "COMP_WORDS": "agentdeck stop r"}.items():
            patch.setenv(name, value)
        patch.setenv("COMP_CWORD", "2")
        assert world.ok() == "plain,remote\n"
    assert not asked
    assert json.loads(world.ok("machine", "ls", "--json"))[0]["state"] == "slow" and asked


def test_a_person_waits_for_a_silent_machine_only_as_long_as_it_usually_takes(
    home, mock_machine, monkeypatch
):
    def stale():
        return [each.stale for each in Fleet(LocalMachine()).list_promptly().agents]

    monkeypatch.setattr(remote, "_LEAST_PATIENCE", 3600)
    monkeypatch.setattr(remote, "_MOST_PATIENCE", 3600)
    monkeypatch.setattr(fleet, "_look_in_background", lambda _: None)
    big = mock_machine()
    big.agents = [agent()]
    registry.remember("big", registry.LastHeard(connecting_seconds=60))
    assert stale() == [False]
    registry.remember("big", replace(registry.recall("big"), connecting_seconds=0.01))
    big.raw = read_all
    began = time.monotonic()
    assert stale() == [True]
    assert time.monotonic() - began < SILENT_SECONDS  # it did not wait for the link to give up


def test_a_queued_message_that_is_cut_off_and_repeated_arrives_once(world, mock_machine):
    def queue_message(text, message_id, **_):
        is_new = message_id not in arrived
        arrived[message_id] = text
        if is_new and len(arrived) == 1:
            big.cut()
        return is_new

    def send():
        client = Fleet(LocalMachine())
        return client.queue_message(client.find_agent("a@big", world.repo), "Go on", own_words=True)

    big, arrived = mock_machine(), {}
    big.agents, big.queue_message = [agent()], queue_message
    with pytest.raises(UserError, match="cannot arrive twice"):
        send()
    assert not send() and len(arrived) == 1
    assert send() and len(arrived) == 2  # once it is confirmed, the same words are another message
