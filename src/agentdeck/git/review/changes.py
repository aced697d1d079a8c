"""The files that differ between two trees, with their counts and their risks."""

import io
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agentdeck.api.work import ABSENT, LARGE_FILE, FileChange
from agentdeck.git.blobs import BlobCache, read_blobs, sizes_of
from agentdeck.git.command import Git, GitError, fields
from agentdeck.git.review.risk import CONTENT_LIMIT, SCRIPT_ENDINGS, blobs_to_read, risk_of

DIFF = ("diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
# Git needs many times a text's size to compare it. With this, it takes a large one for binary, unread.
SPARING_LARGE = ("-c", f"core.bigFileThreshold={LARGE_FILE}")
_BINARY_PROBE = 8000  # git calls a file binary if a NUL is among this many first bytes


def changed_paths(git: Git, old: str, new: str) -> list[str]:
    return fields(git(*DIFF, "-z", "--name-only", "--no-renames", old, new, "--")) if old != new else []


def list_changes(git: Git, old: str, new: str, *, counted: bool = True) -> list[FileChange]:
    """Without `counted` there are no renames and no counts, and no blob is read."""
    options = ("-M", "--numstat") if counted else ("--no-renames",)
    words = iter(fields(git(*SPARING_LARGE, *DIFF, "-z", "--raw", *options, old, new, "--")))
    changes: dict[str, FileChange] = {}
    for word in words:
        if word.startswith(":"):
            old_mode, mode, old_blob, blob, letter = word[1:].split(" ")
            old_path = next(words) if letter.startswith("R") else None
            path = next(words)
            changes[path] = FileChange(
                path=path, old_path=old_path, old_mode=old_mode, mode=mode, old_blob=old_blob, blob=blob
            )
            continue
        added, removed, path = word.split("\t", 2)
        if not path:  # a rename: its two names follow
            _, path = next(words), next(words)
        if added != "-":
            changes[path] = replace(changes[path], added=int(added), removed=int(removed))
    return measured(git, list(changes.values())) if counted else list(changes.values())


def changes_by_commit(git: Git, commits: str, merges: str) -> dict[str, list[FileChange]]:
    """The files that each commit changed. `commits` has one on each line, and `merges` is git's option."""
    options = ("--stdin", "--root", merges, "--raw", "--no-renames", "-z")
    words = iter(fields(git(*DIFF, *options, input=f"{commits}\n") if commits else ""))
    commit, found = "", defaultdict(list)
    for word in words:
        if not word.startswith(":"):
            commit = word
            continue
        facts = word.lstrip(":").split(" ")[:-1]
        modes, blobs = facts[: len(facts) // 2], facts[len(facts) // 2 :]
        found[commit].append(
            FileChange(
                path=next(words),
                old_mode=modes[0],
                mode=modes[-1],
                old_blob=blobs[0],
                blob=blobs[-1],
                commit=commit,
            )
        )
    return found


class _Shape(NamedTuple):
    size: int = 0
    lines: int = 0
    is_binary: bool = False


class _Measure:
    def __init__(self) -> None:
        self._size = self._newlines = 0
        self._start, self._last = b"", b"\n"

    def feed(self, piece: bytes) -> None:
        self._size += len(piece)
        self._newlines += piece.count(b"\n")
        self._start += piece[: _BINARY_PROBE - len(self._start)]
        self._last = piece[-1:] or self._last

    def finish(self) -> _Shape:
        return _Shape(self._size, self._newlines + (self._last != b"\n"), b"\0" in self._start)


_shapes = BlobCache(_Measure)


def measured(git: Git, changes: Sequence[FileChange]) -> list[FileChange]:
    """Fills in what git has not counted: which of them are large texts, and which have turned binary."""
    shapes = _shapes.of(git, {blob for change in changes if change.added is None for blob in change.blobs})

    def measure(change: FileChange) -> FileChange:
        old, new = shapes.get(change.old_blob, _Shape()), shapes.get(change.blob, _Shape())
        change = replace(change, large=max(old.size, new.size) > LARGE_FILE)
        if new.is_binary:
            # A new script counts too: a NUL byte hides it from the diff, and it still runs.
            is_meant_as_text = change.old_blob in shapes or change.path.endswith(SCRIPT_ENDINGS)
            turned_binary = is_meant_as_text and not old.is_binary
            return replace(change, turned_binary=turned_binary, large=change.large and turned_binary)
        if old.is_binary:
            return replace(change, large=False)
        if change.blob == change.old_blob and change.large:
            return replace(change, added=0, removed=0, large=False)
        if ABSENT in (change.old_mode, change.mode) and (change.large or change.only_in_history):
            return replace(change, added=new.lines, removed=old.lines)
        return change

    return [measure(change) if change.added is None else change for change in changes]


def with_risks(git: Git, changes: Sequence[FileChange], executed: Collection[str]) -> list[FileChange]:
    sizes = sizes_of(git, {blob for change in changes for blob in blobs_to_read(change) if blob})
    texts = read_blobs(git, (blob for blob, size in sizes.items() if size <= CONTENT_LIMIT), _Text)
    return [replace(change, risk=risk_of(change, texts, executed)) for change in changes]


class _Text(bytearray):
    feed = bytearray.extend

    def finish(self) -> str:
        return self.decode(errors="replace")


def merge_trees(git: Git, ours: str, theirs: str, *, may_fetch: bool = False) -> tuple[str, list[str]]:
    """The merged tree, and the files in conflict."""
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    variables = {"GIT_NO_LAZY_FETCH": "0"} if may_fetch else {}
    output = io.BytesIO()
    try:
        git("merge-tree", *options, ours, theirs, environment=variables, output=output, timeout=300)
    except GitError as error:
        if error.status != 1 or not output.tell():
            raise
        tree, *conflicts = fields(os.fsdecode(output.getvalue()))
        return tree, conflicts or ["(a renamed directory)"]  # the one conflict that has no file
    return fields(output.getvalue().decode())[0], []


def differing_paths(git: Git, one: tuple[str, str], other: tuple[str, str]) -> list[str]:
    """Where two changes, each from one tree to another, do not add and remove the very same lines."""
    if one == other:
        return []
    first, second = (
        {change.path: change for change in list_changes(git, *pair, counted=False)} for pair in (one, other)
    )
    return [
        path
        for path in sorted(first.keys() | second.keys())
        if path not in first or path not in second or not _is_same_edit(git, first[path], second[path])
    ]


def _is_same_edit(git: Git, one: FileChange, other: FileChange) -> bool:
    def edited_lines(change: FileChange) -> list[str]:
        options = ("--no-ext-diff", "--no-textconv", "--text", "--unified=0")
        hunks = git("diff", *options, change.old_blob, change.blob).partition("\n@@")[2]
        return [line for line in hunks.split("\n") if line.startswith(("+", "-"))]

    if one == other:
        return True
    same_modes = (one.old_mode, one.mode) == (other.old_mode, other.mode)
    return same_modes and len(one.blobs) == 2 and edited_lines(one) == edited_lines(other)
