"""A review's changes as a patch, in a temporary file: it can be far larger than memory should be."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import IO, BinaryIO, cast

from agentdeck.git.blobs import read_blobs
from agentdeck.git.changes import DIFF, SPARING_LARGE
from agentdeck.git.command import explained
from agentdeck.git.review import Review, Reviewer
from agentdeck.git.snapshots import SnapshotStore
from agentdeck.model.text import printable
from agentdeck.model.work import ABSENT, FileChange

_IN_MEMORY = 1 << 18
_TIMEOUT = 300.0


def open_patch(reviewer: Reviewer, review: Review, change: FileChange | None = None) -> IO[bytes]:
    """Of one file, or of all that the target would get. The caller closes it."""
    patch = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(reviewer.checkout.state))  # noqa: SIM115
    wanted = [change] if change else review.changed
    with explained("read the diff"):
        for number in sorted({each.checkout for each in wanted}):
            writer = _Writer(reviewer.stores[number], review.origins[number], review.results[number], patch)
            files = [each for each in wanted if each.checkout == number]
            # Git would say no more of these than that they are binary.
            apart = [each for each in files if each.large or each.turned_binary or each.only_in_history]
            if len(apart) < len(files):
                specs = writer.pathspecs(files) if change else writer.pathspecs(apart, "exclude,")
                writer.compare(SPARING_LARGE, specs)
            for each in apart:
                writer.write_as_text(each)
        patch.seek(0)
    return patch


class _Writer:
    def __init__(self, store: SnapshotStore, old: str, new: str, patch: IO[bytes]) -> None:
        self._store, self._trees, self._patch = store, (old, new), patch
        self._prefix = store.checkout.prefix

    def pathspecs(self, files: Sequence[FileChange], magic: str = "") -> list[str]:
        names = (name for change in files for name in (change.path, change.old_path) if name)
        return [f":({magic}literal){name.removeprefix(self._prefix)}" for name in names]

    def compare(self, settings: Sequence[str], pathspecs: Sequence[str], *options: str) -> None:
        names = (f"--src-prefix=a/{self._prefix}", f"--dst-prefix=b/{self._prefix}")
        self._store(
            *("-c", "core.quotePath=false", *settings, *DIFF, "-p", "-M", *options, *names),
            *(*self._trees, "--", *pathspecs),
            environment={"GIT_LITERAL_PATHSPECS": "0"},
            output=cast(BinaryIO, self._patch),
            timeout=_TIMEOUT,
        )

    def write_as_text(self, change: FileChange) -> None:
        if ABSENT not in (change.old_mode, change.mode):
            self.compare((), self.pathspecs([change]), "--text")
            return
        # A whole file needs no comparing, which spares git many times its size in memory.
        path = printable(change.path)
        if change.mode == ABSENT:
            header = f"deleted file mode {change.old_mode}\n--- a/{path}\n+++ /dev/null\n"
            hunk, sign = f"@@ -1,{change.removed} +0,0 @@\n", b"-"
        else:
            header = f"new file mode {change.mode}\n--- /dev/null\n+++ b/{path}\n"
            hunk, sign = f"@@ -0,0 +1,{change.added} @@\n", b"+"
        self._patch.write(os.fsencode(f"diff --git a/{path} b/{path}\n{header}"))
        if change.added is None:
            self._patch.write(b"Binary files differ\n")
        else:
            self._patch.write(hunk.encode())
            read_blobs(self._store, change.blobs, partial(_Signed, self._patch, sign))


class _Signed:
    """Writes a blob with a sign before each line."""

    def __init__(self, patch: IO[bytes], sign: bytes) -> None:
        self._patch, self._sign, self._at_line_start = patch, sign, True

    def feed(self, piece: bytes) -> None:
        if piece and self._at_line_start:
            self._patch.write(self._sign)
        if piece:
            self._patch.write(piece[:-1].replace(b"\n", b"\n" + self._sign) + piece[-1:])
            self._at_line_start = piece.endswith(b"\n")

    def finish(self) -> None:
        if not self._at_line_start:
            self._patch.write(b"\n\\ No newline at end of file\n")
