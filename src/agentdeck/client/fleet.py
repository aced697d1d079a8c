"""All machines as one. A call goes to the machine that its agent is on, and a list joins those of all.

A machine that is down or slow costs a list at most a moment, and a call about another machine nothing.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from agentdeck.api.agent import Consumption, Listing
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import THIS_MACHINE, Reach
from agentdeck.api.relative import machine_of
from agentdeck.api.text import printable
from agentdeck.client import registry
from agentdeck.client.others import Others

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Iterator, Mapping
    from pathlib import Path

    from agentdeck.api.agent import Agent, Resumed
    from agentdeck.api.fleet import MachineState
    from agentdeck.api.machine import Machine
    from agentdeck.api.review import Review
    from agentdeck.api.screen import Colors
    from agentdeck.api.trace import Entry, Query
    from agentdeck.api.trash import Trash
    from agentdeck.api.work import FileChange

T = TypeVar("T")

_PATIENCE_SECONDS = 5.0


class Fleet:
    """Implements `api.machine.Machines`."""

    def __init__(self, here: Machine) -> None:
        self.here = here
        self.others = Others()

    def on(self, machine: str | None) -> Machine:
        if machine in (None, THIS_MACHINE):
            return self.here
        if not (found := self.others.known.get(machine) or self.others.read().get(machine)):
            raise registry.no_such_machine(machine)
        self.others.changed.add(machine)
        return found.machine

    def list_machines(self) -> list[MachineState]:
        self._ask_others(lambda machine: machine.clock())
        return [each.state for each in self.others.known.values()]

    # Calls that are about one machine.

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(self.here, method)

        def routed(*arguments: object, **options: object) -> Any:
            subject = arguments[0] if arguments else None
            first = subject[0] if isinstance(subject, list) and subject else subject
            return getattr(self.on(getattr(first, "machine", None)), method)(*arguments, **options)

        return routed

    def connect(self, key: str) -> socket.socket:
        return self.on(machine_of(key)).connect(key)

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
        if not self.others.read():
            return self.here, reference
        name = reference.rpartition("/")[2]

        def having(lists: dict[str, list[Agent]]) -> list[str]:
            return [
                where for where, agents in lists.items() if any(each.record.name == name for each in agents)
            ]

        known = {where: each.last_heard() for where, each in self.others.known.items() if remembered}
        found = having({THIS_MACHINE: listed(self.here), **known})
        if not found or (len(found) > 1 and remembered):  # what is remembered may be out of date
            found = having({THIS_MACHINE: listed(self.here), **known, **self._ask_others(listed)})
        if len(found) > 1:
            options = printable(", ".join(f"{reference}@{where}" for where in found))
            raise UserError(f"Several machines have an agent called {printable(name)}. Say which: {options}.")
        return self.on(found[0] if found else None), reference

    # Calls that are about all.

    def subscribe(self) -> socket.socket:
        from agentdeck.client.events import subscribe

        return subscribe(self.here.subscribe(), self.others)

    def list_agents(self) -> Listing:
        agents, problems = self.here.list_agents()
        answers = self._ask_others(lambda machine: machine.list_agents())
        for name, other in self.others.known.items():
            theirs = answers.get(name) or Listing(other.last_heard(), [other.trouble()])
            agents, problems = agents + theirs.agents, problems + theirs.problems
        return Listing(sorted(agents, key=lambda agent: agent.record.created), problems)

    def resume_stopped(self) -> list[Resumed]:
        answers = self._ask_others(lambda machine: machine.resume_stopped(), patience=None)
        self.others.changed.update(answers)
        return [each for found in (self.here.resume_stopped(), *answers.values()) for each in found]

    def list_trashed(self) -> list[Agent]:
        answers = self._ask_others(lambda machine: machine.list_trashed())
        return [each for found in (self.here.list_trashed(), *answers.values()) for each in found]

    def tidy_trash(self, *, early: bool = False) -> Trash:
        from agentdeck.api.trash import Trash

        answers = self._ask_others(lambda machine: machine.tidy_trash(early=early), patience=None)
        found = [self.here.tidy_trash(early=early), *answers.values()]
        silent = [other.trouble() for name, other in self.others.known.items() if name not in answers]
        return Trash(
            [agent for each in found for agent in each.deleted],
            [entry for each in found for entry in each.kept],
            [*(problem for each in found for problem in each.problems), *silent],
        )

    def set_colors(self, colors: Colors) -> None:
        self.here.set_colors(colors)
        self._ask_others(lambda machine: machine.set_colors(colors), patience=0)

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
        calls = {
            name: partial(ask, other.machine, groups[name])
            for name, other in self.others.known.items()
            if name in groups
        }
        return [*([ask(self.here, ours)] if ours else []), *_together(calls, _PATIENCE_SECONDS).values()]

    def _ask_others(
        self, ask: Callable[[Machine], T], patience: float | None = _PATIENCE_SECONDS
    ) -> dict[str, T]:
        calls = {
            name: partial(ask, other.machine)
            for name, other in self.others.read().items()
            if other.line.reach is not Reach.SLOW
        }
        return _together(calls, patience)


def _together(calls: Mapping[str, Callable[[], T]], patience: float | None) -> dict[str, T]:
    """The results of those that succeed in time."""
    results: dict[str, T] = {}

    def perform(name: str) -> None:
        with suppress(UserError, OSError):
            results[name] = calls[name]()

    threads = [threading.Thread(target=perform, args=[name], daemon=True) for name in calls]
    for thread in threads:
        thread.start()
    started = time.monotonic()
    for thread in threads:
        thread.join(None if patience is None else max(0, started + patience - time.monotonic()))
    return {name: results[name] for name in calls if name in results}
