"""Brings the forwarded ports of another machine's agents to this machine's loopback, for this user alone.

One dashboard at a time listens: the one that holds a lock. It writes down its numbers for the others and for
`ls`. The other machine's own numbers are never shown, since here they may lead to anything.
"""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentdeck.api.agent import Agent, Port
from agentdeck.api.errors import UserError
from agentdeck.api.ports import host_port_choices
from agentdeck.client.registry import state_file
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.files import locked, make_private_dir
from agentdeck.system.listeners import Listeners
from agentdeck.system.throttle import Throttle

if TYPE_CHECKING:
    from agentdeck.client.remote import RemoteMachine

Forwarded = dict[str, dict[int, int]]  # by agent, then by the port inside

_FORMAT = 1
_MAX_PORTS, _MAX_CONNECTIONS = 64, 128  # of one machine
_TAKE_OVER_SECONDS = 2.0


def read_forwarded(machine: str) -> Forwarded:
    try:
        with locked(state_file(machine, "forwarding"), wait=False):
            return {}
    except BlockingIOError:
        return read_cache(state_file(machine, "ports"), Forwarded, version=_FORMAT)
    except OSError:
        return {}


def with_local_ports(agent: Agent, forwarded: Forwarded) -> Agent:
    if not agent.status.ports:
        return agent
    ports = tuple(Port(*pair) for pair in sorted(forwarded.get(agent.key, {}).items()))
    return replace(agent, status=replace(agent.status, ports=ports))


class Forwarder:
    def __init__(self, remote: "RemoteMachine", on_change: Callable[[], None]) -> None:
        self._remote = remote
        self._on_change = on_change
        self._wanted: dict[tuple[str, int], str | None] = {}  # each with its agent's profile
        self._listening: dict[tuple[str, int], socket.socket] = {}
        self._forwarded: Forwarded = {}
        self._listeners = Listeners(_MAX_CONNECTIONS)
        self._lock: ExitStack | None = None
        self._looking = Throttle(self._look)

    def shown(self, agent: Agent) -> Agent:
        return with_local_ports(agent, self._forwarded)

    def follow(self, agents: Iterable[Agent]) -> None:
        ports = [
            ((each.key, port.inside), each.record.agent) for each in agents for port in each.status.ports
        ]
        self._wanted = dict(ports[:_MAX_PORTS])
        self._look()

    def close(self) -> None:
        self._on_change = lambda: None
        self._looking.cancel()
        self.follow(())

    def _look(self) -> None:
        for gone in self._listening.keys() - self._wanted.keys():
            self._listeners.remove(self._listening.pop(gone))
        forwarded: Forwarded = {}
        if not self._wanted:
            if self._lock:
                self._lock.close()
            self._lock = None
        elif self._hold_lock():
            for (key, inside), profile in self._wanted.items():
                if listener := self._listening.get((key, inside)) or self._listen(key, inside, profile):
                    forwarded.setdefault(key, {})[inside] = listener.getsockname()[1]
            write_cache(state_file(self._remote.name, "ports"), forwarded, version=_FORMAT)
        else:
            forwarded = read_forwarded(self._remote.name)
            self._looking.request(_TAKE_OVER_SECONDS)
        if forwarded != self._forwarded:
            self._forwarded = forwarded
            self._on_change()

    def _hold_lock(self) -> bool:
        if not self._lock:
            path, lock = state_file(self._remote.name, "forwarding"), ExitStack()
            with suppress(OSError):
                make_private_dir(path.parent)
                lock.enter_context(locked(path, wait=False))
                self._lock = lock
        return bool(self._lock)

    def _listen(self, key: str, inside: int, profile: str | None) -> socket.socket | None:
        own_number = [inside] if inside in _same_ports(profile) else []
        for port in (*own_number, *host_port_choices(key, inside)):
            with suppress(OSError):
                listener = self._listening[key, inside] = socket.create_server(("127.0.0.1", port))
                self._listeners.add(listener, partial(self._serve, key, inside))
                return listener
        return None

    async def _serve(self, key: str, inside: int, client: socket.socket) -> None:
        if not await asyncio.to_thread(_is_the_users, client):
            return
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(UserError), self._remote.machine.connect_port(key, inside) as server:
            server.setblocking(False)
            await asyncio.gather(_copy(client, server), _copy(server, client))


def _same_ports(profile: str | None) -> set[int]:
    """By this machine's settings and profiles, or the other could take the place of any server here."""
    from agentdeck.config.load import load_config
    from agentdeck.profiles.catalog import find_profile

    ports: set[int] = set()
    with suppress(UserError, OSError):
        ports.update(load_config(None).sandbox.network.same_port)
        ports.update(find_profile(profile, None).login_ports)
    return ports


def _is_the_users(client: socket.socket) -> bool:
    caller, ours = client.getpeername(), client.getsockname()
    if sys.platform == "linux":
        from agentdeck.security.network.port_forwarding import is_the_users
        from agentdeck.security.network.sandbox_sockets import SocketTable

        with closing(SocketTable.of_this_process()) as table:
            return is_the_users(table.find(caller, ours), os.getuid(), os.uname().release)
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().real == os.getuid() and any(
                (each.laddr, each.raddr) == (caller, ours) for each in process.net_connections("tcp4")
            ):
                return True
    return False


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await loop.sock_recv(source, 1 << 16):
            await loop.sock_sendall(sink, data)
            await asyncio.sleep(0)  # neither of those waits during a flood, and events share this loop
    for end, direction in ((source, socket.SHUT_RD), (sink, socket.SHUT_WR)):
        with suppress(OSError):
            end.shutdown(direction)
