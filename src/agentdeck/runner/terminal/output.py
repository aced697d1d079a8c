"""Reads a pty into its emulator, in slices that leave the event loop time for all else."""

import asyncio
import os
import time
from collections.abc import Callable

from agentdeck.system.loading import trim_heap
from agentdeck.system.throttle import Throttle
from agentdeck.terminal.emulator import Emulator

_READ_BYTES = 4096  # all that a pty holds ready at once
_READ_SLICE_SECONDS = 0.002
_DRAIN_SECONDS = 1.0
_QUIET_SECONDS = 2.0
_COMPRESS_STEP_SECONDS = 0.005
_REST_SECONDS = 0.15
_TRICKLE_BYTES = 16_000  # a second; the pty can hold far more than comes in one rest


class OutputReader:
    def __init__(
        self, master: int, emulator: Emulator, *, is_shown: Callable[[], bool], on_output: Callable[[], None]
    ) -> None:
        self._master = master
        self._emulator = emulator
        self._is_shown = is_shown
        self._on_output = on_output
        self._loop = asyncio.get_running_loop()
        self._rest = Throttle(self._read_on)
        self._compressing = Throttle(self._compress_if_quiet)
        self._last_input = self._second_began = time.monotonic()  # a starting program asks the terminal much
        self._last_output = 0.0
        self._bytes_this_second = 0
        self._read_on()

    def expect_echo(self) -> None:
        self._last_input = time.monotonic()
        self.wake()

    def wake(self) -> None:
        if self._rest.pending:
            self._rest.cancel()
            self._read_on()

    def drain(self) -> None:
        self._read(_DRAIN_SECONDS, until_empty=True)

    def close(self) -> None:
        self._compressing.cancel()
        self._rest.cancel()
        self._loop.remove_reader(self._master)

    def _read_on(self) -> None:
        self._loop.add_reader(self._master, self._read, _READ_SLICE_SECONDS)

    def _read(self, seconds: float, until_empty: bool = False) -> None:
        started = time.monotonic()
        count = 0
        while True:
            try:
                data = os.read(self._master, _READ_BYTES)
            except BlockingIOError:
                break
            except OSError:
                data = b""  # EIO: nothing holds the other end any more
            if not data:
                self._loop.remove_reader(self._master)
                break
            count += len(data)
            self._emulator.feed(data)
            if (len(data) < _READ_BYTES // 8 and not until_empty) or time.monotonic() - started > seconds:
                break
        if count:
            self._rest_if_hidden(count, started)
            self._on_output()
            self._last_output = started
            self._compressing.request(_QUIET_SECONDS)

    def _rest_if_hidden(self, count: int, now: float) -> None:
        """Many hidden agents that each wake for every line would slow the one that the user types in."""
        if now - self._second_began > 1:
            self._second_began, self._bytes_this_second = now, 0
        self._bytes_this_second += count
        trickles = self._bytes_this_second < _TRICKLE_BYTES
        if trickles and now - self._last_input > _QUIET_SECONDS and not self._is_shown():
            self._loop.remove_reader(self._master)
            self._rest.request(_REST_SECONDS)

    def _compress_if_quiet(self) -> None:
        if time.monotonic() - self._last_output < _QUIET_SECONDS:
            self._compressing.request(_QUIET_SECONDS)
        elif self._emulator.compress():
            self._compressing.request(_COMPRESS_STEP_SECONDS)
        else:
            trim_heap()
