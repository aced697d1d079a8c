"""The client's end of a socket that carries `api.protocol` frames."""

import socket
from collections import deque
from collections.abc import Iterator
from typing import Self

from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol import frames
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure, Hello

REPLY_TIMEOUT = 30.0


class Connection:
    """It takes over the socket. Once the other side has gone, its methods raise NotRunning."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.socket.settimeout(REPLY_TIMEOUT)
        self._reader = frames.FrameReader()
        self._received: deque[tuple[int, Message]] = deque()
        self._last_call = self._bytes_read = 0
        try:
            self.send(Hello(frames.VERSION))
        except NotRunning:
            self.socket.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def next_call(self) -> int:
        self._last_call += 1
        return self._last_call

    def send(self, message: Message, call: int = 0) -> None:
        try:
            self.socket.sendall(frames.encode(message, call))
        except ConnectionError:
            raise NotRunning from None

    def call(self, message: Message) -> Message:
        """The reply. A `Failure` is raised as UserError."""
        call, before = self.next_call(), self._bytes_read
        self.send(message, call)
        try:
            while (reply := self._take(call)) is None:
                self.read(REPLY_TIMEOUT)
                if self._bytes_read - before > 2 * frames.MAX_FRAME_BYTES:
                    raise UserError("The agent's runner sends without end, and does not answer.")
        except TimeoutError:
            raise UserError(f"The agent's runner did not answer within {REPLY_TIMEOUT:.0f} s.") from None
        if isinstance(reply, Failure):
            raise UserError(reply.reason)
        return reply

    def receive(self, timeout: float | None = None) -> Message:
        """The next message that was sent unasked. Raises TimeoutError."""
        while (message := self._take(0)) is None:
            self.read(timeout)
        return message

    def take_received(self) -> list[tuple[int, Message]]:
        """The `(call, message)` pairs that have been read, for a caller that does its own waiting."""
        received = list(self._received)
        self._received.clear()
        return received

    def read(self, timeout: float | None = None) -> None:
        """Waits for more from the other side."""
        self.socket.settimeout(timeout)
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        finally:
            self.socket.settimeout(REPLY_TIMEOUT)
        if not data:
            raise NotRunning
        self._bytes_read += len(data)
        self._received.extend(self.decode(data))

    def decode(self, data: bytes) -> Iterator[tuple[int, Message]]:
        """The pairs that `data` completes. Raises UserError if the other side speaks another version."""
        try:
            for call, message in self._reader.feed(data):
                if not isinstance(message, Hello):
                    yield call, message
                elif message.version > frames.VERSION:
                    raise UserError("This agent was started by a newer agentdeck. Upgrade to reach it.")
                elif message.version < frames.VERSION:
                    raise UserError(
                        "This agent was started by an older agentdeck. Stop and resume it to reach it."
                    )
        except frames.ProtocolError as error:
            raise UserError(
                f"The agent's runner is not understood ({error}). Stop and resume the agent."
            ) from None

    def _take(self, call: int) -> Message | None:
        for index, (number, message) in enumerate(self._received):
            if number == call:
                del self._received[index]
                return message
        return None
