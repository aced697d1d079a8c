"""Directory change notifications, as the kernel gives them."""

import ctypes
import os
import struct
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


class Inotify:
    """Creating one, and `watch`, raise OSError while the user's quota is used up."""

    def __init__(self) -> None:
        self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def fileno(self) -> int:
        return self._descriptor

    def watch(self, directory: int, events: int = ENTRIES) -> int:
        """Takes an open directory, so the caller decides which links to follow."""
        path = b"/proc/self/fd/%d" % directory
        return _checked(_libc.inotify_add_watch(self._descriptor, path, ctypes.c_uint32(events)))

    def unwatch(self, watch: int) -> None:
        _libc.inotify_rm_watch(self._descriptor, watch)  # fails only for one that has ended already

    def read(self) -> list[Change]:
        try:
            data = os.read(self._descriptor, 65536)
        except BlockingIOError:
            return []
        changes, offset = [], 0
        while offset < len(data):
            watch, _, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            changes.append(Change(watch, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))))
        return changes

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
