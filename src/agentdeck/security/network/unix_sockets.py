"""The user's Unix sockets: those of well-known databases, and any that a write grant names.

None of them enters the sandbox. At its path the agent finds a stand-in, on which the runner listens. So
each connection can be held, and is cut when its grant ends. Only a grant of the socket itself counts, never
one of a directory around it.

A stand-in is a symlink wherever it can be, so that a server of the agent's own can take its place.
"""

import asyncio
import logging
import os
import socket
import stat
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.security.network.policy import NetworkPolicy
from agentdeck.security.network.relay import relay
from agentdeck.security.network.sockets import cancelled_by_hangup, listen_at, unless
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.system.listeners import Listeners
from agentdeck.system.nofollow import closing_fd, open_nofollow

_POSTGRESQL_DIRECTORY = "/run/postgresql"
_DEFAULTS = {
    "/tmp/.s.PGSQL.5432": "PostgreSQL",
    "/run/mysqld/mysqld.sock": "MySQL",
    "/var/lib/mysql/mysql.sock": "MySQL",
    "/tmp/mysql.sock": "MySQL",
}

log = logging.getLogger(__name__)


def is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError:
        return False


def _default_sockets() -> dict[str, str]:
    """Where they would be, with the name of the service. PostgreSQL has one for each cluster."""
    found = dict(_DEFAULTS)
    with suppress(OSError):
        for name in os.listdir(_POSTGRESQL_DIRECTORY):
            if name.startswith(".s.PGSQL."):
                found[f"{_POSTGRESQL_DIRECTORY}/{name}"] = "PostgreSQL"
    return found


class UnixSockets:
    def __init__(self, sandbox: Sandbox, policy: NetworkPolicy, listeners: Listeners, place: Bind) -> None:
        """`place` is the directory for the runner's listeners, and where the sandbox sees it."""
        self._sandbox = sandbox
        self._policy = policy
        self._listeners = listeners
        self._place = place
        self._shown: dict[str, Path] = {}  # the user's socket -> our listener
        self._showing = asyncio.Lock()
        self._news: asyncio.Task[None] | None = None
        self._open: dict[asyncio.Task[object], str] = {}

    def show_soon(self) -> None:
        if (not self._news or self._news.done()) and self._missing():
            self._news = asyncio.create_task(self.show())

    async def show(self) -> None:
        """Puts up a stand-in for each socket that lacks one."""
        async with self._showing:
            for path, service in self._missing().items():
                name = f"{zlib.crc32(os.fsencode(path)):08x}.sock"
                ours = self._shown[path] = self._place.source / name
                try:
                    self._listeners.add(listen_at(ours), partial(self._serve, path, service))
                    stand_in = Bind(ours, self._place.target / name)
                    await asyncio.to_thread(self._sandbox.show_socket, path, stand_in)
                except (OSError, UserError) as error:
                    log.warning("could not show the socket %s: %s", path, error)

    def cut_revoked(self) -> None:
        for task, path in self._open.items():
            if not self._policy.is_socket_allowed(path):
                task.cancel()

    async def close(self) -> None:
        if self._news:
            await self._news
        for ours in self._shown.values():
            with suppress(OSError):
                ours.unlink()

    def _missing(self) -> dict[str, str | None]:
        wanted = {**dict.fromkeys(self._policy.write_grants()), **_default_sockets()}
        return {
            path: service
            for path, service in wanted.items()
            if path not in self._shown and is_socket(path) and self._policy.may_show_socket(path)
        }

    async def _serve(self, path: str, service: str | None, client: socket.socket) -> None:
        task = asyncio.current_task()
        assert task
        if not is_socket(path):  # the user's server has stopped
            return
        with cancelled_by_hangup(client):
            ruling = await unless(
                partial(self._is_replaced, path), self._policy.decide_socket(path, service, client)
            )
        if not ruling:
            self._policy.withdraw_socket(path)
        elif ruling.allowed:
            if self._policy.is_socket_allowed(path):
                self._open[task] = path
            try:
                with _connect(path) as server:
                    await relay(client, server)
            finally:
                self._open.pop(task, None)

    def _is_replaced(self, path: str) -> bool:
        """By a socket of the agent's own."""
        with suppress(OSError), closing_fd(self._sandbox.open_private(path)) as found:
            status = os.fstat(found)
            return stat.S_ISSOCK(status.st_mode) and not os.path.samestat(status, self._shown[path].stat())
        return False


def _connect(path: str) -> socket.socket:
    """Follows no symlink: the agent may be able to write the directory, and lead us to another socket."""
    server = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        with closing_fd(open_nofollow(path, os.O_PATH)) as found:
            server.connect(f"/proc/self/fd/{found}")
    except OSError:
        server.close()
        raise
    return server
