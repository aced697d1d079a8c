"""Finds what in a directory tree the host may run: risky files, repositories, and also sockets.

The tree is searched before a command and after it, and it may be large. So each directory's findings are
kept with its inode and its ctime, which changes whenever an entry comes or goes, and which no program can
set. A later search lists only the directories whose ctime has moved, and costs one `lstat` for each other.

It must not be possible to hide from it. It goes by names alone, follows no link, and reports a directory
that it cannot list.
"""

import marshal
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from agentdeck.system.files import make_private_dir, write_atomically
from agentdeck.system.nofollow import closing_fd, open_nofollow

# What a package manager fills. Packages come with files of every name, and need them.
INSTALLED = frozenset(("node_modules", "site-packages", "dist-packages", "bower_components", ".pnpm-store"))

_DIRENV = ".direnv"  # risky, but for the virtual environment in it, which installs write to
_WORTH_KEEPING = 2_000  # entries; fewer are listed as fast as an index is read
_KEPT_INDEXES = 30
_LONGEST_PATH = 900  # in characters; below a longer one, a path may pass the limit of 4,096 bytes
_SECOND = 10**9


class Kind(IntEnum):
    RISKY = 1
    GIT = 2  # a `.git`
    HEAD = 3  # makes its directory a git directory, whatever that is called
    SOCKET = 4
    MANIFEST = 5  # risky only by what it says
    INSTALLED = 6  # not searched
    CLOSED = 7  # cannot be listed
    DISTRIBUTION = 8  # marks its directory as one that pip installs into


class Risks(NamedTuple):
    """The review's list, which lives with the review."""

    places: str  # a pattern for one or two whole parts of a lower-case path
    around_places: Collection[str]  # the first parts of those that have two
    manifests: Collection[str]
    of_place: Callable[[str], str | None]
    of_the_project: Collection[str]  # risks that do not count in a copy of someone else's project
    runnable_part: Callable[[str, str], object]  # from a manifest's name and text


# Inode, ctime, subdirectories and findings. Plain values, so that `marshal` takes them.
_Listing = tuple[int, int, tuple[str, ...], tuple[tuple[str, int], ...]]


class Search:
    def __init__(self, root: str, risks: Risks, indexes: Path) -> None:
        self._root, self._risks = root, risks
        self._is_risky = re.compile(risks.places).fullmatch
        self._file = indexes / "{0.st_dev:x}-{0.st_ino:x}".format(os.stat(root))
        self._version = (root, risks.places, sorted(risks.manifests), sorted(INSTALLED), len(Kind))
        self._index: dict[str, _Listing] = {}
        self._listed = 0
        with suppress(OSError, EOFError, ValueError, TypeError):
            version, index = marshal.loads(self._file.read_bytes())
            if version == self._version:
                self._index = index

    def run(self, *, reopen: bool = False) -> dict[str, Kind]:
        """By absolute path. With `reopen`, a directory of ours that was closed is opened again."""
        found: dict[str, Kind] = {}
        earlier, index, pending = self._index, {}, [self._root]
        while pending:
            directory = pending.pop()
            try:
                if len(directory) > _LONGEST_PATH:
                    raise OSError
                status, listing = os.lstat(directory), earlier.get(directory)
                if not listing or listing[1] != status.st_ctime_ns or listing[0] != status.st_ino:
                    listing = self._list(directory, status, reopen)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                found[directory] = Kind.CLOSED
                continue
            index[directory] = listing
            pending += listing[2]
            for path, kind in listing[3]:
                found[path] = Kind(kind)
        self._index = index
        return found

    def keep_index(self) -> None:
        """For the next command here, if it would save that much."""
        if self._listed >= _WORTH_KEEPING:
            self._listed = 0
            with suppress(OSError):
                make_private_dir(self._file.parent)
                write_atomically(self._file, marshal.dumps((self._version, self._index)), durable=False)
                for unused in sorted(self._file.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_INDEXES]:
                    unused.unlink()

    def _list(self, directory: str, status: os.stat_result, reopen: bool) -> _Listing:
        # A change within the same tick of the file system's clock would not show. Some tick in seconds.
        tick = _SECOND // 20 if status.st_ctime_ns % _SECOND else 2 * _SECOND
        ctime = status.st_ctime_ns if time.time_ns() - status.st_ctime_ns > tick else 0
        entries = entries_in(directory, reopen=reopen)
        self._listed += len(entries)
        names = [entry.name.lower() for entry in entries]
        parent = os.path.basename(directory).lower()
        prefix = f"{parent}/" if parent in self._risks.around_places else ""
        is_risky, manifests, below, found = self._is_risky, self._risks.manifests, [], []
        for entry, name in zip(entries, names, strict=True):
            kind = None
            is_directory = entry.is_dir(follow_symlinks=False)
            if is_directory and (name == _DIRENV or (parent == _DIRENV and name.startswith("python-"))):
                below.append(entry.path)
            elif is_risky(name) or (prefix and is_risky(prefix + name)) or parent == _DIRENV:
                kind = Kind.RISKY
            elif name == ".git":
                kind = Kind.GIT
            elif is_directory:
                if name in INSTALLED or (name, parent) == ("bundle", "vendor"):
                    kind = Kind.INSTALLED
                else:
                    below.append(entry.path)
                    kind = Kind.DISTRIBUTION if name.endswith(".dist-info") else None
            elif name == "head" and ("commondir" in names or ("objects" in names and "refs" in names)):
                kind = Kind.HEAD
            elif name in manifests:
                kind = Kind.MANIFEST
            elif entry.is_symlink():
                kind = Kind.RISKY if name in self._risks.around_places else None
            elif is_socket(entry):
                kind = Kind.SOCKET
            if kind:
                found.append((entry.path, kind.value))
        return status.st_ino, ctime, tuple(below), tuple(found)


def entries_in(directory: str, *, reopen: bool) -> list[os.DirEntry[str]]:
    if not os.access(directory, os.R_OK | os.X_OK):
        if not reopen:
            os.lstat(f"{directory}/.")  # raises what is wrong with it
        else:
            with closing_fd(open_nofollow(directory, os.O_PATH | os.O_DIRECTORY)) as closed:
                open_up(closed)
    with os.scandir(directory) as entries:
        return list(entries)


def open_up(directory: int) -> None:
    """Gives its owner every permission. An O_PATH descriptor will do."""
    mode = stat.S_IMODE(os.fstat(directory).st_mode)
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(f"/proc/self/fd/{directory}", mode | stat.S_IRWXU)


def is_socket(entry: os.DirEntry[str]) -> bool:
    if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False):
        return False
    with suppress(OSError):  # it has gone since it was listed
        return stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode)
    return False


def entries_below(
    directory: str, depth: int | None = None, *, reopen: bool = False
) -> Iterator[os.DirEntry[str]]:
    """All that can be listed, outside each `.git`."""
    pending = [(directory, 1)]
    while pending:
        path, level = pending.pop()
        with suppress(OSError):
            for entry in entries_in(path, reopen=reopen):
                yield entry
                if level != depth and entry.name.lower() != ".git" and entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, level + 1))
