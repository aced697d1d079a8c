"""Writes to a pty in order, without ever blocking."""

import asyncio
import os
from collections import deque

from agentdeck.api.errors import UserError
from agentdeck.system import tty

MAX_QUEUED_BYTES = 16 << 20
_NO_REPLY_BEHIND_BYTES = 1 << 20
_NO_REPLY_BEHIND_PIECES = 4096  # a piece takes far more memory than its few bytes
# Agents take an Enter that follows text closely for part of a paste; Codex does so for 120 ms.
_PAUSE_SECONDS = 0.2
_MAX_PAUSES = 25


class InputQueue:
    def __init__(self, master: int) -> None:
        self._master = master
        self._loop = asyncio.get_running_loop()
        self._queue: deque[memoryview | None] = deque()  # None is a pause
        self._queued_bytes = 0
        self._awaiting_room = False
        self._pause: asyncio.TimerHandle | None = None

    def write(self, data: bytes) -> None:
        if self._queued_bytes + len(data) > MAX_QUEUED_BYTES:
            raise UserError(
                f"More than {MAX_QUEUED_BYTES >> 20} MB of input would be waiting, so this was dropped."
            )
        if data:
            self._queued_bytes += len(data)
            self._enqueue(memoryview(data))

    def reply(self, data: bytes) -> None:
        """A program that asks without ever reading loses its answers."""
        if self._queued_bytes < _NO_REPLY_BEHIND_BYTES and len(self._queue) < _NO_REPLY_BEHIND_PIECES:
            self.write(data)

    def pause(self) -> None:
        """Holds back what follows until the program has read what came before, and a moment longer."""
        if not tty.reads_lines(self._master):
            self._enqueue(None)

    def close(self) -> None:
        self._loop.remove_writer(self._master)
        if self._pause:
            self._pause.cancel()

    def _enqueue(self, item: memoryview | None) -> None:
        self._queue.append(item)
        if len(self._queue) == 1:
            self._flush()

    def _flush(self) -> None:
        while self._queue and (data := self._queue[0]) is not None:
            try:
                written = os.write(self._master, data)
            except BlockingIOError:
                self._await_room(True)
                return
            except OSError:
                written = len(data)  # the program has gone
            self._queued_bytes -= written
            self._queue.popleft()
            if written < len(data):
                self._queue.appendleft(data[written:])
        self._await_room(False)
        if self._queue:
            self._wait(_MAX_PAUSES, all_read=False)

    def _await_room(self, wanted: bool) -> None:
        if wanted and not self._awaiting_room:
            self._loop.add_writer(self._master, self._flush)
        elif self._awaiting_room and not wanted:
            self._loop.remove_writer(self._master)
        self._awaiting_room = wanted

    def _wait(self, pauses_left: int, all_read: bool) -> None:
        if all_read or not pauses_left:
            self._queue.popleft()
            self._flush()
        else:
            # The kernel takes a moment to pass input on, so the first look would always find none.
            all_read = pauses_left < _MAX_PAUSES and not tty.has_unread_input(self._master)
            delay = _PAUSE_SECONDS if pauses_left < _MAX_PAUSES else _PAUSE_SECONDS / 10
            self._pause = self._loop.call_later(delay, self._wait, pauses_left - 1, all_read)
