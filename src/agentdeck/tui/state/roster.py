"""The machine's agents, kept current by its stream of events."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Protocol

from agentdeck.api.agent import Agent, State
from agentdeck.api.fleet import MachineState
from agentdeck.api.groups import groups
from agentdeck.api.machine import Machine
from agentdeck.api.protocol import events
from agentdeck.api.protocol.base import Message
from agentdeck.link.stream import Stream

_LOST = "The connection to the machine was lost, so this is out of date. Open the dashboard again."


class RosterListener(Protocol):
    def agents_changed(self, keys: Collection[str] | None, urgent: bool) -> None:
        """The status of these, or with None the roster itself. It is urgent if a new prompt waits."""

    def trace_changed(self, key: str) -> None: ...
    def work_touched(self, key: str) -> None: ...
    def alerted(self, title: str, body: str) -> None: ...


class Roster:
    def __init__(self, listener: RosterListener) -> None:
        self._listener = listener
        self._stream: Stream | None = None
        self._agents: dict[str, Agent] = {}
        self._connected: set[str] = set()
        self._work_watchers = Counter[str]()
        self._listed = asyncio.Event()
        self.problems: list[str] = []
        self.machines: tuple[MachineState, ...] = ()  # the other ones
        self.first_seen: dict[tuple[str, str], float] = {}  # of each pending request

    @property
    def agents(self) -> list[Agent]:
        """By machine and repository, then by task and age, so that no state moves an agent."""
        return list(self._agents.values())

    def get(self, key: str | None) -> Agent | None:
        return self._agents.get(key or "")

    def machine_of(self, agent: Agent) -> MachineState | None:
        return next((each for each in self.machines if each.name == agent.machine), None)

    def is_connected(self, key: str) -> bool:
        """Whether its runner is being heard."""
        return key in self._connected

    async def open(self, machine: Machine) -> None:
        """Returns once the agents are known."""
        self._stream = Stream(await asyncio.to_thread(machine.subscribe), self._received, self._lost)
        self.claim_alerts()
        await self._listed.wait()

    def close(self) -> None:
        if self._stream:
            self._stream.abort()

    # Requests.

    def claim_alerts(self) -> None:
        """Of several dashboards, the one that the user came to last is the one that rings."""
        self._send(events.ClaimAlerts())

    def rescan(self, then: Callable[[], None] = lambda: None) -> None:
        """For a change that we made ourselves. By the time of `then`, the roster has it."""
        self._send(events.Rescan(), lambda _: then())

    def watch_work(self, key: str) -> None:
        """Until `unwatch_work`, the listener hears when the worktree of this agent changes with no runner."""
        self._work_watchers[key] += 1
        self._send(events.WatchWork(list(self._work_watchers)))

    def unwatch_work(self, key: str) -> None:
        self._work_watchers -= Counter([key])
        self._send(events.WatchWork(list(self._work_watchers)))

    def _send(self, message: Message, on_reply: Callable[[Message], None] | None = None) -> None:
        if self._stream:
            self._stream.send(message, on_reply)

    # Events.

    def _received(self, message: Message) -> None:
        match message:
            case events.AgentsListed():
                self._take_list(message)
            case events.AgentChanged(agent) if agent.key in self._agents:
                self._take_change(agent)
            case events.TraceGrew(key):
                self._listener.trace_changed(key)
            case events.WorkTouched(key):
                self._listener.work_touched(key)
            case events.Alerted(_, title, body):
                self._listener.alerted(title, body)

    def _take_list(self, listing: events.AgentsListed) -> None:
        places: dict[str | None, int] = {each.name: place for place, each in enumerate(listing.machines)}
        by_repo: dict[tuple[str | None, str], list[Agent]] = {}
        for members in groups(sorted(listing.agents, key=lambda agent: places.get(agent.machine, -1))):
            by_repo.setdefault((members[0].machine, members[0].record.repo), []).extend(members)
        before = self._agents, self._connected, self.problems, self.machines
        self.machines = listing.machines
        self._agents = {agent.key: agent for members in by_repo.values() for agent in members}
        self._connected = set(listing.connected)
        self.problems = [problem.text for problem in listing.problems]
        self._listed.set()
        if before != (self._agents, self._connected, self.problems, self.machines):
            self._listener.agents_changed(None, urgent=self._note_requests())

    def _take_change(self, agent: Agent) -> None:
        before, status = self._agents[agent.key].status, agent.status
        self._agents[agent.key] = agent
        urgent = status.state is State.WAITING and before.state is not State.WAITING
        if status.asks != before.asks:
            urgent |= self._note_requests()
        self._listener.agents_changed(None if status.state.ended else (agent.key,), urgent)

    def _lost(self, reason: str | None) -> None:
        self._connected = set()
        self.problems = [_LOST]
        self._listed.set()
        self._listener.agents_changed(None, urgent=False)

    def _note_requests(self) -> bool:
        """True if one of them is new."""
        known, now = self.first_seen, time.monotonic()
        pending = [(agent.key, request.id) for agent in self.agents for request in agent.status.asks]
        self.first_seen = {identity: known.get(identity, now) for identity in pending}
        return not self.first_seen.keys() <= known.keys()
