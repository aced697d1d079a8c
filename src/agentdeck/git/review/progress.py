"""Follows how far a branch has got along a line of the agent's commits, by what its own commits changed.

A squash takes the branch forward by several of them, and a revert takes it back. Its present files cannot
tell, since later commits may have changed them again. So each commit of the branch is looked at in turn.

Only a merge proves that a commit has made such a step, and merging every pair would take too long. So the
likeliest step is picked first, by weight: the sum of the checksums of a file's lines. Two edits that add
and remove the same lines change it by the same amount, whatever else the file holds.
"""

import zlib
from collections.abc import Iterator, Sequence

from agentdeck.api.work import FileChange
from agentdeck.git.blobs import BlobCache
from agentdeck.git.command import GitError, lines
from agentdeck.git.review.changes import changes_by_commit, merge_trees
from agentdeck.git.snapshots.store import SnapshotStore

Version = tuple[str, str]  # a file's mode and its blob


class _Weight:
    def __init__(self) -> None:
        self._total = self._open_line = 0

    def feed(self, piece: bytes) -> None:
        *whole, rest = piece.split(b"\n")
        for line in whole:
            self._total += zlib.crc32(line + b"\n", self._open_line)
            self._open_line = 0
        self._open_line = zlib.crc32(rest, self._open_line)

    def finish(self) -> int:
        return self._total + self._open_line


_weights = BlobCache(_Weight)


def moves_along(
    store: SnapshotStore, line: Sequence[str], target: str, head: str, *, is_merged: bool
) -> Iterator[tuple[str, int]]:
    """Each commit of `target` beyond `head` that moves it, with the index in `line` that it moves to.

    `line` has the oldest commit first. The branch starts at that one, or at the last if the line `is_merged`.
    It goes back only to where it has stood, so deleting one file of a squash is no revert.
    """
    git = store.checkout.repository_git
    steps = changes_by_commit(git, "\n".join(line[1:]), "--diff-merges=first-parent")
    paths = {change.path for changes in steps.values() for change in changes if "\n" not in change.path}
    if not paths:
        return
    query = lines([target, f"^{head}", "--", *(f":(literal){path}" for path in paths)])
    touching = git("rev-list", "--reverse", "--topo-order", "--no-merges", "--stdin", input=query)
    commits = {
        commit: [change for change in changes if change.path in paths]
        for commit, changes in changes_by_commit(git, touching, "--diff-merges=off").items()
    }
    theirs = [change for changes in commits.values() for change in changes]
    shared = {change.path for change in theirs}
    ours = [change for changes in steps.values() for change in changes if change.path in shared]
    weights = _weights.of(git, {blob for change in (*ours, *theirs) for blob in change.blobs})
    versions = _versions_along(line, ours)

    def is_like(change: FileChange, start: int, end: int) -> bool:
        old, new = versions[change.path][start], versions[change.path][end]
        gain = weights.get(new[1], 0) - weights.get(old[1], 0)
        its_gain = weights.get(change.blob, 0) - weights.get(change.old_blob, 0)
        return old != new and (new == (change.mode, change.blob) or gain == its_gain != 0)

    stood_at = list(range(len(line))) if is_merged else [0]
    for commit, changes in commits.items():
        now = stood_at[-1]
        ends = [*range(now + 1, len(line)), *reversed(stood_at)]  # of equals, the shortest step counts
        likeness = {end: sum(is_like(change, now, end) for change in changes) for end in ends}
        end = max(ends, key=likeness.__getitem__)
        if likeness[end] and has_step(store, commit, line[now], line[end], not is_merged and end > now):
            stood_at = [*(index for index in stood_at if index < end), end]
            yield commit, end


def _versions_along(line: Sequence[str], changes: Sequence[FileChange]) -> dict[str, list[Version]]:
    """Of each file, at each commit of the line."""
    index = {commit: number for number, commit in enumerate(line)}
    versions: dict[str, list[Version]] = {}
    for change in changes:
        along = versions.setdefault(change.path, [(change.old_mode, change.old_blob)] * len(line))
        since = index[change.commit]
        along[since:] = [(change.mode, change.blob)] * (len(line) - since)
    return versions


def has_step(store: SnapshotStore, commit: str, start: str, end: str, is_new_work: bool = False) -> bool:
    """Whether making the change from `start` to `end` would leave `commit` as it is."""
    tree = store.tree_of(commit)
    if is_new_work:  # it may have merged the branch on the way, so both keep their history
        sides = store.temporary_commit(tree, commit, start), end
    else:
        sides = store.temporary_commit(tree, start), store.temporary_commit(f"{end}^{{tree}}", start)
    try:
        return merge_trees(store, *sides) == (tree, [])
    except GitError:  # blobs that a partial clone lacks
        return False
