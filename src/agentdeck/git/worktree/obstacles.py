"""What git would delete, unasked, to make room for a file."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePath

from agentdeck.api.work import ABSENT, GITLINK, FileChange


def obstacles(top: Path, changes: Iterable[FileChange], leaving: Collection[str] = ()) -> list[str]:
    """But for those that are `leaving` anyway. A nested repository counts as one, and ends in a slash."""
    found = {
        name: None
        for change in changes
        if change.old_mode == ABSENT or (change.old_mode == GITLINK and change.mode not in (ABSENT, GITLINK))
        for name in _in_the_way(top, change.path)
        if name not in leaving
    }
    return list(found)


def _in_the_way(top: Path, path: str) -> list[str]:
    repository = None
    for part in (*reversed(PurePath(path).parents[:-1]), PurePath(path)):
        if not os.path.lexists(top / part):
            return []
        if os.path.islink(top / part) or not os.path.isdir(top / part):
            return [repository or str(part)]
        if not repository and os.path.lexists(top / part / ".git"):
            repository = f"{part}/"
    return [repository] if repository else list(_below(top, path))


def _below(top: Path, path: str) -> Iterator[str]:
    for directory, subdirectories, names in os.walk(top / path):
        place = os.path.relpath(directory, top)
        if ".git" in (*subdirectories, *names):
            subdirectories.clear()
            yield f"{place}/"
        else:
            links = (each for each in subdirectories if os.path.islink(f"{directory}/{each}"))
            yield from (f"{place}/{name}" for name in (*names, *links))
