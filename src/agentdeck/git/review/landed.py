"""How much of an agent's work a branch has already, where its history does not tell.

A squash, a rebase or a reworded message gives the branch the work, but not the agent's commits. Git would
then merge from where the agent began. If the agent has since taken back something that had landed, its
side would look unchanged there, and the removal would be dropped without a word. So the last of the
agent's commits that the branch has in effect is found here, and merging starts from that.

A squash that was reverted no longer counts, so its work lands again. Merged commits stay in the branch's
history when they are reverted, and no merge brings them back. The user is told of that.
"""

from typing import NamedTuple

from agentdeck.api.work import FileChange
from agentdeck.git.command import Git
from agentdeck.git.layout import Checkout
from agentdeck.git.review.changes import changed_paths, changes_by_commit, list_changes
from agentdeck.git.review.progress import moves_along
from agentdeck.git.snapshots.store import SnapshotStore

_MERGED_LIMIT = 200  # after a rebase, the agent's history holds everyone's commits


class Landed(NamedTuple):
    commits: list[str]  # of the agent's: the target has their work, though it may not have them
    reverts: list[str]  # of the target's, newest first: they undo commits that it shares with the agent


def already_landed(store: SnapshotStore, target: str, head: str) -> Landed:
    checkout, git = store.checkout, store.checkout.repository_git
    known = [commit] if (commit := last_landed(checkout, target)) else []
    if git.is_ancestor(target, head):
        return Landed(known, [])
    line = _line_to(git, head, target)
    if set(known).isdisjoint(line) and rewritten(git, known, target, head):
        return Landed(known, [])  # the new commits may match the target only by lacking what it has
    if reached := [index for _, index in moves_along(store, line, target, head, is_merged=False)]:
        undone = line[reached[-1] + 1 : max(reached) + 1]
        known = [commit for commit in known if commit not in undone]
        if reached[-1] and line[reached[-1]] not in known:
            known.append(line[reached[-1]])
    if len(line) > 1 and (found := _last_with_the_same_files(git, target, head, known)):
        known.append(found)
    return Landed(known, _reverts(store, target, head, line[0]))


def _line_to(git: Git, tip: str, known: str, *options: str) -> list[str]:
    """The first parents that lead to `tip`, from the last one that `known` has."""
    listing = git("rev-list", "--first-parent", "--parents", "--reverse", *options, tip, f"^{known}", "--")
    rows = [row.split() for row in listing.splitlines()]
    return [*rows[0][1:2], *(row[0] for row in rows)] if rows else [tip]


def _reverts(store: SnapshotStore, target: str, head: str, merged: str) -> list[str]:
    """Those of `merged` and the commits before it, unless they were reverted in turn."""
    git, start = store.checkout.repository_git, store.checkout.record.start
    if merged == start:
        return []
    line = _line_to(git, merged, start, f"--max-count={_MERGED_LIMIT}")
    reverts: dict[str, int] = {}
    before = len(line) - 1
    for commit, index in moves_along(store, line, target, head, is_merged=True):
        if index < before:
            reverts[commit] = before
        reverts = {revert: undone for revert, undone in reverts.items() if undone > index}
        before = index
    return list(reversed(reverts))


def rewritten(git: Git, landed: list[str], target: str, head: str) -> list[str]:
    """Those of the `landed` commits that the agent has amended or rebased since, which keeps their dates."""
    if not landed:
        return []

    def dates(*revisions: str) -> dict[str, str]:
        listing = git("rev-list", "--no-commit-header", "--format=%H %at", *revisions, "--")
        return dict(row.split() for row in listing.splitlines())

    gone = dates(*landed, f"^{head}")
    new = set(dates(head, "--not", target, *landed).values()) if gone else set()
    return [commit for commit in landed if gone.get(commit) in new]


def last_landed(checkout: Checkout, target: str) -> str | None:
    """What agentdeck landed last, if `target` still has that landing, or copies of its commits."""
    git = checkout.repository_git
    refs = git.refs(checkout.landed_tip, checkout.landed_as)
    if len(refs) < 2:
        return None
    landing = refs[checkout.landed_as]
    lacking = ("--cherry-pick", "--right-only", "--no-merges", "--max-count=1", f"{target}...{landing}", "--")
    is_there = git.is_ancestor(landing, target) or not git("rev-list", *lacking)
    return refs[checkout.landed_tip] if is_there else None


def _last_with_the_same_files(git: Git, target: str, head: str, known: list[str]) -> str | None:
    """The newest commit at which every file that the agent had touched so far was as it is in `target`."""
    commits = git("rev-list", "--first-parent", "--reverse", head, "--not", target, *known, "--")
    steps = changes_by_commit(git, commits, "--diff-merges=first-parent")
    if not steps:
        return None
    in_target = {change.path: _version(change) for changes in steps.values() for change in changes}
    in_target |= {change.path: _version(change) for change in list_changes(git, head, target, counted=False)}
    differing: set[str] = set()
    found = None
    for commit, changes in steps.items():
        differing -= {change.path for change in changes}
        differing |= {change.path for change in changes if _version(change) != in_target[change.path]}
        if not differing:
            found = commit
    fork = found and git("merge-base", target, found, ok=(0, 1))
    # Work that the agent has undone itself agrees with any branch, yet has landed on none.
    return found if found and fork and changed_paths(git, fork, found) else None


def _version(change: FileChange) -> tuple[str, str]:
    return change.mode, change.blob
