"""The serving end of a socket that carries `api.protocol` frames."""

import asyncio
import socket
import threading
from collections.abc import Callable
from typing import Protocol, cast

from agentdeck.api.protocol import frames
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Hello, Stop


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


class Service(Protocol):
    peer: Peer

    def close(self) -> None: ...


def serve_in_thread(make: Callable[[], Service]) -> socket.socket:
    """The service gets a thread and an event loop of its own, and ends when the returned socket is closed."""

    async def serve() -> None:
        service = make()
        await asyncio.get_running_loop().connect_accepted_socket(lambda: service.peer, ours)
        try:
            await service.peer.gone.wait()
        finally:
            service.close()

    ours, theirs = socket.socketpair()
    threading.Thread(target=lambda: asyncio.run(serve()), name="events", daemon=True).start()
    return theirs
