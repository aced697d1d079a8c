"""The runner's socket: takes messages from any number of clients, and keeps watchers informed."""

import asyncio
import inspect
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure, Ok
from agentdeck.link.peer import Peer
from agentdeck.system.files import socket_address
from agentdeck.system.listeners import Listeners

_FAREWELL_SECONDS = 1.0

log = logging.getLogger(__name__)


Reply = Message | None  # None stands for Ok
Handler = Callable[[Peer, Message], Reply | Awaitable[Reply]]


class Server:
    def __init__(self, path: Path, handle: Handler, on_close: Callable[[Peer], None]) -> None:
        self.watchers: set[Peer] = set()
        self._path = path
        self._handle = handle
        self._on_close = on_close
        self._peers: set[Peer] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners = Listeners()
        self._listener: socket.socket | None = None

    async def start(self) -> None:
        self._path.unlink(missing_ok=True)  # we hold the agent's lock, so one that is in the way is stale
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._path) as address:
            listener.bind(address)
        listener.listen()
        self._listeners.add(listener, self._serve)
        self._listener = listener

    def broadcast(self, message: Message) -> None:
        for peer in self.watchers:
            peer.when_ready(type(message), partial(peer.send, message))

    async def close(self) -> None:
        """Gives clients a moment to read the last messages. A frozen one is not waited for."""
        if self._listener:
            self._listeners.remove(self._listener)
            with suppress(OSError):
                self._path.unlink()
        for peer in self._peers:
            peer.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                for peer in list(self._peers):
                    await peer.gone.wait()
        await self._listeners.close()

    async def _serve(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        _, peer = await loop.connect_accepted_socket(lambda: Peer(self._receive), connection)
        self._peers.add(peer)
        try:
            await peer.gone.wait()
        finally:
            peer.abort()
            self._peers.discard(peer)
            self.watchers.discard(peer)
            self._on_close(peer)

    def _receive(self, peer: Peer, call: int, message: Message) -> None:
        try:
            reply = self._handle(peer, message)
        except Exception as error:
            reply = _failure(error)
        if inspect.isawaitable(reply):
            task = asyncio.create_task(self._reply_later(peer, call, reply))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif call:
            peer.send(reply or Ok(), call)

    async def _reply_later(self, peer: Peer, call: int, pending: Awaitable[Reply]) -> None:
        try:
            reply = await pending
        except Exception as error:
            reply = _failure(error)
        if call:
            peer.send(reply or Ok(), call)


def _failure(error: Exception) -> Failure:
    if not isinstance(error, UserError):
        log.error("could not handle a message", exc_info=error)
    return Failure(str(error) or type(error).__name__)
