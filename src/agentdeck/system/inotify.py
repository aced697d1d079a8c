"""Directory change notifications on the event loop, with no thread and no timer.

A user has 128 inotify instances as a rule, editors included, so all watchers on a loop share one.
"""

import asyncio
import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

_CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x8, 0x40, 0x80, 0x100, 0x200
_ATTRIB, _MOVE_SELF = 0x4, 0x800
ENTRIES = _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
MODES = _ATTRIB | _MOVE_SELF
ONCE = 1 << 31  # the watch ends with its first change, so a flood of them costs nothing
OVERFLOW = -1  # in place of a watch: the kernel has dropped events
_HEADER = struct.Struct("iIII")  # watch, mask, cookie, length of the name

_libc = ctypes.CDLL(None, use_errno=True)


class Change(NamedTuple):
    watch: int
    name: str  # empty if the change is to the watch itself


class Watcher:
    """Hears of changes in its own directories. No two watchers of a loop may watch the same one."""

    def __init__(self, on_change: Callable[[Change], None]) -> None:
        self.on_change = on_change
        self.watches: set[int] = set()
        self._instance: _Instance | None = None

    def watch(self, directory: int, events: int = ENTRIES) -> int:
        """Takes an open directory, so the caller decides which links to follow.

        Raises OSError while the user's instances or watches are used up.
        """
        self._instance = self._instance or _Instance.join(self)
        path = b"/proc/self/fd/%d" % directory
        watch = _checked(_libc.inotify_add_watch(self._instance.descriptor, path, ctypes.c_uint32(events)))
        self.watches.add(watch)
        return watch

    def keep_only(self, watches: set[int]) -> None:
        if self._instance:
            for watch in self.watches - watches:  # it fails only for one that has ended already
                _libc.inotify_rm_watch(self._instance.descriptor, watch)
        self.watches &= watches

    def catch_up(self) -> None:
        """Delivers what has happened so far, without waiting for the loop to come round."""
        if self._instance:
            self._instance.deliver()

    def close(self) -> None:
        self.keep_only(set())
        if self._instance:
            self._instance.leave(self)
            self._instance = None


class _Instance:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._loop = loop
        self._watchers: list[Watcher] = []
        loop.add_reader(self.descriptor, self.deliver)

    @classmethod
    def join(cls, watcher: Watcher) -> "_Instance":
        loop = asyncio.get_running_loop()
        if loop not in _instances:
            _instances[loop] = cls(loop)
        _instances[loop]._watchers.append(watcher)
        return _instances[loop]

    def leave(self, watcher: Watcher) -> None:
        self._watchers.remove(watcher)
        if not self._watchers:
            del _instances[self._loop]
            self._loop.remove_reader(self.descriptor)
            os.close(self.descriptor)

    def deliver(self) -> None:
        try:
            data = os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return
        for change in _changes(data):
            for watcher in self._watchers:
                if change.watch == OVERFLOW or change.watch in watcher.watches:
                    watcher.on_change(change)


_instances: dict[asyncio.AbstractEventLoop, _Instance] = {}


def _changes(data: bytes) -> Iterator[Change]:
    offset = 0
    while offset < len(data):
        watch, _, _, length = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        yield Change(watch, os.fsdecode(data[offset - length : offset].rstrip(b"\0")))


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
