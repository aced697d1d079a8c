"""The directories of a worktree in which a change can matter."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.api.review import Snapshots
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.system.linux.nofollow import closing_fd, open_nofollow

LIMIT = 20_000


def unignored_directories(reviewer: Reviewer, snapshots: Snapshots) -> list[Path]:
    """Empty ones too, and no link. Ignored ones, such as `node_modules`, are never entered."""
    top = reviewer.workspace.worktree
    known = set(reviewer.paths(snapshots, directories=True))
    submodules = {path: checkout.number for path, checkout in reviewer.submodule_paths().items()}
    if not top.is_dir():
        return [top.parent]  # where it may come back
    found: list[str] = []
    pending = [("", 0)]
    while pending and len(found) < LIMIT:
        unknown: dict[int, list[str]] = {}
        for directory, number in pending:
            found.append(directory)
            for path in _subdirectories(top, directory):
                if path in known:
                    pending.append((path, submodules.get(path, number)))
                else:
                    unknown.setdefault(number, []).append(path)
        pending = []
        for number, paths in unknown.items():
            store = reviewer.stores[number]
            names = {os.path.relpath(path, store.checkout.record.path): path for path in paths}
            pending += [(names[name], number) for name in names.keys() - store.ignored(names)]
    return [top / directory for directory in found[:LIMIT]]


def _subdirectories(top: Path, directory: str) -> Iterator[str]:
    with (
        suppress(OSError),
        closing_fd(open_nofollow(top / directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor,
        os.scandir(descriptor) as entries,
    ):
        for entry in entries:
            if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                yield os.path.join(directory, entry.name)
