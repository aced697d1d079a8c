"""TLS over one of our own sockets. asyncio's would take the socket over, and the gateway has to keep it."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

from agentdeck.security.network.sockets import CHUNK, CONNECT_TIMEOUT, send, send_last
from agentdeck.security.network.streams import Stream

T = TypeVar("T")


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

    async def end(self, last_words: bytes = b"") -> None:
        with suppress(ssl.SSLError):  # it would wait for the peer's farewell
            self._tls.write(last_words)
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
