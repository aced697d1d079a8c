"""Any number of two-way channels over one pair of pipes.

Each channel is an ordinary socket at both ends. Behind it, one thread sends what is written to it, and
another delivers what arrives for it. It has to keep these true:

- A channel that nobody reads holds up no other. The pipe's reader never waits: a sender may have only
  WINDOW pieces undelivered, and gets a credit for each that has been.
- Closing a socket, or half of it, does the same to the socket at the other end.
- When the pipe ends, every channel does.
"""

import itertools
import os
import queue
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import IO

from agentdeck.system.files import write_all

WINDOW = 32
_PIECE_BYTES = 1 << 16
_HEADER = struct.Struct(">BII")  # kind, channel, length of the data


class _Kind(IntEnum):
    OPEN = 1
    DATA = 2  # none marks the end
    CREDIT = 3
    REFUSE = 4  # nobody reads this channel any more


class Channels:
    """Only one side opens channels. The other gives `on_open`, which must not block."""

    def __init__(
        self, incoming: IO[bytes], outgoing: int, on_open: Callable[[socket.socket], None] | None = None
    ) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._on_open = on_open
        self._channels: dict[int, _Channel] = {}
        self._numbers = itertools.count()
        self._writing = threading.Lock()
        self._has_ended = False

    def open(self) -> socket.socket:
        """Never waits, even for a pipe that is full."""
        number = next(self._numbers)
        theirs = self._add(number)
        channel = self._channels[number]
        if self._has_ended:
            channel.end()
        channel.start(announce=True)
        return theirs

    def run(self) -> None:
        """Returns when the pipe ends, or carries something else than these frames."""
        with suppress(ConnectionError):
            while len(header := self._incoming.read(_HEADER.size)) == _HEADER.size:
                kind, number, length = _HEADER.unpack(header)
                if length > _PIECE_BYTES or not self._take(kind, number, self._incoming.read(length)):
                    break
        self._has_ended = True
        for channel in list(self._channels.values()):
            channel.end()

    def send(self, kind: _Kind, number: int, data: bytes = b"") -> None:
        with self._writing, suppress(OSError):  # `run` finds the pipe closed
            write_all(self._outgoing, _HEADER.pack(kind, number, len(data)) + data)

    def close(self) -> None:
        """Closes the outgoing descriptor."""
        with self._writing:
            os.close(self._outgoing)
            self._outgoing = -1

    def forget(self, number: int) -> None:
        del self._channels[number]

    def _add(self, number: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._channels[number] = _Channel(self, number, ours)
        return theirs

    def _take(self, kind: int, number: int, data: bytes) -> bool:
        """False if the other side breaks the rules."""
        channel = self._channels.get(number)
        if kind == _Kind.OPEN and self._on_open and not channel:
            self._on_open(self._add(number))
            self._channels[number].start()
        elif kind not in (_Kind.DATA, _Kind.CREDIT, _Kind.REFUSE):
            return False
        elif not channel:  # it has ended meanwhile
            pass
        elif kind == _Kind.DATA:
            channel.arrived.put(data)
            return channel.arrived.qsize() <= WINDOW + 1
        elif kind == _Kind.CREDIT:
            channel.credit.release()
        else:
            channel.stop_sending()
        return True


class _Channel:
    def __init__(self, channels: Channels, number: int, ours: socket.socket) -> None:
        self.arrived: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.credit = threading.Semaphore(WINDOW)
        self._channels = channels
        self._number = number
        self._socket = ours
        self._is_refused = False

    def start(self, *, announce: bool = False) -> None:
        threading.Thread(target=self._run, args=[announce], daemon=True).start()

    def stop_sending(self) -> None:
        self._is_refused = True
        self.credit.release()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)  # its writer now gets EPIPE

    def end(self) -> None:
        self.stop_sending()
        self.arrived.put(b"")

    def _run(self, announce: bool) -> None:
        if announce:
            self._channels.send(_Kind.OPEN, self._number)
        delivery = threading.Thread(target=self._deliver, daemon=True)
        delivery.start()
        with suppress(OSError):
            while (
                self.credit.acquire() and not self._is_refused and (data := self._socket.recv(_PIECE_BYTES))
            ):
                self._channels.send(_Kind.DATA, self._number, data)
        self._channels.send(_Kind.DATA, self._number)
        delivery.join()
        self._channels.forget(self._number)
        self._socket.close()

    def _deliver(self) -> None:
        try:
            while data := self.arrived.get():
                self._socket.sendall(data)
                self._channels.send(_Kind.CREDIT, self._number)
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            self._channels.send(_Kind.REFUSE, self._number)
