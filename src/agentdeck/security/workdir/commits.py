"""Lets a command commit in the user's repository, as an srt policy does, but not reconfigure it."""

import os
import re
from pathlib import Path

from agentdeck.api.mounts import Bind
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.workdir.guard import Baseline

# What git writes as it commits, merges and fetches. All else in a git directory stays read-only.
_DATA = re.compile(
    r"objects|refs|reftable|packed-refs|logs|index|sharedindex\..*|shallow|lfs|rr-cache|[A-Z_]+|gc\.(log|pid)"
    r"|rebase-(merge|apply)|sequencer|.*\.lock"
)
# Git would take settings or hooks from these, for this repository or for one that it keeps.
_OBEYED = ("commondir", "config", "config.worktree", "hooks", "modules", "worktrees", "remotes", "branches")


def open_for_commits(git_dir: Path, baseline: Baseline, read_only: list[str]) -> list[Bind]:
    """Notes in `baseline` what the binds cannot hold."""
    held = [path for path in read_only if git_dir in Path(path).parents and os.path.realpath(path) == path]
    for entry in entries_of(str(git_dir)):
        if entry.is_symlink():
            baseline.unheld[entry.path] = os.readlink(entry.path)
        elif not _DATA.fullmatch(entry.name):
            held.append(entry.path)
    for name in _OBEYED:
        if not os.path.lexists(git_dir / name):
            baseline.unheld[str(git_dir / name)] = None
    baseline.git_indexes.append(str(git_dir / "index"))
    places = [Path(path) for path in sorted(held) if os.path.exists(path)]
    return [Bind(git_dir, git_dir, writable=True), *(Bind(place, place) for place in places)]
