"""Accepts connections, up to a limit, and rides out a lack of descriptors.

asyncio's own server has no limit, and logs a hundred tracebacks a second while it cannot accept.
"""

import asyncio
import logging
import math
import socket
from collections.abc import Awaitable, Callable
from functools import partial

from agentdeck.system.throttle import Throttle

Handler = Callable[[socket.socket], Awaitable[None]]

_RETRY_SECONDS = 0.25

log = logging.getLogger(__name__)


class Listeners:
    """Listening sockets that share one limit. Connections past it wait in the kernel's queue."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        self._handlers: dict[socket.socket, Handler] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._retry = Throttle(self._resume)
        self._failing = False

    def add(self, listener: socket.socket, handler: Handler) -> None:
        """`handler` gets each connection, which is closed when it returns."""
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
            if not self._failing:
                log.warning("cannot accept a connection: %s", error)
            self._failing = True
            loop.remove_reader(listener.fileno())
            self._retry.request(_RETRY_SECONDS)
            return
        self._failing = False
        client.setblocking(False)
        connection = asyncio.ensure_future(self._handlers[listener](client))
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
