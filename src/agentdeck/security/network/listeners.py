"""Accepts connections, up to a limit."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from functools import partial

from agentdeck.security.network.sockets import prepare

Handler = Callable[[socket.socket], Awaitable[None]]

_RETRY_DELAY = 0.5

log = logging.getLogger(__name__)


def listen(sock: socket.socket, address: str, port: int) -> socket.socket:
    """Closes the socket if it fails."""
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        sock.listen(socket.SOMAXCONN)
    except OSError:
        sock.close()
        raise
    return sock


class Listeners:
    """Listening sockets that share one limit. Connections past it wait in the kernel's queue."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._handlers: dict[socket.socket, Handler] = {}
        self._connections: set[asyncio.Task[None]] = set()

    def add(self, listener: socket.socket, handler: Handler) -> None:
        listener.setblocking(False)
        self._handlers[listener] = handler
        self._resume()

    def remove(self, listener: socket.socket) -> None:
        """Closes it. Its connections go on."""
        del self._handlers[listener]
        asyncio.get_running_loop().remove_reader(listener.fileno())
        listener.close()

    async def close(self) -> None:
        for listener in list(self._handlers):
            self.remove(listener)
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _resume(self) -> None:
        for listener in self._handlers:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if len(self._connections) >= self._limit:
            loop.remove_reader(listener.fileno())
            return
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # out of descriptors; the listener stays readable, so do not spin
            log.warning("cannot accept a connection: %s", error)
            loop.remove_reader(listener.fileno())
            loop.call_later(_RETRY_DELAY, self._resume)
            return
        connection = asyncio.ensure_future(self._handlers[listener](prepare(client)))
        self._connections.add(connection)
        connection.add_done_callback(partial(self._ended, client))

    def _ended(self, client: socket.socket, connection: asyncio.Task[None]) -> None:
        client.close()
        if len(self._connections) >= self._limit:
            self._resume()
        self._connections.remove(connection)
        error = None if connection.cancelled() else connection.exception()
        if error and not isinstance(error, OSError):  # peers come and go; anything else is a bug
            log.error("a connection failed", exc_info=error)
