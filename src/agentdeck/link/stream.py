"""A `Connection` for an event loop, which must never wait for the other side."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.api.protocol import frames
from agentdeck.api.protocol.base import Message
from agentdeck.link.connection import Connection
from agentdeck.system.throttle import RateLimit

_PARTING_SECONDS = 10
_REST_FOR_WORK, _CREDIT_SECONDS = 4, 4.0  # a quarter of a core, after a second at full speed


class Stream:
    """Usable as soon as it is made, so that keys typed right after a switch keep their order.

    Raises NotRunning. `on_close` is called when the other side ends it, with the reason if there is one.
    One that `is_rationed` is read only so fast that the other side cannot keep this process busy.
    """

    def __init__(
        self,
        connected: socket.socket,
        on_message: Callable[[Message], None],
        on_close: Callable[[str | None], None],
        *,
        is_rationed: bool = False,
    ) -> None:
        self._ration = RateLimit(credit=_CREDIT_SECONDS) if is_rationed else None
        self._connection = Connection(connected)
        self._socket = connected
        self._socket.setblocking(False)
        self._on_message = on_message
        self._on_close = on_close
        self._unsent = bytearray()
        self._replies: dict[int, Callable[[Message], None]] = {}
        self._open = True
        self._loop = asyncio.get_running_loop()
        self._read_on()

    def send(self, message: Message, on_reply: Callable[[Message], None] | None = None) -> None:
        if not self._open:
            return
        call = 0
        if on_reply:
            call = self._connection.next_call()
            self._replies[call] = on_reply
        backlogged = bool(self._unsent)
        self._unsent += frames.encode(message, call)
        if not backlogged:
            self._write()
            if self._unsent:
                self._loop.add_writer(self._socket, self._write_backlog)

    def close(self) -> None:
        """What was sent still arrives. The runner closes first, or a failed write of its would lose that."""
        if self._open:
            self._open = False
            self._loop.call_later(_PARTING_SECONDS, self._release)
            self._write_backlog()

    def abort(self) -> None:
        """For a loop that is about to end."""
        self._open = False
        self._release()

    def _release(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # the reader finds the connection closed

    def _write_backlog(self) -> None:
        self._write()
        if not self._unsent:
            self._loop.remove_writer(self._socket)
            if not self._open:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)

    def _read_on(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._receive_rationed if self._ration else self._receive)

    def _receive_rationed(self) -> None:
        assert self._ration
        began = time.thread_time()
        self._receive()
        self._ration.take_turn((time.thread_time() - began) * _REST_FOR_WORK)
        if (delay := self._ration.delay()) and self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.call_later(delay, self._read_on)

    def _receive(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._end(None)
            return
        try:
            for call, message in self._connection.decode(data):
                if not self._open:
                    return
                self._replies.pop(call, self._on_message)(message)
        except UserError as error:
            self._end(str(error))

    def _end(self, reason: str | None) -> None:
        was_open, self._open = self._open, False
        self._release()
        if was_open:
            self._on_close(reason)
