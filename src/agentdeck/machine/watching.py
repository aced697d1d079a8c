"""Tells which topic a change in a directory belongs to."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from agentdeck.system.linux.inotify import ENTRIES, MODES, OVERFLOW, Change, Watcher
from agentdeck.system.linux.nofollow import closing_fd, open_nofollow

_GATHER_SECONDS = 0.05
_POLL_SECONDS = 1.0
_RUN_OUT = (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Watches:
    """A topic that cannot be watched, since the user's inotify quota is used up, is reported every second."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._watcher = Watcher(self._heard)
        self._watches: dict[str, set[int]] = {}
        self._polled: set[str] = set()
        self._due: dict[str, asyncio.TimerHandle] = {}

    def cover(self, topic: str, directories: Iterable[Path]) -> None:
        """These take the place of the topic's earlier ones. No link is followed."""
        watches = set()
        self._polled.discard(topic)
        for path in directories:
            try:
                with closing_fd(open_nofollow(path, os.O_PATH | os.O_DIRECTORY)) as descriptor:
                    watches.add(self._watcher.watch(descriptor, ENTRIES | MODES))
            except OSError as error:
                if error.errno in _RUN_OUT:
                    self._polled.add(topic)
                    self._report_in(_POLL_SECONDS, topic)
                    break
        if watches - self._watches.get(topic, set()):  # something may have happened before the watch began
            self._report_in(_GATHER_SECONDS, topic)
        self._watches[topic] = watches
        self._watcher.keep_only(set().union(*self._watches.values()))

    def close(self) -> None:
        self._watcher.close()

    def _heard(self, change: Change) -> None:
        for topic, watches in self._watches.items():
            if change.watch in watches or change.watch == OVERFLOW:
                self._report_in(_GATHER_SECONDS, topic)

    def _report_in(self, seconds: float, topic: str) -> None:
        if topic not in self._due:
            self._due[topic] = asyncio.get_running_loop().call_later(seconds, self._report, topic)

    def _report(self, topic: str) -> None:
        del self._due[topic]
        if topic in self._polled:
            self._report_in(_POLL_SECONDS, topic)
        self._on_change(topic)
