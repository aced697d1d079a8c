"""A terminal that is never the slow part: it only looks for bytes."""

import os
import select
import statistics
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from agentdeck.system.paths import state_dir
from tests.support.waiting import DEADLINE
from tests.support.world import AGENTDECK

COLUMNS, LINES = 200, 50
ECHO = "stty raw -echo; printf 'READY\\r\\n'; exec cat"
_KEYS = 100


class Window:
    def __init__(self, command: list[str]) -> None:
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (LINES, COLUMNS))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=slave, stdout=slave, stderr=slave
        )
        os.close(slave)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        with suppress(OSError):
            while self.process.poll() is None:
                self.rest(0.05)
        self.process.wait()
        os.close(self._master)

    def time_until(self, wanted: str, keys: str = "") -> float:
        began, seen = time.perf_counter(), b""
        os.write(self._master, keys.encode())
        while wanted.encode() not in seen:
            if time.perf_counter() > began + 2 * DEADLINE:
                raise TimeoutError(wanted)
            if select.select([self._master], [], [], 1)[0]:
                seen = seen[-64:] + os.read(self._master, 1 << 16)
        return time.perf_counter() - began

    def rest(self, seconds: float, keys: str = "") -> None:
        os.write(self._master, keys.encode())
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self._master], [], [], left)[0]:
                os.read(self._master, 1 << 16)

    def echo_time(self) -> float:
        return statistics.median(self.echo_times(_KEYS))

    def echo_times(self, keys: int) -> list[float]:
        """For a pane that runs ECHO."""
        self.rest(1)
        times = []
        for number in range(keys):
            letter = "αβγδε"[number % 5]  # these appear nowhere else
            times.append(self.time_until(letter, letter))
            self.rest(0.02 + number % 7 * 0.002, "\r\x1b[K" * (number % 5 == 4))
        return times


@contextmanager
def dashboard() -> Iterator[Window]:
    """With one pane, once that shows the first agent's READY."""
    (state_dir() / "layout.json").unlink(missing_ok=True)
    with Window(AGENTDECK) as window:
        window.time_until("READY")
        yield window
