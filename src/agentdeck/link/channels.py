"""Any number of two-way channels over one pair of pipes.

Each channel is an ordinary socket at both ends. One thread, in `run`, moves the bytes of all of them and
never blocks. It has to keep these true:

- A channel that nobody reads holds up no other. A sender may have only _CREDIT bytes undelivered.
- A busy channel does not delay a quiet one. Bulk goes only as fast as the link confirms it (`pacing.Window`),
  and a channel with little on its way is exempt.
- What is sent on a perishable channel arrives promptly or never. Each frame says when it was sent, and a
  late one ends its channel, since nobody can call back what waits in the buffers of a stalled link.
- Closing a socket, or half of it, does the same to the socket at the other end.
- When the pipe ends, falls silent or breaks these rules, every channel ends.
"""

import itertools
import os
import selectors
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

from agentdeck.link.pacing import LATE_SECONDS, Lateness, Window, since_boot

OVERDUE_SECONDS = 2.5
# The opening side must speak more often than this. The other gives up first, so it never acts on a call that
# its caller has given up on.
SILENT_SECONDS, _SERVERS_SILENT_SECONDS = 30.0, 25.0
_CREDIT = 2 << 20
_PIECE_BYTES = 1 << 16
_LIGHT_BYTES = 4096  # that a channel may have on its way, however full the link is
_MAX_UNWRITTEN = 1 << 18
_CONFIRM_BYTES, _CONFIRM_SECONDS = 2048, 0.25  # less than that waits for a frame to ride on
_HEADER = struct.Struct(">BIIQQ")  # kind, channel, size, milliseconds when sent, bytes received so far


class _Kind(IntEnum):
    OPEN = 1  # its size is 1 for a perishable one
    DATA = 2  # only here do `size` bytes follow; none mark the end
    CREDIT = 3
    REFUSE = 4  # nobody reads this channel any more
    CONFIRM = 5  # carries only its header, and is not counted


class _Channel:
    def __init__(self, number: int, ours: socket.socket, perishable: bool) -> None:
        ours.setblocking(False)
        self.number = number
        self.socket = ours
        self.perishable = perishable
        self.is_sending = self.is_receiving = True
        self.credit = _CREDIT
        self.burst = self.burst_end = 0  # what it has sent since all was confirmed, and where that ends
        self.arrived = bytearray()
        self.has_all_arrived = False
        self.uncredited = 0


class Channels:
    """Only one side opens channels. The other gives `on_open`. No callback may block."""

    def __init__(
        self,
        incoming: int,
        outgoing: int,
        on_open: Callable[[socket.socket], None] | None = None,
        on_overdue: Callable[[bool], None] = lambda _: None,
    ) -> None:
        self.fell_silent = False
        self._incoming = incoming
        self._outgoing = outgoing
        self._on_open = on_open
        self._on_overdue = on_overdue
        self._channels: dict[int, _Channel] = {}
        self._numbers = itertools.count()
        self._opening = threading.Lock()
        self._opened: deque[_Channel] = deque()
        self._has_ended = self._is_overdue = False
        self._alarm, self._woken = socket.socketpair()
        self._alarm.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._watched: dict[int, int] = {}
        self._unread, self._unwritten = bytearray(), bytearray()
        self._window, self._lateness = Window(), Lateness()
        self._received = self._told_received = 0
        self._heard_at = self._progress_at = self._confirm_at = since_boot()

    def open(self, *, perishable: bool = False) -> socket.socket:
        """From any thread. Never waits, even for a pipe that is full."""
        ours, theirs = socket.socketpair()
        with self._opening:
            if self._has_ended:
                ours.close()
            else:
                self._opened.append(_Channel(next(self._numbers), ours, perishable))
                with suppress(BlockingIOError):
                    self._alarm.send(b"!")
        return theirs

    def run(self) -> None:
        """Returns when the pipe has ended. The two descriptors stay open."""
        try:
            with suppress(OSError):
                os.set_blocking(self._outgoing, False)
                self._watch(self._incoming, selectors.EVENT_READ)
                self._watch(self._woken.fileno(), selectors.EVENT_READ)
                while self._turn():
                    pass
        finally:
            with self._opening:
                self._has_ended = True
                for each in (self._selector, self._alarm, self._woken):
                    each.close()
            for channel in (*self._channels.values(), *self._opened):
                _part(channel)

    def _turn(self) -> bool:
        ready = self._selector.select(self._prepare())
        if since_boot() > self._silent_at():  # before reading: what waits there is from before a sleep
            self.fell_silent = True
            return False
        for key, _ in ready:
            if key.fd == self._incoming and not self._read():
                return False
            if key.fd == self._woken.fileno():
                self._woken.recv(4096)
        while self._opened:
            channel = self._opened.popleft()
            self._channels[channel.number] = channel
            self._send(_Kind.OPEN, channel.number, channel.perishable)
        # Those that have waited longest come first.
        for channel, events in sorted(
            ((key.data, events) for key, events in ready if key.data), key=lambda pair: pair[0].burst_end
        ):
            if events & selectors.EVENT_WRITE:
                self._deliver(channel)
            if events & selectors.EVENT_READ:
                self._collect(channel)
        self._keep_time()
        if self._unwritten:
            with suppress(BlockingIOError):
                del self._unwritten[: os.write(self._outgoing, self._unwritten)]
        return True

    def _prepare(self) -> float:
        """Watches what can move. Returns for how long to wait."""
        self._watch(self._outgoing, selectors.EVENT_WRITE if self._unwritten else 0)
        for channel in list(self._channels.values()):
            reads = selectors.EVENT_READ if self._allowance(channel) > 0 else 0
            writes = selectors.EVENT_WRITE if channel.arrived else 0
            self._watch(channel.socket.fileno(), reads | writes, channel)
            if not channel.is_sending and not channel.is_receiving:
                del self._channels[channel.number]
                channel.socket.close()
        due = self._silent_at()
        if self._received > self._told_received and not self._unwritten:
            due = min(due, self._confirm_at)
        if not self._is_overdue:
            due = min(due, self._overdue_at())
        return max(due - since_boot(), 0)

    def _watch(self, descriptor: int, events: int, data: Any = None) -> None:
        if events != self._watched.get(descriptor, 0):
            if self._watched.pop(descriptor, 0):
                self._selector.unregister(descriptor)
            if events:
                self._selector.register(descriptor, events, data)
                self._watched[descriptor] = events

    # Time.

    def _silent_at(self) -> float:
        return self._heard_at + (_SERVERS_SILENT_SECONDS if self._on_open else SILENT_SECONDS)

    def _overdue_at(self) -> float:
        since = self._window.waiting_since
        return float("inf") if since is None else max(since, self._progress_at) + OVERDUE_SECONDS

    def _keep_time(self) -> None:
        now, untold = since_boot(), self._received - self._told_received
        if untold and not self._unwritten and (untold >= _CONFIRM_BYTES or now >= self._confirm_at):
            self._send(_Kind.CONFIRM, 0, 0)
        if self._is_overdue != (now >= self._overdue_at()):
            self._is_overdue = not self._is_overdue
            self._on_overdue(self._is_overdue)
        if self._is_overdue and not self._on_open:  # what is not even sent yet would later look fresh
            for channel in self._channels.values():
                if channel.perishable:
                    self._drop(channel)

    # Sending.

    def _send(self, kind: _Kind, number: int, size: int, data: bytes = b"") -> None:
        now = since_boot()
        self._unwritten += _HEADER.pack(kind, number, size, int(now * 1000), self._received) + data
        self._told_received = self._received
        if kind is not _Kind.CONFIRM:
            self._window.send(_HEADER.size + len(data), now)

    def _allowance(self, channel: _Channel) -> int:
        if not channel.is_sending or len(self._unwritten) > _MAX_UNWRITTEN:
            return 0
        if channel.burst_end <= self._window.confirmed:
            channel.burst = 0
        return min(max(self._window.room, _LIGHT_BYTES - channel.burst), channel.credit, _PIECE_BYTES)

    def _collect(self, channel: _Channel) -> None:
        if (allowance := self._allowance(channel)) <= 0:
            return
        try:
            data = channel.socket.recv(allowance)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._stop_sending(channel)
            return
        self._send(_Kind.DATA, channel.number, len(data), data)
        channel.credit -= len(data)
        # Keys that follow one another closely are never all confirmed, and yet they are no bulk.
        in_flight = self._window.sent - self._window.confirmed
        channel.burst, channel.burst_end = min(channel.burst + len(data), in_flight), self._window.sent

    def _stop_sending(self, channel: _Channel) -> None:
        if channel.is_sending:
            channel.is_sending = False
            self._send(_Kind.DATA, channel.number, 0)
            with suppress(OSError):
                channel.socket.shutdown(socket.SHUT_RD)  # its writer now gets EPIPE

    # Receiving.

    def _read(self) -> bool:
        """False if the pipe has ended, or the other side breaks the rules."""
        try:
            if not (more := os.read(self._incoming, 1 << 17)):
                return False
        except BlockingIOError:
            return True
        self._unread += more
        self._heard_at = now = since_boot()
        while len(self._unread) >= _HEADER.size:
            kind, number, size, sent_at, confirmed = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + (size if kind == _Kind.DATA else 0)
            if not _Kind.OPEN <= kind <= _Kind.CONFIRM or end > _HEADER.size + _PIECE_BYTES:
                return False
            if len(self._unread) < end:
                break
            data = bytes(self._unread[_HEADER.size : end])
            del self._unread[:end]
            if confirmed > self._window.confirmed:
                self._window.confirm(confirmed, now)
                self._progress_at = now
            is_late = self._lateness.of(sent_at / 1000, now) > LATE_SECONDS
            if kind != _Kind.CONFIRM:
                if self._received == self._told_received:
                    self._confirm_at = now + _CONFIRM_SECONDS
                self._received += end
                if not self._take(kind, number, size, data, is_late):
                    return False
        return True

    def _take(self, kind: int, number: int, size: int, data: bytes, is_late: bool) -> bool:
        channel = self._channels.get(number)
        if kind == _Kind.OPEN:
            if channel or not self._on_open:
                return False
            ours, theirs = socket.socketpair()
            self._channels[number] = _Channel(number, ours, perishable=bool(size))
            self._on_open(theirs)
        elif not channel:  # it has ended meanwhile
            pass
        elif kind == _Kind.CREDIT:
            channel.credit += size
        elif kind == _Kind.REFUSE:
            self._stop_sending(channel)
        elif is_late and channel.perishable and self._on_open:
            self._drop(channel)
        elif channel.is_receiving and not channel.has_all_arrived:
            channel.arrived += data
            channel.has_all_arrived = not data
            self._deliver(channel)
            return len(channel.arrived) <= _CREDIT
        return True

    def _deliver(self, channel: _Channel) -> None:
        try:
            if channel.arrived:
                count = channel.socket.send(channel.arrived)
                del channel.arrived[:count]
                channel.uncredited += count
            if channel.has_all_arrived and not channel.arrived:
                channel.is_receiving = False
                channel.socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._stop_receiving(channel)
        if channel.uncredited >= _CREDIT // 4:
            self._send(_Kind.CREDIT, channel.number, channel.uncredited)
            channel.uncredited = 0

    def _stop_receiving(self, channel: _Channel) -> None:
        if channel.is_receiving:
            channel.is_receiving = False
            channel.arrived.clear()
            self._send(_Kind.REFUSE, channel.number, 0)

    def _drop(self, channel: _Channel) -> None:
        self._stop_receiving(channel)
        self._stop_sending(channel)


def _part(channel: _Channel) -> None:
    """What has arrived is still delivered."""

    def deliver() -> None:
        with channel.socket, suppress(OSError):
            channel.socket.shutdown(socket.SHUT_RD)
            channel.socket.setblocking(True)
            channel.socket.sendall(channel.arrived)

    if channel.arrived:
        threading.Thread(target=deliver, daemon=True).start()
    else:
        channel.socket.close()
