"""Moves one of the user's checkouts to a commit, and back if git is stopped halfway through its files."""

import io
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.api.work import ABSENT, FileChange, name_list
from agentdeck.git.command import LONG_TIMEOUT, Git, fields, lines, repeated
from agentdeck.git.hooks.filters import filters_in
from agentdeck.git.settings import as_options, read_settings
from agentdeck.git.sync.advance import changed_entries
from agentdeck.git.worktree.obstacles import obstacles

_LOCKS = ("index.lock", "ORIG_HEAD.lock", "AUTO_MERGE.lock", "packed-refs.lock")
_INDEX_WAIT = 2.0


def fast_forward(place: Git, target: str, commit: str, reason: str) -> None:
    settings = (
        f"branch.{target.removeprefix('refs/heads/')}.mergeOptions=",  # they could make it a squash
        "maintenance.auto=false",
        "lfs.skipDownloadErrors=true",  # or a pointer to a file that nobody has stops it halfway
    )
    required = [entry for each in filters_in(read_settings(place)) for entry in each.required()]
    deadline = time.monotonic() + _INDEX_WAIT
    # An editor refreshes the index just after each landing, and git does not wait for that lock.
    while place.path_of("index.lock").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    with place.claiming(*_LOCKS, instructions=[f"update {target}"]):
        place(
            *repeated("-c", settings),
            *as_options(required),
            *("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore"),
            *("--no-verify-signatures", commit),
            environment={"GIT_NO_LAZY_FETCH": "0", "GIT_REFLOG_ACTION": reason},
            timeout=LONG_TIMEOUT,
        )


def take_back(place: Git, old: str, new: str, now: str, scratch: Path) -> None:
    """Undoes a `fast_forward` from `old` to `new` that never reached the branch, which is at `now`.

    A file that was edited or committed since stays as it is.
    """
    top = place.work_tree
    assert top
    committed, before = changed_entries(place, old, now), changed_entries(place, new, old)
    goal = {path: entry for path, entry in changed_entries(place, old, new).items() if path not in committed}
    for path, entry in _entries_on_disk(place, top, goal, scratch).items():
        if entry != before[path] and (entry == goal[path] or _is_cut_short(place, top, path, goal[path])):
            (top / path).unlink()
            with suppress(OSError):
                for parent in PurePath(path).parents[:-1]:
                    (top / parent).rmdir()
    index = _staged(place, {})
    staged = [
        path
        for path, entry in goal.items()
        if index.get(path, ABSENT) == (entry if _exists(entry) else ABSENT)
    ]
    with place.claiming("index.lock"):
        if staged:
            reset = ("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", old)
            place("--literal-pathspecs", *reset, input=lines(staged, "\0"), timeout=LONG_TIMEOUT)
        deleted = fields(place("ls-files", "--deleted", "-z", timeout=LONG_TIMEOUT))
        if gone := lines((path for path in deleted if path in goal), "\0"):
            place("checkout-index", "--index", "-z", "--stdin", input=gone, timeout=LONG_TIMEOUT, ok=(0, 1))


def _exists(entry: str) -> bool:
    return not entry.startswith(ABSENT)


def _staged(place: Git, index: Mapping[str, str]) -> dict[str, str]:
    listing = place("ls-files", "--stage", "-z", environment=index, timeout=LONG_TIMEOUT)
    return {
        path: about.rpartition(" ")[0] for about, _, path in (row.partition("\t") for row in fields(listing))
    }


def _entries_on_disk(place: Git, top: Path, paths: Collection[str], scratch: Path) -> dict[str, str]:
    """The `MODE OBJECT` that each of them would be stored as."""
    files = [
        path
        for path in paths
        if (os.path.islink(top / path) or os.path.isfile(top / path))
        and os.path.realpath((top / path).parent) == str((top / path).parent)
    ]
    for leftover in (scratch, Path(f"{scratch}.lock")):
        leftover.unlink(missing_ok=True)
    index = {"GIT_INDEX_FILE": str(scratch)}
    add = ("update-index", "--add", "--info-only", "-z", "--stdin")
    place(*add, input=lines(files, "\0"), environment=index, timeout=LONG_TIMEOUT)
    entries = _staged(place, index)
    scratch.unlink(missing_ok=True)
    return entries


def _is_cut_short(place: Git, top: Path, path: str, entry: str) -> bool:
    """Whether it holds only the beginning of what git was writing there."""
    if not entry.startswith("100") or os.path.islink(top / path):
        return False
    whole = io.BytesIO()
    place("cat-file", "--filters", f"--path={path}", entry.split()[1], output=whole, timeout=LONG_TIMEOUT)
    return whole.getvalue().startswith((top / path).read_bytes())


def require_no_overlap(place: Git, incoming: Sequence[FileChange]) -> None:
    assert place.work_tree
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
    dirty = {
        entry[3:] for entry in fields(place("--no-optional-locks", "status", *options, timeout=LONG_TIMEOUT))
    }
    overlap = {change.path for change in incoming} & dirty
    leaving = {change.path for change in incoming if change.mode == ABSENT}
    overlap.update(obstacles(place.work_tree, incoming, leaving))
    if overlap:
        raise UserError(
            f"Nothing was changed: it would overwrite your own {name_list(sorted(overlap))} in "
            f"{printable(str(place.work_tree))}. Commit, stash or move that first."
        )
