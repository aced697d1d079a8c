"""Forwards the ports that an agent listens on to the host's loopback, for its user alone."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from agentdeck.api.agent import NoticeCode, Port
from agentdeck.api.ports import host_port_choices
from agentdeck.security.network.relay import relay
from agentdeck.security.network.sandbox_sockets import Entry, Listener, SandboxSockets, SocketTable, ends_of
from agentdeck.security.network.sockets import family_of, listen, prepare, reset_on_close
from agentdeck.security.spec import Observer, SandboxSpec
from agentdeck.system.listeners import Listeners
from agentdeck.system.throttle import Throttle
from agentdeck.system.wsl import wsl_version

PORT_LIMIT = 32
INCOMING_LIMIT = 128
_INTERNAL_LIMIT = 32  # finding a port's owner takes a scan of all descriptors
# The kernel announces no new listener. Looks follow the agent's activity, and thin out when it rests.
_SOONEST, _LATEST = 0.25, 10.0
_KERNEL_CHOSEN_PORTS = range(32768, 61000)
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh"})

log = logging.getLogger(__name__)


def is_the_users(caller: Entry | None, uid: int, kernel_release: str) -> bool:
    """Root could read the worktree anyway, and WSL's relay for a browser on Windows runs as root."""
    if caller is None:  # with WSL's mirrored networking, that browser's socket is Windows' own
        return wsl_version(kernel_release) == 2
    return bool(caller.inode) and caller.uid in (uid, 0)  # a closed socket is listed as root's


class ForwardedPorts:
    def __init__(
        self,
        sockets: SandboxSockets,
        users: SocketTable,
        spec: SandboxSpec,
        *,
        not_the_agents: Callable[[], set[int]],
        observer: Observer,
        on_look: Callable[[Collection[int]], None],
    ) -> None:
        self.ports: tuple[Port, ...] = ()  # at the last look
        self._sockets = sockets
        self._users = users
        self._spec = spec
        self._not_the_agents = not_the_agents
        self._observer = observer
        self._on_look = on_look
        self._listeners = Listeners(INCOMING_LIMIT)
        self._listening: dict[int, Listener] = {}  # inside, at the last look
        self._internal: set[Listener] = set()
        self._forwarded: dict[int, socket.socket] = {}
        self._told: list[str] = []
        self._looks = Throttle(self._look)
        self._delay = _LATEST

    def look_soon(self) -> None:
        if self._delay > _SOONEST:
            self._look_after(_SOONEST)

    async def close(self) -> None:
        self._looks.cancel()
        self._delay = 0  # so that nothing schedules another look
        await self._listeners.close()

    def _look_after(self, delay: float) -> None:
        self._delay = delay
        self._looks.request(delay)

    def _look(self) -> None:
        self._look_after(min(self._delay * 1.5, _LATEST))
        ours = self._not_the_agents()
        earlier = self._listening
        self._listening = {
            port: found for port, found in self._sockets.listening().items() if port not in ours
        }
        self._internal.intersection_update(self._listening.values())
        for port in self._forwarded.keys() - self._listening.keys():
            self._listeners.remove(self._forwarded.pop(port))
        for displaced in self._displaced():
            if displaced.inside in self._forwarded:
                self._take_back(displaced.inside)
        for port in sorted(self._listening.keys() - self._forwarded.keys()):
            if port in _KERNEL_CHOSEN_PORTS and port not in earlier:
                self.look_soon()  # test suites open these by the hundred; wait for one that lasts
            elif len(self._forwarded) < PORT_LIMIT and not self._is_internal(port):
                self._forward(port)
        self._on_look(self._listening.keys())
        ports = tuple(Port(port, self._forwarded[port].getsockname()[1]) for port in sorted(self._forwarded))
        if ports != self.ports:
            self.ports = ports
            self._observer.changed()
        self._tell_of_taken_ports()

    def _take_back(self, inside: int) -> None:
        """Moves a port that has to keep its number there, once that is free."""
        with suppress(OSError):
            listener = listen(socket.socket(), "127.0.0.1", inside)
            self._listeners.remove(self._forwarded[inside])
            self._forwarded[inside] = listener
            self._listeners.add(listener, partial(self._serve, inside))

    def _displaced(self) -> list[Port]:
        return [
            each for each in self.ports if each.inside in self._spec.same_ports and each.host != each.inside
        ]

    def _tell_of_taken_ports(self) -> None:
        told = self._told
        self._told = [
            f"Port {each.inside} is taken on this machine, so a browser login that goes there does not"
            f" reach {self._spec.name}. End what uses it, or put port {each.host} in the address."
            for each in self._displaced()
        ]
        for sentence in told:
            if sentence not in self._told:
                self._observer.retract(sentence)
        for sentence in self._told:
            self._observer.notice(NoticeCode.SANDBOX, sentence)

    def _is_internal(self, port: int) -> bool:
        """Agent CLIs open control ports for themselves. What they run for the user goes through a shell."""
        listener = self._listening[port]
        if (
            port in _KERNEL_CHOSEN_PORTS
            and port not in self._spec.same_ports
            and listener not in self._internal
        ):
            if len(self._internal) >= _INTERNAL_LIMIT:
                return True
            owner = self._sockets.owner(listener)
            if self._spec.is_agent_cli and not (owner and _SHELLS.intersection(owner.chain)):
                self._internal.add(listener)
        return listener in self._internal

    def _forward(self, inside: int) -> None:
        requested = [inside] if inside in self._spec.same_ports else []
        for port in (*requested, *host_port_choices(self._spec.key, inside)):
            with suppress(OSError):
                self._forwarded[inside] = listen(socket.socket(), "127.0.0.1", port)
                self._listeners.add(self._forwarded[inside], partial(self._serve, inside))
                return
        log.warning("no port of the host is free for port %d", inside)

    async def _serve(self, port: int, client: socket.socket) -> None:
        if not is_the_users(self._users.find(*ends_of(client)), os.getuid(), os.uname().release):
            reset_on_close(client)
            return
        # Never into a listener of our own: the proxy would lend the agent's grants to whoever connected.
        if port not in self._listening or port in self._not_the_agents():
            return
        address = self._listening[port].address
        with prepare(self._sockets.take_for_own_server(family_of(address))) as server:
            try:
                await asyncio.get_running_loop().sock_connect(server, (address, port))
            except OSError:
                self.look_soon()
                raise
            await relay(client, server)
