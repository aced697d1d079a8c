"""The runner's socket: takes messages from any number of clients, and keeps watchers informed."""

import asyncio
import inspect
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from agentdeck.api.errors import UserError
from agentdeck.api.protocol import frames
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure, Hello, Ok, Stop
from agentdeck.system.files import socket_address
from agentdeck.system.listeners import Listeners

_FAREWELL_SECONDS = 1.0

log = logging.getLogger(__name__)


class Peer(asyncio.Protocol):
    """Sending never blocks. What is pushed unasked goes through `when_ready`, so it never piles up."""

    def __init__(self, on_message: Callable[["Peer", int, Message], None]) -> None:
        self.gone = asyncio.Event()
        self._on_message = on_message
        self._reader = frames.FrameReader()
        self._version: int | None = None  # the client's
        self._backlogged = False
        self._deferred: dict[object, Callable[[], None]] = {}

    def send(self, message: Message, call: int = 0) -> None:
        if not self._transport.is_closing():
            self._transport.write(frames.encode(message, call))

    def when_ready(self, topic: object, push: Callable[[], None]) -> None:
        """Calls `push` now, or when the client has caught up; then only the latest of each topic."""
        if self._backlogged:
            self._deferred[topic] = push
        else:
            push()

    def close(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        """Drops what it has not been sent yet."""
        if not self.gone.is_set():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            for call, message in self._reader.feed(data):
                if self._version is not None:
                    # Anything else may mean something different there. Stopping is the way out.
                    if self._version == frames.VERSION or isinstance(message, Stop):
                        self._on_message(self, call, message)
                elif isinstance(message, Hello):
                    # Not sooner: writing to a client that has spoken and left would lose what it said.
                    self._version = message.version
                    self.send(Hello(frames.VERSION))
                else:
                    raise frames.ProtocolError("expected Hello")
        except frames.ProtocolError:
            self._transport.abort()

    def pause_writing(self) -> None:
        self._backlogged = True

    def resume_writing(self) -> None:
        self._backlogged = False
        deferred, self._deferred = self._deferred, {}
        for topic, push in deferred.items():
            self.when_ready(topic, push)

    def connection_lost(self, exc: Exception | None) -> None:
        self.gone.set()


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
