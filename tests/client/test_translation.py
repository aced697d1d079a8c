from typing import Annotated, get_args, get_origin, get_type_hints

from agentdeck.api import attention
from agentdeck.api.agent import Agent, AgentRecord, Backend, Listing, State, Status
from agentdeck.api.fleet import Clock
from agentdeck.api.machine import Machine
from agentdeck.api.requests import AccessKind, Request
from agentdeck.client.translation import inward, outward, translate
from agentdeck.link.calls import types_of

NOW, UPTIME = 1_800_000_000.1234, 5000.0


def waiting(name, clock, seconds):
    since = clock.time - seconds
    request = Request(id=name, kind=AccessKind.READ, target="/x", since=since, uptime=clock.uptime - seconds)
    record = AgentRecord(
        name=name,
        repo="/r",
        branch=None,
        worktree="/w",
        agent=None,
        command=("x",),
        sandbox=Backend.BWRAP,
        created=since,
    )
    return Agent(f"r.{name}", record, Status(state=State.WAITING, since=since, requests=(request,)))


def test_waits_are_in_order_when_a_clock_is_hours_off():
    ahead = Clock(-3 * 3600.0, 90_000.0)
    there = Clock(NOW + ahead.time, UPTIME + ahead.uptime)
    theirs = Listing([waiting("first", there, 30), waiting("third", there, 10)], [])
    ours = waiting("second", Clock(NOW, UPTIME), 20)

    def order(agents):
        return [ask.agent.record.name for ask in attention.inbox([ours, *agents])]

    known = translate(theirs, Listing, inward("big", ahead))
    assert order(known.agents) == ["first", "second", "third"] != order(theirs.agents)
    assert (known.agents[0].key, known.agents[0].machine) == ("r.first@big", "big")
    assert translate(known, Listing, outward("big", ahead)) == theirs


def test_every_number_of_seconds_is_marked_or_known_to_be_a_length():
    def bare(shape, name):
        if shape is float:
            return {name}
        if get_origin(shape) is Annotated:
            return set()
        fields = get_type_hints(shape, include_extras=True) if getattr(shape, "__annotations__", None) else {}
        fields = {name: field for name, field in fields.items() if shape not in get_args(field)}
        parts = [*((name, part) for part in get_args(shape) if not isinstance(part, list)), *fields.items()]
        return {found for name, part in parts for found in bare(part, name)}

    methods = [getattr(Machine, name) for name in vars(Machine) if name[0] != "_" and name != "clock"]
    assert {name for method in methods for name in bare(method, "")} == {
        "cost",
        "cpu_seconds",
        "duration",
        "timeout",
    }


def test_every_argument_and_result_can_be_restated():
    for method in (name for name in vars(Machine) if name[0] != "_"):
        for name, shape in types_of(method).items():
            assert name == "progress" or translate(None, shape | None, {}) is None
