"""The stream of events: joins the state directory and every runner into one subscriber's socket.

A subscription has a thread and an event loop of its own, and ends when its socket is closed. It hears each
runner's status, and watches the agents' directory for those that come and go. A slow subscriber gets only
the latest of each kind of news, so nothing piles up.
"""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from agentdeck.api.agent import Agent, Status
from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.protocol import control, events
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.terminal import Alert, WatchAlerts
from agentdeck.api.work import storable
from agentdeck.link.peer import Peer, serve_in_thread
from agentdeck.link.stream import Stream
from agentdeck.machine.control import connect
from agentdeck.machine.watching import Watches
from agentdeck.store.agent_dir import AgentDir, agents_dir, list_agents
from agentdeck.store.stand_ins import stand_ins
from agentdeck.system.files import make_private_dir

_FIRST_RETRY, _SLOWEST_RETRY, _SLOWEST_REREAD = 0.1, 3.0, 60.0
_PULL_REQUESTS_TICK = 5.0  # each has its own, longer pause between questions to the forge
_ALL_AGENTS = ""  # among the topics of the watches, which are otherwise agents' keys


def subscribe() -> socket.socket:
    return serve_in_thread(_Subscription)


class _Subscription:
    def __init__(self) -> None:
        self.peer = Peer(self._take_request)
        self._loop = asyncio.get_running_loop()
        self._agents: dict[str, Agent] = {}
        self._streams: dict[str, Stream] = {}
        self._live: dict[str, Status] = {}  # newer than the files
        self._unreadable: list[Problem] = []
        self._unreachable: dict[str, Problem] = {}
        self._wants_alerts = False
        self._wanted_work: set[str] = set()
        self._covering: dict[str, asyncio.Task[None]] = {}
        self._watches = Watches(self._directory_changed)
        self._retry: asyncio.TimerHandle | None = None
        self._next_tick: asyncio.TimerHandle | None = None
        self._asking: threading.Thread | None = None
        with suppress(OSError):
            make_private_dir(agents_dir())
        self._watches.cover(_ALL_AGENTS, [agents_dir().resolve()])
        self._rescan_in(0)

    def close(self) -> None:
        self._watches.close()
        for stream in self._streams.values():
            stream.abort()

    def _take_request(self, peer: Peer, call: int, message: Message) -> None:
        match message:
            case events.Rescan():
                self._rescan()
            case events.ClaimAlerts():
                self._wants_alerts = True
                for stream in self._streams.values():
                    stream.send(WatchAlerts())
            case events.WatchWork(keys):
                self._wanted_work = set(keys)
                self._watch_work()
        if call:
            peer.send(control.Ok(), call)

    def _tell(self, topic: object, latest: Callable[[], Message | None]) -> None:
        def push() -> None:
            if message := latest():
                self.peer.send(message)

        self.peer.when_ready(topic, push)

    # The list of agents.

    def _rescan_in(self, seconds: float, retry: float = _FIRST_RETRY) -> None:
        if self._retry:
            self._retry.cancel()
        self._retry = self._loop.call_later(seconds, self._rescan, retry)

    def _rescan(self, retry: float = _FIRST_RETRY) -> None:
        found = self._list()
        self._agents = {
            each.key: replace(each, status=self._live.get(each.key, each.status)) for each in found
        }
        for key in self._streams.keys() - self._agents.keys():
            self._streams.pop(key).close()
            self._live.pop(key, None)
        running = [agent.key for agent in found if not agent.status.state.ended or agent.status.runner_pid]
        self._unreachable = {key: self._unreachable[key] for key in running if key in self._unreachable}
        missing = [key for key in running if key not in self._streams and key not in self._unreachable]
        # Nothing tells of a lock that its dying holder lets go of, nor of descriptors that are free again.
        unconnected = [key for key in missing if not self._connect(key)]
        if unconnected or self._unreadable:
            self._rescan_in(retry, min(retry * 1.5, _SLOWEST_RETRY if unconnected else _SLOWEST_REREAD))
        self._watch_work()
        self._follow_pull_requests()
        self._tell(events.AgentsListed, self._listing)

    def _list(self) -> list[Agent]:
        """Oldest first. A runner that we are connected to is there, even if its files cannot be read now."""
        found, self._unreadable = list_agents()
        if self._unreadable:
            found += [self._agents[key] for key in self._streams.keys() - {agent.key for agent in found}]
        return sorted(found, key=lambda agent: (agent.record.created, agent.key))

    def _listing(self) -> Message:
        problems = [
            Problem(problem.code, storable(problem.text), problem.key and storable(problem.key))
            for problem in (*self._unreadable, *self._unreachable.values())
        ]
        return events.AgentsListed(list(self._agents.values()), problems, list(self._streams))

    def _follow_pull_requests(self) -> None:
        """A change is announced in the agents' directory. With none open, nothing wakes up."""
        if self._next_tick:
            self._next_tick.cancel()
        agents = list(self._agents.values())
        for stand_in in stand_ins():
            with suppress(UserError, OSError):
                agents += [] if stand_in.ties().removed else [stand_in.directory.read()]
        if followed := [each for each in agents if each.pull_request and each.pull_request.is_open]:
            from agentdeck.machine.review.pull_requests import update_due

            self._next_tick = self._loop.call_later(_PULL_REQUESTS_TICK, self._follow_pull_requests)
            if not (self._asking and self._asking.is_alive()):
                self._asking = threading.Thread(target=update_due, args=(followed,), daemon=True)
                self._asking.start()

    # Runners.

    def _connect(self, key: str) -> bool:
        try:
            stream = Stream(
                connect(AgentDir.for_key(key)), partial(self._heard, key), partial(self._lost, key)
            )
        except UserError:  # whatever the cause, it is tried again
            return False
        self._streams[key] = stream
        stream.send(control.Watch())
        if self._wants_alerts:
            stream.send(WatchAlerts())
        return True

    def _heard(self, key: str, message: Message) -> None:
        match message:
            case control.StatusChanged(status):
                self._live[key] = status
                self._agents[key] = replace(self._agents[key], status=status)
                self._tell(
                    (events.AgentChanged, key),
                    lambda: events.AgentChanged(self._agents[key]) if key in self._agents else None,
                )
            case control.TraceChanged():
                self._tell((events.TraceGrew, key), partial(events.TraceGrew, key))
            case Alert(title=title, body=body):
                self._tell((events.Alerted, key), partial(events.Alerted, key, title, body))

    def _lost(self, key: str, reason: str | None) -> None:
        del self._streams[key]
        self._live.pop(key, None)
        if reason:
            text = f"{self._agents[key].record.name}: {reason}"
            self._unreachable[key] = Problem(ErrorCode.UNREACHABLE, text, key)
        self._rescan_in(_FIRST_RETRY / 4)

    # Directories.

    def _directory_changed(self, topic: str) -> None:
        if topic == _ALL_AGENTS:
            self._rescan()
        elif topic in self._covering:
            self._tell((events.WorkTouched, topic), partial(events.WorkTouched, topic))
            if self._covering[topic].done():  # there may be new directories
                self._covering[topic] = self._loop.create_task(self._cover_work(topic))

    def _watch_work(self) -> None:
        """A runner watches its own agent's worktree."""
        wanted = (self._wanted_work & self._agents.keys()) - self._streams.keys()
        for key in self._covering.keys() - wanted:
            self._covering.pop(key).cancel()
            self._watches.cover(key, [])
        for key in wanted - self._covering.keys():
            self._covering[key] = self._loop.create_task(self._cover_work(key))

    async def _cover_work(self, key: str) -> None:
        from agentdeck.machine.review.work import directories_that_matter

        with suppress(UserError, OSError):  # the review itself says what is wrong
            self._watches.cover(key, await asyncio.to_thread(directories_that_matter, self._agents[key]))
