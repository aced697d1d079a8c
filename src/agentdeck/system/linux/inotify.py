"""Directory change notifications, with no thread and no timer.

A user has 128 inotify instances as a rule, editors included, so all `Watcher`s on an event loop share one.
"""

import asyncio
import ctypes
import errno
import fcntl
import os
import struct
import termios
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from agentdeck.system.linux.libc import last_error, syscall
from agentdeck.system.nofollow import closing_fd, open_nofollow

_CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x8, 0x40, 0x80, 0x100, 0x200
_ATTRIB, _MOVE_SELF, _IS_DIRECTORY = 0x4, 0x800, 1 << 30
ENTRIES = _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
MODES = _ATTRIB | _MOVE_SELF
_MASK_ADD = 1 << 29
OVERFLOW = -1  # in place of a watch: the kernel has dropped events
_HEADER = struct.Struct("iIII")  # watch, mask, cookie, length of the name
_BATCH_BYTES = 1 << 16
_STATFS = struct.Struct("l112x")  # the type comes first
# ext4, XFS, btrfs, ZFS, F2FS, bcachefs, tmpfs, overlay
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E, 0x01021994, 0x794C7630}

_libc = ctypes.CDLL(None, use_errno=True)


class Change(NamedTuple):
    watch: int
    name: str  # empty if the change is to the watch itself
    mask: int

    @property
    def is_creation(self) -> bool:
        return bool(self.mask & _CREATE)

    @property
    def is_arrival(self) -> bool:
        """By renaming."""
        return bool(self.mask & _MOVED_TO)

    @property
    def is_removal(self) -> bool:
        return bool(self.mask & (_DELETE | _MOVED_FROM))

    @property
    def is_directory(self) -> bool:
        return bool(self.mask & _IS_DIRECTORY)


class Inotify:
    """Creating one, and `watch`, raise OSError while the user's quota is used up."""

    def __init__(self) -> None:
        self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def fileno(self) -> int:
        return self._descriptor

    def watch(self, directory: int, events: int = ENTRIES) -> int:
        """Takes an open directory, so the caller decides which links to follow."""
        path = b"/proc/self/fd/%d" % directory
        return _checked(_libc.inotify_add_watch(self._descriptor, path, ctypes.c_uint32(events | _MASK_ADD)))

    def unwatch(self, watch: int) -> None:
        _libc.inotify_rm_watch(self._descriptor, watch)  # fails only for one that has ended already

    def read(self, *, whole: bool = False) -> list[Change]:
        """The next batch, or the `whole` queue as it is now."""
        (queued,) = struct.unpack("i", fcntl.ioctl(self, termios.FIONREAD, bytes(4))) if whole else (0,)
        try:
            data = os.read(self._descriptor, max(queued, _BATCH_BYTES))
        except BlockingIOError:
            return []
        changes, offset = [], 0
        while offset < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            changes.append(Change(watch, os.fsdecode(data[offset - length : offset].rstrip(b"\0")), mask))
        return changes

    def close(self) -> None:
        os.close(self._descriptor)


class Watcher:
    """Hears of changes in its own directories."""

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

    def watch_all(self, directories: Iterable[Path]) -> dict[int, Path] | None:
        """Follows no link, and passes over what is gone. None if the user's watches run out."""
        watched = {}
        for path in directories:
            try:
                with closing_fd(open_nofollow(path, os.O_PATH | os.O_DIRECTORY)) as descriptor:
                    watched[self.watch(descriptor, ENTRIES | MODES)] = path
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                    return None
        return watched

    def keep_only(self, watches: set[int]) -> None:
        if self._shared:
            self._shared.give_up(self, self.watches - watches)
        self.watches &= watches

    def catch_up(self) -> None:
        """Delivers what has happened so far, without waiting for the loop to come round."""
        if self._shared:
            self._shared.deliver(whole=True)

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

    def give_up(self, watcher: Watcher, watches: set[int]) -> None:
        """The kernel has one watch for a directory, however many watchers it has."""
        for watch in watches.difference(*(each.watches for each in self._watchers if each is not watcher)):
            self.inotify.unwatch(watch)

    def leave(self, watcher: Watcher) -> None:
        self._watchers.remove(watcher)
        if not self._watchers:
            del _by_loop[self._loop]
            self._loop.remove_reader(self.inotify)
            self.inotify.close()

    def deliver(self, *, whole: bool = False) -> None:
        for change in self.inotify.read(whole=whole):
            for watcher in self._watchers:
                if change.watch == OVERFLOW or change.watch in watcher.watches:
                    watcher.on_change(change)


_by_loop: dict[asyncio.AbstractEventLoop, _Shared] = {}


def reports_changes(descriptor: int) -> bool:
    """Whether it is on a local file system. What another machine changes raises no event."""
    found = ctypes.create_string_buffer(_STATFS.size)
    syscall("fstatfs", descriptor, found)
    return _STATFS.unpack(found.raw)[0] & 0xFFFFFFFF in _LOCAL


def _checked(result: int) -> int:
    if result < 0:
        raise last_error()
    return result
