"""The cluster's stream of events: those of all running pods, and the notes of the agents that have none."""

import asyncio
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control, events
from agentdeck.api.protocol.base import Message
from agentdeck.client.cluster.pods import Pod, Pods, ticket_of
from agentdeck.link.peer import Peer, serve_in_thread
from agentdeck.link.stream import Stream

_WATCH_SECONDS = 120  # then it begins anew, so one that is dead or orphaned does not last
_SETTLE_SECONDS, _RETRY_SECONDS = 0.3, 3.0
_ABOUT_AN_AGENT = (events.TraceGrew, events.WorkTouched, events.Alerted)


def subscribe(pods: Pods) -> socket.socket:
    return serve_in_thread(partial(_Subscription, pods))


class _Feed:
    def __init__(self) -> None:
        self.stream: Stream | None = None
        self.agent: Agent | None = None
        self.is_connected = False  # to the agent's runner


class _Subscription:
    def __init__(self, pods: Pods) -> None:
        self.peer = Peer(self._take_request)
        self._pods = pods
        self._loop = asyncio.get_running_loop()
        self._feeds: dict[Pod, _Feed] = {}
        self._requests: dict[type, Message] = {}  # what the subscriber has asked of every pod
        self._owed: list[int] = []  # replies, after the next survey
        self._changed, self._closed = threading.Event(), threading.Event()
        self._watch: subprocess.Popen[bytes] | None = None
        self._changed.set()
        for job in (self._keep_watching, self._keep_surveying):
            threading.Thread(target=job, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()
        if self._watch:
            self._watch.kill()
        for feed in self._feeds.values():
            if feed.stream:
                feed.stream.abort()

    # In threads of their own.

    def _keep_watching(self) -> None:
        kubectl = self._pods.kubectl
        command = kubectl.command(
            "get",
            "pods",
            kubectl.selector,
            "--watch",
            "--output=name",
            f"--request-timeout={_WATCH_SECONDS}s",
        )
        while not self._closed.is_set():
            quiet = subprocess.DEVNULL
            with (
                suppress(OSError),
                subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as watch,
            ):
                self._watch = watch
                for _ in watch.stdout or ():
                    self._changed.set()
            self._changed.set()
            self._closed.wait(_RETRY_SECONDS)

    def _keep_surveying(self) -> None:
        while self._changed.wait() and not self._closed.is_set():
            self._changed.clear()
            owed, self._owed = self._owed, []
            try:
                self._pods.survey()
            except UserError:  # the client shows the last states, and subscribes again
                return self._soon(self.peer.close)
            self._soon(partial(self._surveyed, owed))
            self._closed.wait(_SETTLE_SECONDS)
        return None

    def _connect(self, pod: Pod) -> None:
        try:
            self._soon(partial(self._connected, pod, pod.machine.subscribe()))
        except UserError:
            self._soon(partial(self._lost, pod, None))

    def _soon(self, job: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(job)

    # On the loop.

    def _surveyed(self, owed: list[int]) -> None:
        running = self._pods.running()
        for pod in self._feeds.keys() - running:
            if stream := self._feeds.pop(pod).stream:
                stream.abort()
        for pod in running - self._feeds.keys():
            self._feeds[pod] = _Feed()
            threading.Thread(target=self._connect, args=[pod], daemon=True).start()
        self._tell_list()
        for call in owed:
            self.peer.send(control.Ok(), call)

    def _connected(self, pod: Pod, connected: socket.socket) -> None:
        if not (feed := self._feeds.get(pod)) or feed.stream:
            return connected.close()
        try:
            feed.stream = Stream(connected, partial(self._heard, pod, feed), partial(self._lost, pod))
        except UserError as error:
            return self._lost(pod, str(error))
        for request in self._requests.values():
            self._pass_on(pod, feed, request)
        return None

    def _lost(self, pod: Pod, reason: str | None) -> None:
        self._feeds.pop(pod, None)
        self._tell_list()
        self._loop.call_later(_RETRY_SECONDS, self._changed.set)

    def _heard(self, pod: Pod, feed: _Feed, message: Message) -> None:
        if not isinstance(message, (events.AgentsListed, events.AgentChanged, *_ABOUT_AN_AGENT)):
            return
        match message := pod.inward(message, type(message)):
            case events.AgentsListed(agents, _, connected):
                feed.agent, feed.is_connected = pod.own(agents), bool(connected)
                self._loop.run_in_executor(None, pod.heard, agents)
                self._tell_list()
            case events.AgentChanged(agent):
                if feed.agent and pod.own([agent]):
                    feed.agent = agent
                    self.peer.when_ready(
                        pod, lambda: self.peer.send(events.AgentChanged(feed.agent or agent))
                    )
            case _:
                self.peer.when_ready((type(message), pod), partial(self.peer.send, message))

    def _tell_list(self) -> None:
        self.peer.when_ready(events.AgentsListed, lambda: self.peer.send(self._listing()))

    def _listing(self) -> Message:
        pods = self._pods.present()
        agents = (self._feeds.get(pod, _Feed()).agent or pod.last_heard() for pod in pods)
        return events.AgentsListed(
            sorted(filter(None, agents), key=lambda agent: agent.record.created),
            [problem for pod in pods if (problem := pod.problem())],
            [feed.agent.key for feed in self._feeds.values() if feed.agent and feed.is_connected],
        )

    def _take_request(self, peer: Peer, call: int, message: Message) -> None:
        if isinstance(message, events.Rescan):
            self._owed += [call] if call else []
            self._changed.set()
            return
        if isinstance(message, events.ClaimAlerts | events.WatchWork):
            self._requests[type(message)] = message
            for pod, feed in self._feeds.items():
                self._pass_on(pod, feed, message)
        if call:
            peer.send(control.Ok(), call)

    def _pass_on(self, pod: Pod, feed: _Feed, request: Message) -> None:
        if isinstance(request, events.WatchWork):
            request = events.WatchWork([key for key in request.keys if ticket_of(key) == pod.ticket])
        if feed.stream:
            feed.stream.send(pod.outward(request, type(request)))
