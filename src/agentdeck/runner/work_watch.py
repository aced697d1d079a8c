"""Tells of the first change in a worktree after each look at it."""

import errno
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from agentdeck.system.inotify import ENTRIES, MODES, ONCE, OVERFLOW, Change, Watcher
from agentdeck.system.nofollow import closing_fd, open_nofollow

_RUN_OUT = (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class WorktreeWatch:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.complete = True  # false while the user's inotify quota is used up
        self._changed = changed
        self._watcher = Watcher(self._on_change)
        self._paths: dict[int, Path] = {}
        self._spent: list[Path] = []

    def rearm(self) -> None:
        """Before a look, so that no change falls between the two."""
        self._watcher.catch_up()
        spent, self._spent = self._spent, []
        self._add(spent)

    def cover(self, directories: list[Path]) -> None:
        """After a look, with the directories that it found."""
        previous, self._paths, self._spent = self._paths, {}, []
        self.complete = self._add(directories)
        if not self.complete:  # a part is of little use, and the user's editor may need what it would take
            self._paths = {}
        self._watcher.keep_only(set(self._paths))
        if self._paths.keys() - previous.keys():  # something may have happened there before the watch began
            self._changed()

    def close(self) -> None:
        self._watcher.close()

    def _add(self, directories: Iterable[Path]) -> bool:
        for path in directories:
            try:
                with closing_fd(open_nofollow(path, os.O_PATH | os.O_DIRECTORY)) as descriptor:
                    self._paths[self._watcher.watch(descriptor, ENTRIES | MODES | ONCE)] = path
            except OSError as error:
                if error.errno in _RUN_OUT:
                    return False
        return True

    def _on_change(self, change: Change) -> None:
        if change.watch == OVERFLOW:
            self._changed()
        elif path := self._paths.pop(change.watch, None):
            self._spent.append(path)
            self._changed()
