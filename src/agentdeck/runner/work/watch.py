"""Tells of changes in a worktree, and keeps a record of the files that leave it."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from agentdeck.store.removals import Removal, Removals, write_removals
from agentdeck.system.linux.inotify import OVERFLOW, Change, Watcher
from agentdeck.system.throttle import Throttle

# Beyond so many changes between two looks, each ends its directory's watch. So a flood costs little.
_CHANGES_FOR_A_LOOK = 1000
_MAX_REMEMBERED = 2000
_SAVE_SECONDS = 0.1
_LAG_SECONDS = 0.5  # a change is heard of within this time


class _Watched(NamedTuple):
    path: Path
    since: float


class WorktreeWatch:
    def __init__(self, worktree: Path, state: Path, changed: Callable[[], None]) -> None:
        self.complete = True  # false while the user's inotify quota is used up
        self._changed = changed
        self._watcher = Watcher(self._on_change)
        self._watched: dict[int, _Watched] = {}
        self._spent: list[Path] = []
        self._heard = 0
        self._log = _RemovalLog(worktree)
        self._state = state
        self._saving = Throttle(self._save)
        self._unsaved = False

    def rearm(self) -> None:
        """Before a look, so that no change falls between the two."""
        self._watcher.catch_up()
        spent, self._spent, self._heard = self._spent, [], 0
        self._add(spent, {})

    def cover(self, directories: list[Path]) -> None:
        """After a look, with the directories that it found."""
        previous, self._watched, self._spent = self._watched, {}, []
        self.complete = self._add(directories, previous)
        if not self.complete:  # a part is of little use, and the user's editor may need what it would take
            self._watched = {}
        self._watcher.keep_only(set(self._watched))
        if self._watched.keys() - previous.keys():  # something may have happened before the watch began
            self._changed()

    def close(self) -> None:
        self._save()
        self._watcher.close()

    def _add(self, directories: Iterable[Path], previous: dict[int, _Watched]) -> bool:
        watched = self._watcher.watch_all(directories)
        for watch, path in (watched or {}).items():
            goes_on = watch in previous and previous[watch].path == path
            self._watched[watch] = previous[watch] if goes_on else _Watched(path, time.time())
        return watched is not None

    def _on_change(self, change: Change) -> None:
        if change.watch == OVERFLOW:
            self._log.begin_anew()
        elif change.watch not in self._watched:
            return
        elif self._heard < _CHANGES_FOR_A_LOOK:
            self._heard += 1
            if self._log.note(self._watched[change.watch].path, change):
                self._unsaved = True
                self._saving.request(_SAVE_SECONDS)
        else:
            self._spent.append(self._watched.pop(change.watch).path)
            self._watcher.keep_only(set(self._watched))
        self._changed()

    def _save(self) -> None:
        until = time.time()
        self._watcher.catch_up()
        self._saving.cancel()
        if self._unsaved:
            self._unsaved = False
            write_removals(self._state, self._log.record(self._watched.values(), until))


class _RemovalLog:
    def __init__(self, worktree: Path) -> None:
        self._worktree = worktree
        self.begin_anew()

    def begin_anew(self) -> None:
        self._since = time.time()
        self._created: dict[Path, float] = {}
        self._seen: list[Removal] = []
        self._busy: set[Path] = set()  # directories whose entries have changed

    def note(self, directory: Path, change: Change) -> bool:
        """Whether it was a change to the directory's entries, and not just to a file's content."""
        if not (change.is_creation or change.is_arrival or change.is_removal):
            return False
        if len(self._created) + len(self._seen) > _MAX_REMEMBERED:
            self.begin_anew()
        path = directory / change.name
        if change.is_creation:  # not an arrival by renaming, which may replace an older file
            try:
                self._created[path] = path.lstat().st_ctime
            except OSError:
                self._created[path] = time.time() - _LAG_SECONDS
        elif change.is_removal:
            name = self._relative(path) + (b"/" if change.is_directory else b"")
            self._seen.append(Removal(name, self._created.pop(path, 0), time.time()))
        self._busy.add(directory)
        return True

    def record(self, watched: Iterable[_Watched], until: float) -> Removals:
        busy = (each for each in watched if each.path in self._busy)
        since = {self._relative(each.path): max(each.since, self._since) for each in busy}
        return Removals(until, since, self._seen)

    def _relative(self, path: Path) -> bytes:
        return os.fsencode(os.path.relpath(path, self._worktree))
