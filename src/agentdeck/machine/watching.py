"""Tells which topic a change in a directory belongs to."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from agentdeck.system.throttle import Throttle

if sys.platform == "linux":
    from agentdeck.system.linux.inotify import OVERFLOW, Change, Watcher

_GATHER_SECONDS = 0.05
_POLL_SECONDS = 1.0


class Watches:
    """A topic that cannot be watched, since the user's inotify quota is used up, is reported every second."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._watcher = Watcher(self._heard) if sys.platform == "linux" else None  # elsewhere no agent runs
        self._watches: dict[str, set[int]] = {}
        self._polled: set[str] = set()
        self._due: dict[str, Throttle] = {}

    def cover(self, topic: str, directories: Iterable[Path]) -> None:
        """These take the place of the topic's earlier ones. No link is followed."""
        if not self._watcher:
            return
        self._due.setdefault(topic, Throttle(partial(self._report, topic)))
        watched = self._watcher.watch_all(directories)
        watches = set(watched or ())
        self._polled.discard(topic)
        if watched is None:
            self._polled.add(topic)
            self._due[topic].request(_POLL_SECONDS)
        if watches - self._watches.get(topic, set()):  # something may have happened before the watch began
            self._due[topic].request(_GATHER_SECONDS)
        self._watches[topic] = watches
        self._watcher.keep_only(set().union(*self._watches.values()))

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def _heard(self, change: "Change") -> None:
        for topic, watches in self._watches.items():
            if change.watch in watches or change.watch == OVERFLOW:
                self._due[topic].request(_GATHER_SECONDS)

    def _report(self, topic: str) -> None:
        if topic in self._polled:
            self._due[topic].request(_POLL_SECONDS)
        self._on_change(topic)
