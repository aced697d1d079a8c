"""A review's changes as a patch, in a temporary file: it can be far larger than memory should be."""

import os
import tempfile
from collections.abc import Sequence
from typing import IO, BinaryIO, cast

from agentdeck.api.review import Review
from agentdeck.api.text import printable
from agentdeck.api.work import ABSENT, FileChange
from agentdeck.git.command import explained, lines
from agentdeck.git.review.changes import DIFF, SPARING_LARGE
from agentdeck.git.review.large_diff import write_hunks
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.store import SnapshotStore

_IN_MEMORY = 1 << 18
_TIMEOUT = 300.0


def open_patch(reviewer: Reviewer, review: Review, change: FileChange | None = None) -> IO[bytes]:
    """Of one file, or of all that the target would get. The caller closes it."""
    patch, wanted = _temporary_file(reviewer.store), [change] if change else review.changed
    with explained("read the diff"):
        for repo, number in sorted({(each.repo, each.checkout) for each in wanted}):
            store, part = reviewer.parts[repo].stores[number], review.each[repo]
            trees, prefix = (part.origins[number], part.results[number]), part.prefix + store.checkout.prefix
            files = [each for each in wanted if (each.repo, each.checkout) == (repo, number)]
            # Git would say only that these are binary, or would not find them in the trees.
            apart = [each for each in files if each.large or each.turned_binary or each.only_in_history]
            if len(apart) < len(files):
                _write_by_git(store, trees, prefix, files if change else apart, patch, exclude=not change)
            for each in apart:
                _write_ourselves(store, each, patch)
        patch.seek(0)
    return patch


def _temporary_file(store: SnapshotStore) -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(store.checkout.state))  # /tmp may be memory too


def _write_by_git(
    store: SnapshotStore,
    trees: Sequence[str],
    prefix: str,
    files: Sequence[FileChange],
    patch: IO[bytes],
    exclude: bool,
) -> None:
    """For these files, or with `exclude` for all others."""
    magic = ":(exclude,literal)" if exclude else ":(literal)"
    names = (name for change in files for name in (change.path, change.old_path) if name)
    store(
        *("-c", "core.quotePath=false", *SPARING_LARGE, *DIFF, "-p", "-M"),
        *(f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}", *trees, "--"),
        *(magic + name.removeprefix(prefix) for name in names),
        environment={"GIT_LITERAL_PATHSPECS": "0"},
        output=cast(BinaryIO, patch),
        timeout=_TIMEOUT,
    )


def _write_ourselves(store: SnapshotStore, change: FileChange, patch: IO[bytes]) -> None:
    old_name, new_name = f"a/{printable(change.old_path or change.path)}", f"b/{printable(change.path)}"
    header = [f"diff --git {old_name} {new_name}"]
    if change.old_mode == ABSENT:
        header += [f"new file mode {change.mode}", "--- /dev/null", f"+++ {new_name}"]
    elif change.mode == ABSENT:
        header += [f"deleted file mode {change.old_mode}", f"--- {old_name}", "+++ /dev/null"]
    else:
        if change.mode != change.old_mode:
            header += [f"old mode {change.old_mode}", f"new mode {change.mode}"]
        header += [f"--- {old_name}", f"+++ {new_name}"]
    patch.write(os.fsencode(lines(header)))
    if change.only_in_history and change.added is None:
        patch.write(b"Binary files differ\n")
        return
    with _temporary_file(store) as old, _temporary_file(store) as new:
        for blob, file in ((change.old_blob, old), (change.blob, new)):
            if blob in change.blobs:
                store("cat-file", "blob", blob, output=cast(BinaryIO, file), timeout=_TIMEOUT)
        write_hunks(old, new, patch)
