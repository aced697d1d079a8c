"""The agents of all repositories, kept current."""

import asyncio
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.errors import NotRunning
from agentdeck.api.protocol import control
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.terminal import Alert, WatchAlerts
from agentdeck.link.stream import Stream
from agentdeck.machine.control import connect
from agentdeck.store.agent_dir import AgentDir, list_agents

_FIRST_RETRY, _SLOWEST_RETRY, _SLOWEST_REREAD = 0.1, 3.0, 60.0


class RosterListener(Protocol):
    def agents_changed(self, keys: Collection[str] | None, urgent: bool) -> None:
        """The status of these, or with None the roster itself. It is urgent if a new prompt waits."""

    def trace_changed(self, key: str) -> None: ...
    def alerted(self, key: str, alert: Alert) -> None: ...
    def complain(self, text: str) -> None: ...


class Roster:
    def __init__(self, listener: RosterListener) -> None:
        self._listener = listener
        self._agents: dict[str, Agent] = {}
        self._streams: dict[str, Stream] = {}
        self._live: dict[str, Status] = {}
        self._unreachable: dict[str, str] = {}
        self._unreadable: list[str] = []
        self._retry: asyncio.TimerHandle | None = None
        self.first_seen: dict[tuple[str, str], float] = {}  # of each pending request

    @property
    def agents(self) -> list[Agent]:
        """By repository, then by age, so that an agent keeps its place whatever its state."""
        return list(self._agents.values())

    @property
    def problems(self) -> list[str]:
        return [*self._unreadable, *self._unreachable.values()]

    def get(self, key: str | None) -> Agent | None:
        return self._agents.get(key or "")

    def send(
        self,
        key: str,
        message: Message,
        on_reply: Callable[[Message], None] | None = None,
        quiet: bool = False,
    ) -> bool:
        """A failure is passed to `on_reply`, and shown to the user unless `quiet`."""
        if key not in self._streams:
            if not quiet:
                self._listener.complain("The agent is not running.")
            return False

        def replied(reply: Message) -> None:
            if isinstance(reply, control.Failure) and not quiet:
                self._listener.complain(reply.reason)
            if on_reply:
                on_reply(reply)

        self._streams[key].send(message, replied)
        return True

    def is_connected(self, key: str) -> bool:
        return key in self._streams

    def claim_alerts(self) -> None:
        """Of several dashboards, the one that the user came to last is the one that rings."""
        for stream in self._streams.values():
            stream.send(WatchAlerts(), lambda _: None)

    def rescan(self, retry: float = _FIRST_RETRY) -> None:
        found = self._list()
        repos = {repo: place for place, repo in enumerate(dict.fromkeys(each.record.repo for each in found))}
        self._agents = {
            agent.key: replace(agent, status=self._live.get(agent.key, agent.status))
            for agent in sorted(found, key=lambda agent: repos[agent.record.repo])
        }
        for key in self._streams.keys() - self._agents.keys():
            self._streams.pop(key).close()
            self._live.pop(key, None)
        running = [agent.key for agent in found if not agent.status.state.ended or agent.status.runner_pid]
        self._unreachable = {key: self._unreachable[key] for key in running if key in self._unreachable}
        missing = [key for key in running if key not in self._streams and key not in self._unreachable]
        if self._retry:
            self._retry.cancel()
        # Nothing tells of a lock that its dying holder lets go of, nor of descriptors that are free again.
        unconnected = [key for key in missing if not self._connect(key)]
        if unconnected or self._unreadable:
            later = min(retry * 1.5, _SLOWEST_RETRY if unconnected else _SLOWEST_REREAD)
            self._retry = asyncio.get_running_loop().call_later(retry, self.rescan, later)
        self._listener.agents_changed(None, self._note_requests())

    def _list(self) -> list[Agent]:
        """Oldest first. A runner that we are connected to is there, even if its files cannot be read now."""
        found, problems = list_agents()
        self._unreadable = [problem.text for problem in problems]
        if self._unreadable:
            found += [self._agents[key] for key in self._streams.keys() - {agent.key for agent in found}]
        return sorted(found, key=lambda agent: (agent.record.created, agent.key))

    def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        for stream in self._streams.values():
            stream.close()

    def _connect(self, key: str) -> bool:
        try:
            stream = Stream(
                connect(AgentDir.for_key(key)), partial(self._received, key), partial(self._lost, key)
            )
        except NotRunning:
            return False
        self._streams[key] = stream
        stream.send(control.Watch())
        stream.send(WatchAlerts(), lambda _: None)
        return True

    def _received(self, key: str, message: Message) -> None:
        match message:
            case control.StatusChanged(status):
                self._take_status(key, status)
            case control.TraceChanged():
                self._listener.trace_changed(key)
            case Alert():
                self._listener.alerted(key, message)

    def _lost(self, key: str, reason: str | None) -> None:
        del self._streams[key]
        self._live.pop(key, None)
        if reason:
            self._unreachable[key] = f"{self._agents[key].record.name}: {reason}"
        if self._retry:
            self._retry.cancel()
        self._retry = asyncio.get_running_loop().call_later(_FIRST_RETRY / 4, self.rescan)

    def _take_status(self, key: str, status: Status) -> None:
        before, self._live[key] = self._agents[key].status, status
        self._agents[key] = replace(self._agents[key], status=status)
        urgent = status.state is State.WAITING and before.state is not State.WAITING
        if status.requests != before.requests:
            urgent |= self._note_requests()
        self._listener.agents_changed(None if status.state.ended else (key,), urgent)

    def _note_requests(self) -> bool:
        """True if one of them is new."""
        known, now = self.first_seen, time.monotonic()
        pending = [(agent.key, request.id) for agent in self.agents for request in agent.status.requests]
        self.first_seen = {identity: known.get(identity, now) for identity in pending}
        return not self.first_seen.keys() <= known.keys()
