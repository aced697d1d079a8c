"""Finds where agentdeck's configuration really is. Its files, and any directory above them, may be links."""

import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.system.symlinks import resolve_noting_links

_MAX_DIRECTORIES = 20


class Places(NamedTuple):
    real: tuple[str, ...]  # of the directories and of all that they link to, whether or not it exists
    links: tuple[str, ...]  # every symlink on the way there


def places_of(directories: Iterable[Path]) -> Places:
    links: dict[str, None] = {}
    real = [
        resolve_noting_links(path, links)
        for directory in set(directories)
        for path in _with_its_links(directory)
    ]
    return Places(tuple(sorted(set(real))), tuple(sorted(links)))


def hard_linked(directories: Iterable[Path]) -> set[tuple[int, int]]:
    """The device and inode of each file that has another name somewhere."""
    found = set()
    for path in (path for directory in set(directories) for path in _entries(directory)):
        with suppress(OSError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                found.add((status.st_dev, status.st_ino))
    return found


def _with_its_links(directory: Path) -> Iterator[str]:
    yield str(directory)
    yield from filter(os.path.islink, _entries(directory))


def _entries(directory: Path) -> Iterator[str]:
    for folder, folders, files in itertools.islice(os.walk(directory, followlinks=True), _MAX_DIRECTORIES):
        # Only these are read. A link of another name could lead anywhere, and would hide it.
        folders[:] = [name for name in folders if name in ("projects", "themes")]
        names = (*folders, *(name for name in files if name.endswith(".toml")))
        yield from (f"{folder}/{name}" for name in names)
