"""Counts the files that are no longer as they were when a run began.

No snapshot is taken as a program starts, since programs must not wait for one. The files tell instead:
each has a ctime, which no program can set. A deletion leaves only a new ctime on the directory, as does
a test that makes `__pycache__` or a temporary file. The runner's record of removals tells these apart.

Where that record has a gap, a changed directory counts as a changed file. The one exception is a
directory in which the run itself made an ignored entry, and from which nothing is known to be missing.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from agentdeck.api.evidence import Run
from agentdeck.api.review import Review
from agentdeck.api.work import ABSENT
from agentdeck.git.command import GitError
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.store.removals import Removals

_TOP = "."


class WorktreeTimes:
    def __init__(self, reviewer: Reviewer, review: Review, removals: Removals) -> None:
        self._top = reviewer.workspace.worktree
        self._store = reviewer.store
        self._removals = removals
        self._deleted = {change.path for change in review.changed if change.mode == ABSENT}
        self._files: dict[str, float] = {}
        self._directories: dict[str, float] = {}
        paths = [*reviewer.paths(review.snapshots), *review.top.left_out]
        for path in (_TOP, *paths, *reviewer.paths(review.snapshots, directories=True)):
            with suppress(OSError):  # a sparse checkout has only some
                status = os.lstat(f"{self._top}/{path}")
                times = self._directories if stat.S_ISDIR(status.st_mode) else self._files
                times[path] = status.st_ctime
        removed = {os.fsdecode(removal.path) for removal in removals.seen}
        self._ignored = self._ignored_among(removed - self._deleted)

    def changed_since(self, run: Run) -> int:
        if _TOP not in self._directories:
            return 1  # the worktree itself is gone
        changed = {path for path, time in self._files.items() if time >= run.began}
        lived_through = (each for each in self._removals.seen if each.created <= run.began <= each.removed)
        changed |= {os.fsdecode(each.path) for each in lived_through} - self._ignored
        for directory, time in self._directories.items():
            if time >= run.began and not self._is_recorded(directory, run.began, time):
                changed |= self._unrecorded_changes(directory, run, changed)
        return len(changed)

    def _is_recorded(self, directory: str, start: float, end: float) -> bool:
        since = self._removals.watched.get(os.fsencode(directory))
        return since is not None and since <= start and end <= self._removals.until

    def _unrecorded_changes(self, directory: str, run: Run, known: set[str]) -> set[str]:
        prefix = "" if directory == _TOP else f"{directory}/"
        if deleted := {path for path in self._deleted if self._nearest_directory(path) == directory}:
            return deleted
        if any(path.startswith(prefix) for path in known) or self._holds_output_of(run, directory, prefix):
            return set()
        return {directory}

    def _holds_output_of(self, run: Run, directory: str, prefix: str) -> bool:
        """Whether its last change was during the run, and fits an entry that the review does not show."""
        time = self._directories[directory]
        if run.ended and time > run.time:
            return False
        with suppress(OSError), os.scandir(self._top / directory) as entries:
            return any(
                entry.stat(follow_symlinks=False).st_ctime >= time
                for entry in entries
                if prefix + entry.name not in self._files and prefix + entry.name not in self._directories
            )
        return False

    def _nearest_directory(self, path: str) -> str:
        while path and path not in self._directories:
            path = os.path.dirname(path)
        return path or _TOP

    def _ignored_among(self, paths: Iterable[str]) -> set[str]:
        with suppress(GitError):  # as for a path below a link; then all count
            if paths := list(paths):
                return self._store.ignored(paths)
        return set()
