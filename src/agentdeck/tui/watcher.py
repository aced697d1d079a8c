"""Tells the event loop when something changes in a few directories."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from agentdeck.system.inotify import ENTRIES, MODES, ONCE, OVERFLOW, Inotify

_REST_SECONDS = 0.02  # after each report, so that a flood of changes costs little
_POLL_SECONDS = 1.0


class DirectoryWatcher:
    """Calls back with the directories that changed, and with all of them once the watch is in place."""

    def __init__(self, directories: set[Path], on_change: Callable[[set[Path]], None]) -> None:
        self.directories = directories
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._inotify: Inotify | None = None
        self._watched: dict[int, set[Path]] = {}  # several paths may lead to one directory
        self._pending: asyncio.Handle | asyncio.Task[None] = self._loop.call_soon(self._report, directories)

    def close(self) -> None:
        self._pending.cancel()
        if self._inotify:
            self._loop.remove_reader(self._inotify.fileno())
            self._inotify.close()
            self._inotify = None

    def _read(self, inotify: Inotify) -> None:
        self._loop.remove_reader(inotify.fileno())
        changed: set[Path] = set()
        for change in inotify.read():
            changed |= (
                self.directories if change.watch == OVERFLOW else self._watched.pop(change.watch, set())
            )
        self._report(changed)

    def _report(self, changed: set[Path]) -> None:
        """A watch ends with its first change. It is set again before anyone looks, so nothing is missed."""
        try:
            self._inotify = inotify = self._inotify or Inotify()
            for directory in changed:
                self._watch(inotify, directory)
        except OSError:  # out of inotify watches or instances
            self.close()
            self._pending = self._loop.create_task(self._poll())
            return
        self._pending = self._loop.call_later(
            _REST_SECONDS, self._loop.add_reader, inotify.fileno(), self._read, inotify
        )
        if changed:
            self._on_change(changed)

    def _watch(self, inotify: Inotify, directory: Path) -> None:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            descriptor = os.open(directory, os.O_PATH | os.O_DIRECTORY)
            try:
                watch = inotify.watch(descriptor, ENTRIES | MODES | ONCE)
            finally:
                os.close(descriptor)
            self._watched.setdefault(watch, set()).add(directory)

    async def _poll(self) -> None:
        before: dict[Path, int] = {}
        while True:
            now = await asyncio.to_thread(_fingerprints, self.directories)
            if changed := {directory for directory in now if now[directory] != before.get(directory)}:
                self._loop.call_soon(self._on_change, changed)  # where a failure is not lost in this task
            before = now
            await asyncio.sleep(_POLL_SECONDS)


def _fingerprints(directories: Iterable[Path]) -> dict[Path, int]:
    found = {}
    for directory in directories:
        found[directory] = 0
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                found[directory] ^= hash((entry.name, entry.stat(follow_symlinks=False).st_ctime_ns))
    return found
