"""Tells when what a path leads to may have changed, whether or not it exists yet."""

import os
from collections.abc import Callable, Iterable
from pathlib import PurePath

from agentdeck.system.linux.inotify import ENTRIES, OVERFLOW, Change, Watcher, reports_changes
from agentdeck.system.nofollow import closing_fd
from agentdeck.system.symlinks import resolve_noting_links


class PathWatcher:
    """It watches each directory on the way for the next name, so a replaced symlink counts too."""

    def __init__(self, on_change: Callable[[], None], events: int = ENTRIES) -> None:
        self._events = events
        self._on_change = on_change
        self._watcher = Watcher(self._heard)
        self._names: dict[int, set[str] | None] = {}  # by watch; None stands for every name

    def watch(self, paths: Iterable[str], directories: Iterable[str] = ()) -> bool:
        """These take the place of the earlier ones. In `directories`, every entry counts.

        Returns False if changes may go unheard: on a network file system, or with the user's quota used up.
        """
        names: dict[int, set[str] | None] = {}
        is_complete = True
        for place, wanted in (_on_the_way(paths) | dict.fromkeys(directories)).items():
            try:
                with closing_fd(os.open(place, os.O_PATH)) as descriptor:
                    watch = self._watcher.watch(descriptor, self._events)
                    is_complete &= reports_changes(descriptor)
            except (FileNotFoundError, NotADirectoryError, PermissionError):  # as for a closed /home
                continue
            except OSError:
                is_complete = False
                continue
            earlier = names.get(watch, set())  # a bind mount gives a directory two paths
            names[watch] = None if wanted is None or earlier is None else wanted | earlier
        self._names = names
        self._watcher.keep_only(set(names))
        return is_complete

    def close(self) -> None:
        self._watcher.close()

    def _heard(self, change: Change) -> None:
        names = self._names.get(change.watch, set())
        if change.watch == OVERFLOW or names is None or not change.name or change.name in names:
            self._on_change()


def _on_the_way(paths: Iterable[str]) -> dict[str, set[str] | None]:
    names: dict[str, set[str]] = {}
    for path in paths:
        links: dict[str, None] = {}
        real = resolve_noting_links(path, links)
        if os.path.isfile(real):  # it may be written under another name
            names.setdefault(real, set())
        for end in map(PurePath, (real, *links)):
            for step in (end, *end.parents):
                names.setdefault(str(step.parent), set()).add(step.name)
    return dict(names)
