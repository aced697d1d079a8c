"""Opening a path under rules for how it is resolved."""

import os
import struct
from collections.abc import Callable
from pathlib import PurePath

from agentdeck.system.linux.libc import AT_FDCWD, prepared_syscall, syscall

RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_IN_ROOT = 0x10
_OPEN_HOW = struct.Struct("QQQ")  # flags, mode, resolve


def openat2(
    directory: int | None, path: str | bytes | PurePath, flags: int, mode: int = 0, *, resolve: int
) -> int:
    how = _OPEN_HOW.pack(flags | os.O_CLOEXEC, mode if flags & os.O_CREAT else 0, resolve)
    try:
        return syscall(
            "openat2", AT_FDCWD if directory is None else directory, os.fsencode(path), how, len(how)
        )
    except OSError as error:
        error.filename = os.fsdecode(path)
        raise


def nofollow_opener(flags: int) -> Callable[[bytes], int]:
    """A quicker `open_nofollow`, which returns -1 on failure."""
    how = _OPEN_HOW.pack(flags | os.O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS)
    return prepared_syscall("openat2", AT_FDCWD, how, len(how))
