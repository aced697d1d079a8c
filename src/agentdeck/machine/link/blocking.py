"""A connection to a runner for commands, which do one thing at a time."""

import errno
import socket
from collections import deque
from contextlib import ExitStack
from typing import Self

from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol import frames
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure, Hello
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.files import socket_address

REPLY_TIMEOUT = 30.0


def connect_socket(directory: AgentDir) -> socket.socket:
    """Raises NotRunning, or another UserError if the fault is on this side."""
    try:
        with ExitStack() as on_failure, socket_address(directory.socket) as address:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(REPLY_TIMEOUT)
            connection.connect(address)
            connection.sendall(frames.encode(Hello(frames.VERSION)))
            on_failure.pop_all()
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EMFILE, errno.ENFILE):
            raise UserError(f"Cannot reach the agent through {directory.socket}: {error.strerror}.") from None
        raise NotRunning from None
    return connection


def check_version(hello: Hello) -> None:
    if hello.version > frames.VERSION:
        raise UserError("This agent was started by a newer agentdeck. Upgrade to reach it.")
    if hello.version < frames.VERSION:
        raise UserError("This agent was started by an older agentdeck. Stop and resume it to reach it.")


def not_understood(error: frames.ProtocolError) -> UserError:
    return UserError(f"The agent's runner is not understood ({error}). Stop and resume the agent.")


class Connection:
    def __init__(self, directory: AgentDir) -> None:
        self.socket = connect_socket(directory)
        self._reader = frames.FrameReader()
        self._received: deque[tuple[int, Message]] = deque()
        self._last_call = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, message: Message, call: int = 0) -> None:
        try:
            self.socket.sendall(frames.encode(message, call))
        except ConnectionError:
            raise NotRunning from None

    def call(self, message: Message) -> Message:
        """The reply. A `Failure` is raised as UserError."""
        self._last_call += 1
        self.send(message, self._last_call)
        try:
            while (reply := self._take(self._last_call)) is None:
                self.read(REPLY_TIMEOUT)
        except TimeoutError:
            raise UserError(f"The agent's runner did not answer within {REPLY_TIMEOUT:.0f} s.") from None
        if isinstance(reply, Failure):
            raise UserError(reply.reason)
        return reply

    def receive(self, timeout: float | None = None) -> Message:
        """The next message that the runner sent unasked. Raises TimeoutError."""
        while (message := self._take(0)) is None:
            self.read(timeout)
        return message

    def take_received(self) -> list[tuple[int, Message]]:
        """The `(call, message)` pairs that have been read, for a caller that does its own waiting."""
        received = list(self._received)
        self._received.clear()
        return received

    def _take(self, call: int) -> Message | None:
        for index, (number, message) in enumerate(self._received):
            if number == call:
                del self._received[index]
                return message
        return None

    def read(self, timeout: float | None = None) -> None:
        """Waits for more from the runner."""
        self.socket.settimeout(timeout)
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        finally:
            self.socket.settimeout(REPLY_TIMEOUT)
        if not data:
            raise NotRunning
        try:
            for call, message in self._reader.feed(data):
                if isinstance(message, Hello):
                    check_version(message)
                else:
                    self._received.append((call, message))
        except frames.ProtocolError as error:
            raise not_understood(error) from None
