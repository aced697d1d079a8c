"""Watches directories from the event loop, with no thread and no timer.

A user has 128 inotify instances as a rule, editors included, so all watchers on a loop share one.
"""

import asyncio
from collections.abc import Callable

from agentdeck.system.inotify import ENTRIES, OVERFLOW, Change, Inotify


class Watcher:
    """Hears of changes in its own directories. No two watchers of a loop may watch the same one."""

    def __init__(self, on_change: Callable[[Change], None]) -> None:
        self.on_change = on_change
        self.watches: set[int] = set()
        self._shared: _Shared | None = None

    def watch(self, directory: int, events: int = ENTRIES) -> int:
        """Raises OSError while the user's instances or watches are used up."""
        self._shared = self._shared or _Shared.join(self)
        watch = self._shared.inotify.watch(directory, events)
        self.watches.add(watch)
        return watch

    def keep_only(self, watches: set[int]) -> None:
        if self._shared:
            for watch in self.watches - watches:
                self._shared.inotify.unwatch(watch)
        self.watches &= watches

    def catch_up(self) -> None:
        """Delivers what has happened so far, without waiting for the loop to come round."""
        if self._shared:
            self._shared.deliver()

    def close(self) -> None:
        self.keep_only(set())
        if self._shared:
            self._shared.leave(self)
            self._shared = None


class _Shared:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.inotify = Inotify()
        self._loop = loop
        self._watchers: list[Watcher] = []
        loop.add_reader(self.inotify, self.deliver)

    @classmethod
    def join(cls, watcher: Watcher) -> "_Shared":
        loop = asyncio.get_running_loop()
        if loop not in _by_loop:
            _by_loop[loop] = cls(loop)
        _by_loop[loop]._watchers.append(watcher)
        return _by_loop[loop]

    def leave(self, watcher: Watcher) -> None:
        self._watchers.remove(watcher)
        if not self._watchers:
            del _by_loop[self._loop]
            self._loop.remove_reader(self.inotify)
            self.inotify.close()

    def deliver(self) -> None:
        for change in self.inotify.read():
            for watcher in self._watchers:
                if change.watch == OVERFLOW or change.watch in watcher.watches:
                    watcher.on_change(change)


_by_loop: dict[asyncio.AbstractEventLoop, _Shared] = {}
