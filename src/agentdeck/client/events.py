"""Joins the streams of events of all machines into one, and keeps the other machines connected.

The first list waits only for this machine. Another's agents are in it as they were last heard, marked stale.
"""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.fleet import Reach
from agentdeck.api.protocol import control, events
from agentdeck.api.protocol.base import Message
from agentdeck.api.relative import machine_of
from agentdeck.client.others import Others
from agentdeck.link.peer import Peer, serve_in_thread
from agentdeck.link.stream import Stream

if TYPE_CHECKING:
    from agentdeck.client.remote import RemoteMachine

_FIRST_RETRY, _SLOWEST_RETRY = 0.5, 15.0
_RESCAN_SECONDS = 2.0
_REMEMBER_SECONDS = 10.0
_MAX_AGENTS = 1000  # of one other machine
_NEWS = (events.AgentsListed, events.AgentChanged, events.TraceGrew, events.WorkTouched, events.Alerted)


def subscribe(here: socket.socket, others: Others) -> socket.socket:
    return serve_in_thread(partial(_Subscription, here, others))


class _Feed:
    """What one machine has told."""

    def __init__(self, name: str | None, subscription: "_Subscription") -> None:
        self.name = name
        self.stream: Stream | None = None
        self.agents: dict[str, Agent] = {}
        self.problems: list[Problem] = []
        self.connected: list[str] = []
        self.has_listed = False
        self._subscription = subscription

    def open(self, connected: socket.socket) -> None:
        self.stream = Stream(connected, self.heard, self.lost)
        self._subscription.brief(self)

    def send(self, message: Message, on_reply: Callable[[Message], None] | None = None) -> None:
        if self.stream:
            self.stream.send(message, on_reply)

    def heard(self, message: Message) -> None:
        match message:
            case events.AgentsListed(agents, problems, connected):
                self.problems, self.connected = problems, connected
                self.agents, self.has_listed = {agent.key: agent for agent in agents}, True
                self._subscription.tell_list()
            case events.AgentChanged(agent) if agent.key in self.agents:
                self.agents[agent.key] = agent
                self._subscription.tell(agent.key, message)
            case events.TraceGrew(key) | events.WorkTouched(key) | events.Alerted(key) if key in self.agents:
                self._subscription.tell(key, message)

    def lost(self, reason: str | None) -> None:
        self._subscription.peer.close()

    def listing(self) -> events.AgentsListed:
        return events.AgentsListed(list(self.agents.values()), self.problems, self.connected)

    def close(self) -> None:
        if self.stream:
            self.stream.abort()


class _RemoteFeed(_Feed):
    def __init__(self, remote: "RemoteMachine", subscription: "_Subscription") -> None:
        super().__init__(remote.name, subscription)
        self.remote = remote
        self.agents = {agent.key: agent for agent in remote.last_heard()}
        self._loop = asyncio.get_running_loop()
        self._ahead = remote.line.ahead
        self._is_wanted = True
        self._wake = threading.Event()
        self._remembering: asyncio.TimerHandle | None = None
        remote.line.listeners.add(self._line_changed)
        threading.Thread(target=self._keep_connected, daemon=True).start()

    @property
    def is_fresh(self) -> bool:
        return self.has_listed and self.remote.line.reach is Reach.UP

    def send(self, message: Message, on_reply: Callable[[Message], None] | None = None) -> None:
        super().send(self.remote.outward(message, type(message)), on_reply)

    def heard(self, message: Message) -> None:
        if isinstance(message, events.AgentsListed):
            del message.agents[_MAX_AGENTS:]
        if isinstance(message, _NEWS):
            super().heard(self.remote.inward(message, type(message)))
        if isinstance(message, events.AgentsListed):
            self._remember()
        elif isinstance(message, events.AgentChanged) and not self._remembering:
            self._remembering = self._loop.call_later(_REMEMBER_SECONDS, self._remember)

    def lost(self, reason: str | None) -> None:
        self._remember()
        self.stream, self.has_listed = None, False
        self._wake.set()
        self._subscription.tell_list()

    def listing(self) -> events.AgentsListed:
        state = self.remote.state
        if self.is_fresh:
            return replace(super().listing(), machines=(state,))
        stale = [replace(agent, stale=True) for agent in self.agents.values()]
        if state.reach is Reach.UP:  # but it has not listed its agents yet
            state = replace(state, reach=Reach.CONNECTING)
        return events.AgentsListed(stale, [], [], (state,))

    def close(self) -> None:
        self._remember()
        self._is_wanted = False
        self._wake.set()
        self.remote.line.listeners.discard(self._line_changed)
        super().close()

    def _remember(self) -> None:
        if self._remembering:
            self._remembering.cancel()
            self._remembering = None
        if self.has_listed:
            self.remote.remember(list(self.agents.values()))

    def _keep_connected(self) -> None:
        retry = _FIRST_RETRY
        while self._is_wanted:
            self._wake.clear()
            with suppress(UserError, RuntimeError):  # the line has the reason; or the loop has ended
                self.remote.line.connect()
                self._loop.call_soon_threadsafe(self._opened, self.remote.machine.subscribe())
                self._wake.wait()
                retry = _FIRST_RETRY
            threading.Event().wait(retry)
            retry = min(retry * 2, _SLOWEST_RETRY)

    def _opened(self, connected: socket.socket) -> None:
        try:
            self.open(connected)
        except UserError:
            self._wake.set()
        if not self._is_wanted:
            self.close()

    def _line_changed(self) -> None:
        def take() -> None:
            if self._ahead != self.remote.line.ahead:
                self._ahead = self.remote.line.ahead
                self.send(events.Rescan())
            self._subscription.tell_list()

        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(take)


class _Subscription:
    def __init__(self, here: socket.socket, others: Others) -> None:
        self.peer = Peer(self._take_request)
        self._added = others
        self._wants_alerts = False
        self._wanted_work: list[str] = []
        self._unreadable: list[Problem] = []
        self._others: dict[str, _RemoteFeed] = {}
        self._here = _Feed(None, self)
        self._here.open(here)
        self._follow_registry()

    def close(self) -> None:
        for feed in self._feeds():
            feed.close()

    def brief(self, feed: _Feed) -> None:
        """Tells a machine what the subscriber has asked for."""
        if self._wants_alerts:
            feed.send(events.ClaimAlerts())
        if self._wanted_work:
            self._watch_work(feed)

    def tell(self, key: str, message: Message) -> None:
        self.peer.when_ready((type(message), key), partial(self._send_latest, key, message))

    def tell_list(self) -> None:
        if self._here.has_listed:
            self.peer.when_ready(events.AgentsListed, lambda: self.peer.send(self._listing()))

    def _send_latest(self, key: str, message: Message) -> None:
        """A list that came meanwhile may have overtaken a change."""
        if not isinstance(message, events.AgentChanged):
            self.peer.send(message)
        elif agent := self._others.get(machine_of(key) or "", self._here).agents.get(key):
            self.peer.send(events.AgentChanged(agent))

    def _feeds(self) -> list[_Feed]:
        return [self._here, *self._others.values()]

    def _listing(self) -> Message:
        parts = [feed.listing() for feed in self._feeds()]
        return events.AgentsListed(
            sorted(
                (agent for part in parts for agent in part.agents), key=lambda agent: agent.record.created
            ),
            [*(problem for part in parts for problem in part.problems), *self._unreadable],
            [key for part in parts for key in part.connected],
            tuple(machine for part in parts for machine in part.machines),
        )

    def _follow_registry(self) -> None:
        try:
            others, self._unreadable = self._added.read(), []
        except UserError as error:
            self._unreadable = [Problem(ErrorCode.UNREADABLE, str(error))]
            return
        for name in [name for name, feed in self._others.items() if others.get(name) is not feed.remote]:
            self._others.pop(name).close()
        for name in others.keys() - self._others.keys():
            self._others[name] = _RemoteFeed(others[name], self)

    def _take_request(self, peer: Peer, call: int, message: Message) -> None:
        match message:
            case events.Rescan():
                self._rescan(lambda: peer.send(control.Ok(), call) if call else None)
                return
            case events.ClaimAlerts():
                self._wants_alerts = True
                for feed in self._feeds():
                    feed.send(message)
            case events.WatchWork(keys):
                self._wanted_work = keys
                for feed in self._feeds():
                    self._watch_work(feed)
        if call:
            peer.send(control.Ok(), call)

    def _watch_work(self, feed: _Feed) -> None:
        feed.send(events.WatchWork([key for key in self._wanted_work if machine_of(key) == feed.name]))

    def _rescan(self, then: Callable[[], None]) -> None:
        """Waits for this machine, and for a moment for those that we may have changed."""
        self._follow_registry()
        changed, self._added.changed = self._added.changed, set()
        others = {feed for name, feed in self._others.items() if name in changed and feed.is_fresh}
        awaited: set[_Feed] = {self._here, *others}

        def answered(*feeds: _Feed) -> None:
            if awaited:
                awaited.difference_update(feeds)
                if not awaited:
                    then()

        for feed in list(awaited):
            feed.send(events.Rescan(), partial(lambda feed, _: answered(feed), feed))
        if others:
            asyncio.get_running_loop().call_later(_RESCAN_SECONDS, answered, *others)
