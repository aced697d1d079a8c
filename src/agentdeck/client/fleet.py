"""All machines as one. A call goes to the machine that its agent is on, and a list joins those of all.

A machine that has fallen silent costs one list a short wait, and later ones nothing until it is back.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from agentdeck.api.agent import Consumption, Listing
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import THIS_MACHINE, Reach
from agentdeck.api.relative import machine_of
from agentdeck.api.text import printable
from agentdeck.client import registry
from agentdeck.client.numbers import Numbers
from agentdeck.client.others import Others
from agentdeck.store.stand_ins import stand_ins

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Iterator, Mapping
    from pathlib import Path

    from agentdeck.api.agent import Agent
    from agentdeck.api.fleet import MachineState
    from agentdeck.api.machine import Machine
    from agentdeck.api.review import Review
    from agentdeck.api.screen import Colors
    from agentdeck.api.trace import Entry, Query
    from agentdeck.api.trash import Trash
    from agentdeck.api.work import FileChange
    from agentdeck.client.remote import RemoteMachine

T = TypeVar("T")

_LOOK_SECONDS = 0.1


class Fleet:
    """Implements `api.machine.Machines`."""

    def __init__(self, here: Machine) -> None:
        self.here = here
        self.others = Others()

    def on(self, machine: str | None) -> Machine:
        if machine in (None, THIS_MACHINE):
            return self.here
        if not (found := self.others.known.get(machine) or self.others.read().get(machine)):
            if left := self._forgotten().get(machine):
                return left
            raise registry.no_such_machine(machine)
        self.others.changed.add(machine)
        return found.machine

    def _forgotten(self) -> dict[str, Machine]:
        """Those of which work is still kept here."""
        names = {each.machine for each in stand_ins()} - self.others.read().keys()
        if not names:
            return {}
        from agentdeck.client.forgotten import forgotten

        return {name: forgotten(name) for name in sorted(names)}

    def list_machines(self) -> list[MachineState]:
        self._ask_others(lambda machine: machine.clock(), even_silent=True)
        return [
            replace(each.state, reach=Reach.SLOW) if each.line.reach is Reach.CONNECTING else each.state
            for each in self.others.known.values()
        ]

    # Calls that are about one machine.

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(self.here, method)

        def routed(*arguments: object, **options: object) -> Any:
            subject = arguments[0] if arguments else None
            first = subject[0] if isinstance(subject, list) and subject else subject
            return getattr(self.on(getattr(first, "machine", None)), method)(*arguments, **options)

        return routed

    def connect(self, key: str, *, for_typing: bool = False) -> socket.socket:
        return self.on(machine_of(key)).connect(key, for_typing=for_typing)

    def connect_port(self, key: str, inside: int) -> socket.socket:
        return self.on(machine_of(key)).connect_port(key, inside)

    def review_against(self, agent: Agent, other: Agent) -> Review:
        from agentdeck.client.comparing import side_by_side

        machine, pair = side_by_side(self.on, [agent, other], fresh=True)
        return machine.review_against(*pair)

    def patch_against(
        self, agent: Agent, other: Agent, review: Review, change: FileChange | None = None
    ) -> Iterator[bytes]:
        from agentdeck.client.comparing import side_by_side

        machine, (agent, other) = side_by_side(self.on, [agent, other], fresh=False)
        return machine.patch_against(agent, other, review, change)

    def find_agent(self, reference: str, directory: Path, *, salvage: bool = False) -> Agent:
        machine, reference = self._locate(reference, lambda each: each.list_agents().agents, remembered=True)
        return machine.find_agent(reference, directory, salvage=salvage)

    def find_trashed(self, reference: str, directory: Path, older: int = 0) -> Agent:
        machine, reference = self._locate(reference, lambda each: each.list_trashed())
        return machine.find_trashed(reference, directory, older)

    def restore(self, reference: str, directory: Path, older: int = 0) -> Agent:
        machine, reference = self._locate(reference, lambda each: each.list_trashed())
        return machine.restore(reference, directory, older)

    def _locate(
        self, reference: str, listed: Callable[[Machine], list[Agent]], *, remembered: bool = False
    ) -> tuple[Machine, str]:
        """The machine that a reference means, and the reference without it."""
        rest, at, machine = reference.rpartition("@")
        if at and "/" not in machine:
            return self.on(machine), rest
        name = reference.rpartition("/")[2]
        kept = [each for each in stand_ins() if each.record.name == name]
        if not self.others.read() and not kept:
            return self.here, reference

        def having(lists: dict[str, list[Agent]]) -> list[str]:
            return [
                where for where, agents in lists.items() if any(each.record.name == name for each in agents)
            ]

        known = {where: each.last_heard() for where, each in self.others.known.items() if remembered}
        found = having({THIS_MACHINE: listed(self.here), **known})
        if not found or (len(found) > 1 and remembered):  # what is remembered may be out of date
            found = having({THIS_MACHINE: listed(self.here), **known, **self._ask_others(listed)})
        if not found:  # its machine does not answer, or no longer has it
            found = sorted({each.machine for each in kept if bool(each.ties().removed) != remembered})
        if len(found) > 1:
            options = printable(", ".join(f"{reference}@{where}" for where in found))
            raise UserError(f"Several machines have an agent called {printable(name)}. Say which: {options}.")
        return self.on(found[0] if found else None), reference

    # Calls that are about all.

    def subscribe(self) -> socket.socket:
        from agentdeck.client.events import subscribe

        return subscribe(self.here.subscribe(), self.others)

    def list_agents(self) -> Listing:
        return self._join(self._ask_others(lambda machine: machine.list_agents()))

    def list_promptly(self) -> Listing:
        return self._join(self._ask_others(lambda machine: machine.list_agents(), hurried=True))

    def recall_agents(self) -> list[Agent]:
        self.others.read()
        return self._join({}).agents

    def _join(self, answers: Mapping[str, Listing]) -> Listing:
        agents, problems = self.here.list_agents()
        for name, other in self.others.known.items():
            from agentdeck.client.ports import read_forwarded, with_local_ports

            theirs = answers.get(name) or Listing(other.last_heard(), [other.trouble()])
            forwarded = read_forwarded(name)
            agents = agents + [with_local_ports(agent, forwarded) for agent in theirs.agents]
            problems = problems + theirs.problems
        agents = sorted(agents, key=lambda agent: agent.record.created)
        return Listing(Numbers().give(agents, problems), problems)

    def list_trashed(self) -> list[Agent]:
        answers = self._ask_others(lambda machine: machine.list_trashed())
        answers |= {name: machine.list_trashed() for name, machine in self._forgotten().items()}
        return [each for found in (self.here.list_trashed(), *answers.values()) for each in found]

    def tidy_trash(self, *, early: bool = False) -> Trash:
        from agentdeck.api.trash import Trash

        answers = self._ask_others(lambda machine: machine.tidy_trash(early=early), patient=True)
        answers |= {name: machine.tidy_trash(early=early) for name, machine in self._forgotten().items()}
        found = [self.here.tidy_trash(early=early), *answers.values()]
        silent = [other.trouble() for name, other in self.others.known.items() if name not in answers]
        return Trash(
            [agent for each in found for agent in each.deleted],
            [entry for each in found for entry in each.kept],
            [*(problem for each in found for problem in each.problems), *silent],
        )

    def set_colors(self, colors: Colors) -> None:
        self.here.set_colors(colors)
        self.others.colors = colors
        for other in self.others.known.values():
            if other.line.reach is Reach.UP:
                _start(other, lambda machine: machine.set_colors(colors), {})

    def measure(self, agents: list[Agent]) -> list[Consumption]:
        answers = self._ask_about(
            agents,
            lambda machine, some: dict(zip((each.key for each in some), machine.measure(some), strict=False)),
        )
        found = {key: used for answer in answers for key, used in answer.items()}
        return [found.get(agent.key, Consumption(0, 0)) for agent in agents]

    def trace_window(self, agents: list[Agent], query: Query) -> list[Entry]:
        from heapq import merge

        windows = self._ask_about(agents, lambda machine, some: machine.trace_window(some, query))
        return list(merge(*windows, key=lambda entry: entry.event.time))

    def update_ended(self, agents: list[Agent]) -> None:
        self._ask_about(agents, lambda machine, some: machine.update_ended(some))

    def update_pull_requests(self, agents: list[Agent]) -> None:
        self._ask_about(agents, lambda machine, some: machine.update_pull_requests(some))

    def _ask_about(self, agents: list[Agent], ask: Callable[[Machine, list[Agent]], T]) -> list[T]:
        """Asks each machine that answers about its own."""
        groups: dict[str | None, list[Agent]] = {}
        for agent in agents:
            if not agent.stale:
                groups.setdefault(agent.machine, []).append(agent)
        ours = groups.pop(None, None)
        asked = {
            other: partial(lambda some, machine: ask(machine, some), groups[name])
            for name, other in self.others.known.items()
            if name in groups
        }
        return [*([ask(self.here, ours)] if ours else []), *_together(asked).values()]

    def _ask_others(
        self,
        ask: Callable[[Machine], T],
        *,
        patient: bool = False,
        hurried: bool = False,
        even_silent: bool = False,
    ) -> dict[str, T]:
        others = self.others.read().values()
        answers = _together(
            {other: ask for other in others if even_silent or not other.is_silent}, patient, hurried
        )
        for other in others:
            if other.line.listeners:  # whoever keeps it connected knows better
                continue
            is_silent = other.name not in answers and other.line.reach is not Reach.DOWN
            other.remember_silence(is_silent)
            if is_silent:
                _look_in_background(other.name)
        return answers


def _start(other: RemoteMachine, ask: Callable[[Machine], T], results: dict[str, T]) -> threading.Thread:
    def perform() -> None:
        with suppress(UserError, OSError):
            results[other.name] = ask(other.machine)

    thread = threading.Thread(target=perform, daemon=True)
    thread.start()
    return thread


def _together(
    asked: Mapping[RemoteMachine, Callable[[Machine], T]], patient: bool = False, hurried: bool = False
) -> dict[str, T]:
    """The results of those that succeed in time. If `patient`, that is for as long as the link is good."""
    results: dict[str, T] = {}
    threads = {other: _start(other, ask, results) for other, ask in asked.items()}
    started = time.monotonic()
    for other, thread in threads.items():
        while thread.is_alive() and other.line.reach is not Reach.SLOW:
            is_up = other.line.reach is Reach.UP
            limit = other.usual_connecting if hurried and not is_up else other.patience
            if time.monotonic() > started + limit and not (patient and is_up):
                break
            thread.join(_LOOK_SECONDS)
    return {other.name: results[other.name] for other in asked if other.name in results}


def _look_in_background(name: str) -> None:
    """So that a later command knows when the machine is back, though none waits for it."""
    from agentdeck.machine.own_process import start_in_background

    with suppress(OSError):
        start_in_background("agentdeck.client", name)
