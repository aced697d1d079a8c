"""Searches files for secrets in the background, for a program that opens too many to wait for each.

The work is done by a fork with the lowest priority, so it slows neither the program nor the runner. That
fork loads the scanner's rules itself, which keeps them out of the runner's memory.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from agentdeck.system.linux.forking import Forked, Report

_GATHER_SECONDS = 0.2
_MOST_REMEMBERED = 100_000
_LONGEST_VALUE = 4000  # a report has a limit
_FILES_BETWEEN_REPORTS = 20
_STUCK_SECONDS = 300
_CLOCK_LAG = 10**7  # files get their times from a coarser clock, in nanoseconds

Search = Callable[[str], list[tuple[str, str]]]  # from a path to names and values
# Since when the secret may have been in use, the path, its time of change, a name and a value.
Found = Callable[[float, str, int, str, str], None]


class LaterSearch:
    """`add` is for one thread. `found` is called on another."""

    def __init__(self, search: Search, found: Found) -> None:
        self._search, self._found = search, found
        self._waiting: set[str] = set()
        self._searched_at: dict[str, int] = {}
        self._has_work = threading.Event()
        self._waiting_since = 0.0
        self._is_searching = False
        self._thread: threading.Thread | None = None

    @property
    def is_behind(self) -> bool:
        return self._has_work.is_set() or self._is_searching

    def add(self, path: str) -> None:
        """A search calls this for each of its files, so it does next to nothing."""
        self._waiting.add(path)
        if not self._has_work.is_set():
            self._waiting_since = time.time()
            self._has_work.set()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="later-search", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while self._has_work.wait():
            count = 0
            while count < len(self._waiting) < _MOST_REMEMBERED:  # until the program is through
                count = len(self._waiting)
                time.sleep(_GATHER_SECONDS)
            since, self._is_searching = self._waiting_since, True
            self._has_work.clear()
            if len(self._searched_at) > _MOST_REMEMBERED:
                self._searched_at.clear()
            batch = [self._waiting.pop() for _ in range(len(self._waiting))]
            began = time.time_ns() - _CLOCK_LAG
            with suppress(OSError):
                self._search_in_child({path: self._searched_at.get(path, 0) for path in batch}, since)
                self._searched_at.update(dict.fromkeys(batch, began))
            self._is_searching = False

    def _search_in_child(self, batch: Mapping[str, int], since: float) -> None:
        child = Forked(partial(_report_secrets, self._search, batch))
        try:
            with suppress(EOFError):
                while True:
                    if secret := child.receive()[0]:
                        self._found(since, *secret)
        finally:
            child.close()
            os.waitpid(child.pid, 0)


def _report_secrets(search: Search, batch: Mapping[str, int], report: Report) -> None:
    """`batch` has the time at which each file was last searched."""
    os.nice(19)
    os.closerange(0, 3)  # whoever reads the output of `run` must not wait for this
    for number, (path, searched_at) in enumerate(batch.items()):
        signal.alarm(_STUCK_SECONDS)  # an import hangs if the runner was in the same one when it forked
        secrets = []
        with suppress(OSError):
            if os.lstat(path).st_ctime_ns >= searched_at:
                secrets, changed = search(path), os.lstat(path).st_ctime_ns
        for name, value in secrets:
            report.send([path, changed, name, value[:_LONGEST_VALUE]])
        if not number % _FILES_BETWEEN_REPORTS:
            report.send()  # which fails, and so ends this, once the runner has gone
