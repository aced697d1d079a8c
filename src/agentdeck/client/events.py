"""Joins the streams of events of all machines into one, and keeps the other machines connected.

The first list waits only for this machine. Another's agents are in it as they were last heard, marked stale.
The others are connected at the first `Rescan`, or else a moment later, so that ssh does not compete with a
dashboard's first frame.
"""

import asyncio
import socket
import threading
import time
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
from agentdeck.api.vetting import check_room, size_of
from agentdeck.client import registry
from agentdeck.client.alerts import Alerts
from agentdeck.client.numbers import Numbers
from agentdeck.client.others import Others
from agentdeck.client.restating import agent_here
from agentdeck.link.peer import Peer, serve_in_thread
from agentdeck.link.stream import Stream
from agentdeck.system.throttle import Throttle

if TYPE_CHECKING:
    from agentdeck.client.remote import RemoteMachine

_FIRST_RETRY, _SLOWEST_RETRY = 0.5, 8.0
_RESCAN_SECONDS = 2.0
_REMEMBER_SECONDS = 10.0
_REACH_OUT_SECONDS = 0.5
_STATUS_LAG = 0.2
_MAX_PROBLEMS = 20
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
        self.stream = Stream(connected, self.heard, self.lost, is_rationed=self.name is not None)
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

    def reach_out(self) -> None:
        """This machine needs no connecting."""

    def shown(self, agent: Agent) -> Agent:
        return agent

    def listing(self) -> events.AgentsListed:
        return events.AgentsListed(list(map(self.shown, self.agents.values())), self.problems, self.connected)

    def close(self) -> None:
        if self.stream:
            self.stream.abort()


class _RemoteFeed(_Feed):
    def __init__(self, remote: "RemoteMachine", subscription: "_Subscription") -> None:
        from agentdeck.client.ports import Forwarder

        super().__init__(remote.name, subscription)
        self.remote = remote
        self.agents = {agent.key: agent for agent in remote.last_heard()}
        self._loop = asyncio.get_running_loop()
        self._ahead = remote.line.ahead
        self._sizes: dict[str, int] = {}
        self._refusal: str | None = None  # why its events were not taken
        self._has_been_heard = False
        self._alerts = Alerts(subscription.tell)
        self._ports = Forwarder(remote, subscription.tell_list)
        self._closed, self._wake = threading.Event(), threading.Event()
        self._remembering = Throttle(self._remember)
        self._keeper = threading.Thread(target=self._keep_connected, daemon=True)
        remote.line.listeners.add(self._line_changed)

    @property
    def is_fresh(self) -> bool:
        return self.has_listed and self.remote.line.reach is Reach.UP

    def reach_out(self) -> None:
        if not self._keeper.ident:
            self._keeper.start()

    def send(self, message: Message, on_reply: Callable[[Message], None] | None = None) -> None:
        super().send(self.remote.outward(message, type(message)), on_reply)

    def heard(self, message: Message) -> None:
        """Raises UserError, which ends the stream."""
        if not isinstance(message, _NEWS):
            return
        message = self.remote.inward(message, type(message))
        match message:
            case events.AgentsListed(agents):
                self._take_list(message, agents)
            case events.AgentChanged(agent) if agent.key in self.agents:
                self._sizes[agent.key] = size_of(agent)
                check_room(sum(self._sizes.values()), len(self._sizes))
                has_other_ports = agent.status.ports != self.agents[agent.key].status.ports
                super().heard(message)
                if has_other_ports:
                    self._ports.follow(self.agents.values())
                self._remembering.request(_REMEMBER_SECONDS)
            case events.Alerted(key) if key in self.agents and self._subscription.wants_alerts:
                # The last alert of a runner that exits is ahead of its status.
                self._loop.call_later(_STATUS_LAG, self._alert, key)
            case events.TraceGrew() | events.WorkTouched():
                super().heard(message)

    def _take_list(self, message: Message, agents: list[Agent]) -> None:
        check_room(sum(map(size_of, agents)), len(agents))
        self._sizes = {agent.key: size_of(agent) for agent in agents}
        before, is_first = self.agents, not self.has_listed
        super().heard(message)
        self._ports.follow(agents)
        if is_first and self._has_been_heard and self._subscription.wants_alerts:
            self._alerts.catch_up(before, agents)
        self._refusal, self._has_been_heard = None, True
        self._remembering.request(0 if before.keys() != self.agents.keys() or is_first else _REMEMBER_SECONDS)

    def _alert(self, key: str) -> None:
        if key in self.agents:
            self._alerts.give(self.agents[key])

    def lost(self, reason: str | None) -> None:
        self._remember()
        self.stream, self.has_listed, self._refusal = None, False, reason
        self._wake.set()
        self._subscription.tell_list()

    def shown(self, agent: Agent) -> Agent:
        agent = self._ports.shown(agent)
        return agent if agent.stale != self.is_fresh else replace(agent, stale=not self.is_fresh)

    def listing(self) -> events.AgentsListed:
        state = self.remote.state
        # This machine lists its agents anew also when it has news of a stand-in, such as of its pull request.
        self.agents = {key: agent_here(self.remote.name, agent) for key, agent in self.agents.items()}
        if self.is_fresh:
            problems = [
                replace(each, text=f"{self.name}: {each.text}") for each in self.problems[:_MAX_PROBLEMS]
            ]
            return replace(super().listing(), problems=problems, machines=(state,))
        if state.reach is Reach.UP:  # but it has not listed its agents
            state = replace(
                state, reach=Reach.DOWN if self._refusal else Reach.CONNECTING, reason=self._refusal
            )
        return replace(super().listing(), problems=[], connected=[], machines=(state,))

    def close(self) -> None:
        self._remember()
        self._closed.set()
        self._wake.set()
        self._ports.close()
        self.remote.line.listeners.discard(self._line_changed)
        super().close()

    def _remember(self) -> None:
        self._remembering.cancel()
        if self.has_listed and not self._closed.is_set():
            self.remote.remember(list(self.agents.values()))

    def _keep_connected(self) -> None:
        retry = _FIRST_RETRY
        while not self._closed.is_set():
            self._wake.clear()
            with suppress(UserError, OSError, RuntimeError):  # the line has the reason; or the loop has ended
                self.remote.line.connect()
                began = time.monotonic()
                self._loop.call_soon_threadsafe(self._opened, self.remote.machine.subscribe())
                if colors := self._subscription.added.colors:
                    with suppress(UserError):
                        self.remote.machine.set_colors(colors)
                self._wake.wait()
                if time.monotonic() - began > retry:
                    retry = _FIRST_RETRY
            self._closed.wait(retry)
            retry = min(retry * 2, _SLOWEST_RETRY)

    def _opened(self, connected: socket.socket) -> None:
        try:
            self.open(connected)
        except UserError:
            self._wake.set()
        if self._closed.is_set():
            super().close()

    def _line_changed(self) -> None:
        def take() -> None:
            line = self.remote.line
            if self._closed.is_set():
                return
            if self._ahead != line.ahead:
                self._ahead = line.ahead
                self.send(events.Rescan())
            self.remote.remember_silence(line.is_silent or line.reach is Reach.SLOW)
            self._subscription.tell_list()

        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(take)


class _Subscription:
    def __init__(self, here: socket.socket, others: Others) -> None:
        self.peer = Peer(self._take_request)
        self.added = others
        self.wants_alerts = False
        self._wanted_work: list[str] = []
        self._unreadable: list[Problem] = []
        self._others: dict[str, _RemoteFeed] = {}
        self._here = _Feed(None, self)
        self._here.open(here)
        self._numbers = Numbers()
        self._follow_registry()
        asyncio.get_running_loop().call_later(_REACH_OUT_SECONDS, self._reach_out)

    def _reach_out(self) -> None:
        for feed in self._feeds():
            feed.reach_out()

    def close(self) -> None:
        for feed in self._feeds():
            feed.close()

    def brief(self, feed: _Feed) -> None:
        """Tells a machine what the subscriber has asked for."""
        if self.wants_alerts:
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
        feed = self._others.get(machine_of(key) or "", self._here)
        if not isinstance(message, events.AgentChanged):
            self.peer.send(message)
        elif agent := feed.agents.get(key):
            self.peer.send(events.AgentChanged(self._numbers.keep(feed.shown(agent))))

    def _feeds(self) -> list[_Feed]:
        return [self._here, *self._others.values()]

    def _listing(self) -> Message:
        parts = [feed.listing() for feed in self._feeds()]
        agents = sorted(
            (agent for part in parts for agent in part.agents), key=lambda agent: agent.record.created
        )
        problems = [*(problem for part in parts for problem in part.problems), *self._unreadable]
        return events.AgentsListed(
            self._numbers.give(agents, problems),
            problems,
            [key for part in parts for key in part.connected],
            tuple(machine for part in parts for machine in part.machines),
        )

    def _follow_registry(self) -> None:
        try:
            others, self._unreadable = self.added.read(), []
        except UserError as error:
            self._unreadable = [Problem(ErrorCode.UNREADABLE, str(error))]
            return
        except OSError:  # as when no descriptor is free; the next rescan tries again
            return
        for name in [name for name, feed in self._others.items() if others.get(name) is not feed.remote]:
            feed = self._others.pop(name)
            feed.close()
            feed.remote.line.close()
            if name not in others:
                registry.forget_state(name)
        self._others = {
            name: self._others.get(name) or _RemoteFeed(each, self) for name, each in others.items()
        }

    def _take_request(self, peer: Peer, call: int, message: Message) -> None:
        match message:
            case events.Rescan():
                self._rescan(lambda: peer.send(control.Ok(), call) if call else None)
                return
            case events.ClaimAlerts():
                self.wants_alerts = True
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
        self._reach_out()
        changed, self.added.changed = self.added.changed, set()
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
