"""Tells, mostly without starting git, whether a repository keeps work that its user has put away."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.git.command import Git, GitError
from agentdeck.security.sandbox.git_directories import is_git_directory
from agentdeck.security.sandbox.scanning import entries_of

# In a reflog. `git stash` also resets, and that line outlasts the stash.
_DISCARDING = re.compile(rb"\t(commit \(amend\)|reset:|rebase|pull[^:\n]*\(start\)|filter-branch)")


def has_discarded_work(common_dir: Path) -> bool:
    """A stash, or a record of one, or of an amend, a reset or a rebase."""
    if os.path.isdir(common_dir / "reftable"):
        query = ("log", "--walk-reflogs", "--all", "--no-show-signature", "--format=%gD%x09%gs")
        try:
            log = os.fsencode(Git(common_dir, common_dir)(*query))
        except GitError:
            return True
        return b"refs/stash@" in log or bool(_DISCARDING.search(log))
    if any(os.path.exists(common_dir / name) for name in ("refs/stash", "logs/refs/stash")):
        return True
    for git_dir in _of_each_worktree(common_dir):
        with suppress(OSError):
            if _DISCARDING.search((git_dir / "logs/HEAD").read_bytes()):
                return True
    return False


def submodule_directories(common_dir: Path) -> Iterator[Path]:
    """The git directories inside this one, at any depth. A submodule's name may have slashes."""
    pending = [git_dir / "modules" for git_dir in _of_each_worktree(common_dir)]
    while pending:
        for path in _subdirectories(pending.pop()):
            if is_git_directory(str(path)):
                yield path
                yield from submodule_directories(path)
            else:
                pending.append(path)


def _of_each_worktree(common_dir: Path) -> list[Path]:
    return [common_dir, *_subdirectories(common_dir / "worktrees")]


def _subdirectories(directory: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries_of(str(directory)) if entry.is_dir(follow_symlinks=False)]
