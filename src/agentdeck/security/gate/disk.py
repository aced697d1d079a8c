"""Reaches a path on the host's disk. A symlink in any part of it makes that fail."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from agentdeck.system.linux.libc import last_error
from agentdeck.system.linux.openat2 import nofollow_opener
from agentdeck.system.nofollow import closing_fd, open_nofollow

PERMISSION_BITS = 0o1777  # never setuid or setgid
CAUTIOUS = os.O_NONBLOCK | os.O_NOCTTY  # a file may have become a FIFO or a device since it was looked up

_open_itself = nofollow_opener(os.O_PATH | os.O_NOFOLLOW)


def error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def parent_of(path: str) -> Iterator[tuple[int, str]]:
    directory, name = os.path.split(path)
    with closing_fd(open_nofollow(directory, os.O_PATH | os.O_DIRECTORY)) as parent:
        yield parent, name


def itself(path: str) -> closing_fd:
    """If it is a symlink, then the link."""
    return closing_fd(open_nofollow(path, os.O_PATH | os.O_NOFOLLOW))


def lstat(path: str) -> os.stat_result:
    descriptor = _open_itself(os.fsencode(path))
    if descriptor < 0:
        raise last_error()
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def find(path: str) -> os.stat_result | None:
    try:
        return lstat(path)
    except OSError:
        return None


def entries(path: str) -> list[tuple[str, int, int]]:
    """The name, inode and type of each."""
    with (
        closing_fd(open_nofollow(path, os.O_RDONLY | os.O_DIRECTORY)) as directory,
        os.scandir(directory) as found,
    ):
        return [(entry.name, entry.inode(), _type_of(entry)) for entry in found]


def _type_of(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0


def unlink(path: str) -> None:
    with parent_of(path) as (parent, name):
        os.unlink(name, dir_fd=parent)


def copy(source: int, destination: int) -> None:
    while os.sendfile(destination, source, None, 1 << 30):
        pass
    status = os.fstat(source)
    os.chmod(destination, status.st_mode & PERMISSION_BITS)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.fsync(destination)


def by_descriptor(descriptor: int) -> str:
    """A path that leads to an open file, wherever that is now."""
    return f"/proc/self/fd/{descriptor}"


@contextmanager
def umask(mask: int) -> Iterator[None]:
    """The caller's, in place of ours. The gate's thread has a umask of its own."""
    ours = os.umask(mask)
    try:
        yield
    finally:
        os.umask(ours)
