"""Opens paths that an agent can influence, without following a symlink in any part of them."""

import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath

from agentdeck.system.linux.libc import AT_FDCWD, prepared_syscall, syscall

RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_IN_ROOT = 0x10
_OPEN_HOW = struct.Struct("QQQ")  # flags, mode, resolve

AnyPath = str | bytes | PurePath


def openat2(directory: int, path: AnyPath, flags: int, mode: int = 0, *, resolve: int) -> int:
    how = _OPEN_HOW.pack(flags | os.O_CLOEXEC, mode if flags & os.O_CREAT else 0, resolve)
    try:
        return syscall("openat2", directory, os.fsencode(path), how, len(how))
    except OSError as error:
        error.filename = os.fsdecode(path)
        raise


def open_nofollow(path: AnyPath, flags: int, mode: int = 0o600, *, dir_fd: int = AT_FDCWD) -> int:
    """Fails with ELOOP where `os.open` would follow a link."""
    return openat2(dir_fd, path, flags, mode, resolve=RESOLVE_NO_SYMLINKS)


def nofollow_opener(flags: int) -> Callable[[bytes], int]:
    """A quicker `open_nofollow`, which returns -1 on failure."""
    how = _OPEN_HOW.pack(flags | os.O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS)
    return prepared_syscall("openat2", AT_FDCWD, how, len(how))


class closing_fd:
    """A class, since a generator would slow each exec of an agent."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def make_dirs(path: PurePath, *, dir_fd: int = AT_FDCWD) -> int:
    """Creates what is missing of `path`, and returns an O_PATH descriptor for it."""
    try:
        return open_nofollow(path, os.O_PATH | os.O_DIRECTORY, dir_fd=dir_fd)
    except FileNotFoundError:
        if not path.name:
            raise
    with closing_fd(make_dirs(path.parent, dir_fd=dir_fd)) as parent:
        with suppress(FileExistsError):
            os.mkdir(path.name, 0o755, dir_fd=parent)
        return open_nofollow(path.name, os.O_PATH | os.O_DIRECTORY, dir_fd=parent)


def read_regular(path: AnyPath, limit: int, *, dir_fd: int = AT_FDCWD) -> bytes:
    """The first `limit` bytes of a regular file. A FIFO in its place fails instead of blocking."""
    with closing_fd(open_nofollow(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd)) as descriptor:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{os.fsdecode(path)} is not a regular file")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(limit)


def replace_file(path: PurePath, data: bytes, mode: int = 0o600) -> None:
    """Puts a new regular file at `path`, whatever was there, and creates its parents."""
    temporary = f".agentdeck-{os.urandom(6).hex()}"
    with closing_fd(make_dirs(path.parent)) as parent:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with open(open_nofollow(temporary, flags, mode, dir_fd=parent), "wb") as file:
                file.write(data)
            os.replace(temporary, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=parent)
            raise
