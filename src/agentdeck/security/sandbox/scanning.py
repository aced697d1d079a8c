"""Looks through the host's directories, for what a real mount of them would lay open."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentdeck.security.policy.boundaries import in_git_directory

MAX_SCANNED_ENTRIES = 20_000


def entries_of(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def walk(directory: str) -> Iterator[os.DirEntry[str]]:
    """Shallow entries first."""
    pending = deque([directory])
    while pending:
        for entry in entries_of(pending.popleft()):
            yield entry
            if entry.is_dir(follow_symlinks=False) and not in_git_directory(entry.name):
                pending.append(entry.path)


def git_directories(directory: str, *, bounded: bool = False) -> Iterable[str]:
    entries = itertools.islice(walk(directory), MAX_SCANNED_ENTRIES if bounded else None)
    return (entry.path for entry in entries if in_git_directory(entry.name))


def is_ordinary(entry: os.DirEntry[str] | Path) -> bool:
    return entry.is_symlink() or entry.is_file() or entry.is_dir()
