"""Opens paths that an agent can influence, without following a symlink in any part of them."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import PurePath

AnyPath = str | bytes | PurePath

PATH_ONLY = getattr(os, "O_PATH", os.O_RDONLY)  # for a descriptor that only names a place

if sys.platform == "linux":
    from agentdeck.system.linux.openat2 import RESOLVE_NO_SYMLINKS, openat2


def open_nofollow(path: AnyPath, flags: int, mode: int = 0o600, *, dir_fd: int | None = None) -> int:
    """Fails with ELOOP where `os.open` would follow a link."""
    if sys.platform == "linux":
        return openat2(dir_fd, path, flags, mode, resolve=RESOLVE_NO_SYMLINKS)
    return open_stepwise(PurePath(os.fsdecode(path)), flags, mode, dir_fd)


def open_stepwise(path: PurePath, flags: int, mode: int, dir_fd: int | None) -> int:
    """The same on any system, one name at a time."""
    if len(path.parts) < 2:
        return os.open(path, flags | os.O_NOFOLLOW, mode, dir_fd=dir_fd)
    with closing_fd(open_stepwise(path.parent, os.O_RDONLY | os.O_NONBLOCK, 0, dir_fd)) as parent:
        return os.open(path.name, flags | os.O_NOFOLLOW, mode, dir_fd=parent)


class closing_fd:
    """A class, since a generator would slow each exec of an agent."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def make_dirs(path: PurePath, *, dir_fd: int | None = None) -> int:
    """Creates what is missing of `path`, and returns a PATH_ONLY descriptor for it."""
    try:
        return open_nofollow(path, PATH_ONLY | os.O_DIRECTORY, dir_fd=dir_fd)
    except FileNotFoundError:
        if not path.name:
            raise
    with closing_fd(make_dirs(path.parent, dir_fd=dir_fd)) as parent:
        with suppress(FileExistsError):
            os.mkdir(path.name, 0o755, dir_fd=parent)
        return open_nofollow(path.name, PATH_ONLY | os.O_DIRECTORY, dir_fd=parent)


def read_regular(path: AnyPath, limit: int, *, dir_fd: int | None = None) -> bytes:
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
