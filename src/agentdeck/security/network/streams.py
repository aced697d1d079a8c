"""A connection that is read and written the same way, with TLS or without."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

from agentdeck.security.network.sockets import CHUNK, CONNECT_TIMEOUT, peek, send, send_last

T = TypeVar("T")


class Stream:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    async def receive(self) -> bytes:
        """Empty at the end. If it is cancelled, nothing has been taken from the stream."""
        while True:
            with suppress(BlockingIOError):
                await peek(self.socket)
                return self.socket.recv(CHUNK)

    async def send(self, data: bytes) -> None:
        await send(self.socket, data)

    async def end(self) -> None:
        """Tells the peer that all has been said, and gives it a moment to read that."""
        await send_last(self.socket, b"")


class TlsStream(Stream):
    """One task may receive while another sends."""

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, server: str | None) -> None:
        """`server` is the name that the peer has to prove. With None, we are the server."""
        super().__init__(sock)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server is None, server)
        self._sending = asyncio.Lock()

    async def shake_hands(self) -> Self:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            await self._until_done(self._tls.do_handshake)
            await self._flush()
        return self

    async def receive(self) -> bytes:
        try:
            data = await self._until_done(lambda: self._tls.read(CHUNK))
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):  # many peers just close; HTTP has its own framing
            return b""
        with suppress(ssl.SSLError):  # a lasting error comes up again at the next call
            while data and self._incoming.pending and (more := self._tls.read(CHUNK)):
                data += more
        return data

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def end(self) -> None:
        with suppress(ssl.SSLError):  # it would wait for the peer's farewell
            self._tls.unwrap()
        await send_last(self.socket, self._outgoing.read())

    async def _until_done(self, step: Callable[[], T]) -> T:
        while True:
            with suppress(ssl.SSLWantReadError):
                return step()
            if self._outgoing.pending and not self._sending.locked():
                await self._flush()
            if data := await super().receive():
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    async def _flush(self) -> None:
        async with self._sending:
            while data := self._outgoing.read():
                await send(self.socket, data)
