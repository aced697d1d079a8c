"""A connection that is read and written the same way with TLS (`tls.py`) as without."""

import asyncio
import socket
from contextlib import suppress

from agentdeck.security.network.sockets import CHUNK, peek, send, send_last


class Stream:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    async def receive(self) -> bytes:
        """Empty at the end. If it is cancelled, nothing has been taken from the stream."""
        await asyncio.sleep(0)  # or a flood would own the loop
        while True:
            with suppress(BlockingIOError):
                return self.socket.recv(CHUNK)
            with suppress(BlockingIOError):
                await peek(self.socket)

    async def send(self, data: bytes) -> None:
        await send(self.socket, data)

    async def end(self, last_words: bytes = b"") -> None:
        """Tells the peer that all has been said, and gives it a moment to read that."""
        await send_last(self.socket, last_words)
