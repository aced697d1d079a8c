"""The mount API that works on descriptors (Linux 5.12). A mount is made detached, then attached."""

import os
import struct
from collections.abc import Mapping

from agentdeck.system.linux.libc import AT_EMPTY_PATH, syscall
from agentdeck.system.nofollow import closing_fd

_READ_ONLY, _NO_SUID, _NO_DEVICES = 0x1, 0x2, 0x4
_PRIVATE = 1 << 18
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = _FS_CLOEXEC = 1
_SET_FLAG, _SET_STRING, _CREATE = 0, 1, 6
_FROM_EMPTY_PATH, _TO_EMPTY_PATH = 0x04, 0x40
_DETACH = 2
_MOUNT_ATTR = struct.Struct("QQQQ")  # set, clear, propagation, user namespace


def clone_tree(source: int, *, writable: bool) -> int:
    """What a recursive bind mount of `source` would show."""
    tree = syscall("open_tree", source, b"", _OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | _AT_RECURSIVE)
    restrictions = _NO_SUID | _NO_DEVICES | (0 if writable else _READ_ONLY)
    # Private, or what the host mounts there later would appear inside, and be writable.
    _set_attributes(tree, _AT_RECURSIVE, _MOUNT_ATTR.pack(restrictions, 0, _PRIVATE, 0))
    return tree


def new_filesystem(kind: str, options: Mapping[str, str | None]) -> int:
    with closing_fd(syscall("fsopen", kind.encode(), _FS_CLOEXEC)) as context:
        for key, value in options.items():
            command = _SET_FLAG if value is None else _SET_STRING
            syscall("fsconfig", context, command, key.encode(), value and value.encode(), 0)
        syscall("fsconfig", context, _CREATE, None, None, 0)
        return syscall("fsmount", context, _FS_CLOEXEC, _NO_SUID | _NO_DEVICES)


def attach(tree: int, target: int) -> None:
    syscall("move_mount", tree, b"", target, b"", _FROM_EMPTY_PATH | _TO_EMPTY_PATH)


def detach(mount: int, own_descriptors: int) -> None:
    """`umount2` takes only a path, so this changes to `own_descriptors`, an open /proc/self/fd."""
    os.fchdir(own_descriptors)
    syscall("umount2", str(mount).encode(), _DETACH)


def become_root(mount: int) -> None:
    """For every process in this mount namespace. The old root goes, with all that is still mounted on it."""
    os.fchdir(mount)
    syscall("pivot_root", b".", b".")
    syscall("umount2", b".", _DETACH)


def make_private(mount: int) -> None:
    """What is mounted on it, or below, then appears in no other namespace."""
    _set_attributes(mount, _AT_RECURSIVE, _MOUNT_ATTR.pack(0, 0, _PRIVATE, 0))


def set_read_only(mount: int, read_only: bool) -> None:
    change = (_READ_ONLY, 0) if read_only else (0, _READ_ONLY)
    _set_attributes(mount, 0, _MOUNT_ATTR.pack(*change, 0, 0))


def _set_attributes(mount: int, flags: int, attributes: bytes) -> None:
    syscall("mount_setattr", mount, b"", AT_EMPTY_PATH | flags, attributes, len(attributes))
