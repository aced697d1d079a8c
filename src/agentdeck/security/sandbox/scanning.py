"""Looks through the host's directories, for what a real mount of them would lay open."""

import os
from collections import deque
from collections.abc import Iterable, Iterator

from agentdeck.security.policy.boundaries import in_git_directory, named_like_credentials
from agentdeck.security.sandbox.git_directories import is_git_directory


def entries_of(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def walk(directory: str) -> Iterator[os.DirEntry[str]]:
    """Shallow entries first. Of a git directory it gives only the top."""
    pending = deque([directory])
    while pending:
        folder = pending.popleft()
        entries = entries_of(folder)
        yield from entries
        if not any(map(_git_directory_of, entries)):
            below = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
            pending += [entry.path for entry in below if not in_git_directory(entry.name)]


def git_directories(directory: str) -> Iterable[str]:
    """Whatever is named `.git`, and the directories that git would take for its own."""
    for entry in walk(directory):
        if found := entry.path if in_git_directory(entry.name) else _git_directory_of(entry):
            yield found


def credential_files(directory: str) -> Iterable[str]:
    found = (entry for entry in walk(directory) if named_like_credentials(entry.name))
    return (entry.path for entry in found if entry.is_file(follow_symlinks=False))


def _git_directory_of(entry: os.DirEntry[str]) -> str | None:
    """The directory of which `entry` is the `HEAD`."""
    return (
        parent if entry.name == "HEAD" and is_git_directory(parent := os.path.dirname(entry.path)) else None
    )
