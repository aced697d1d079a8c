"""How much of an agent's work a branch has already, where its history does not tell.

A squash, a rebase or a reworded message gives the branch the work, but not the agent's commits. Git would
then merge from where the agent began. If the agent has since taken back something that had landed, its
side would look unchanged there, and the removal would be dropped without a word. So the last of the
agent's commits that the branch has in effect is found here, and merging starts from that.

The agent may have amended that commit since, so that only the reflog of its branch still has it. Such a
draft counts as landed until the branch has also got the change from the draft to what replaced it.

A squash that was reverted no longer counts, so its work lands again. Merged commits stay in the branch's
history when they are reverted, and no merge brings them back. The user is told of that.
"""

from typing import NamedTuple

from agentdeck.api.work import FileChange
from agentdeck.git.command import Git, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.review.changes import changed_paths, changes_by_commit, list_changes
from agentdeck.git.review.progress import has_step, moves_along
from agentdeck.git.snapshots.store import SnapshotStore

_MERGED_LIMIT = 200  # after a rebase, the agent's history holds everyone's commits
_DRAFT_LIMIT = 50  # each takes a few calls of git


class Landed(NamedTuple):
    commits: list[str]  # of the agent's: the target has their work, though it may not have them
    reverts: list[str]  # of the target's, newest first: they undo commits that it shares with the agent


class _Arrival(NamedTuple):
    commit: str  # of the agent's
    by: str  # a commit of the target's that has its work


def already_landed(store: SnapshotStore, target: str, head: str) -> Landed:
    checkout, git = store.checkout, store.checkout.repository_git
    known = [commit] if (commit := last_landed(checkout, target)) else []
    if git.is_ancestor(target, head):
        return Landed(known, [])
    line = _line_to(git, head, target)
    draft = None
    if set(known).isdisjoint(line) and rewritten(git, known, target, head):
        draft = _Arrival(known.pop(), checkout.landed_as)
    draft = _landed_draft(store, target, head, known, draft)
    commits, arrivals = known, []
    if moves := list(moves_along(store, line, target, head, is_merged=False)):
        by, reached = moves[-1]
        undone = line[reached + 1 : max(index for _, index in moves) + 1]
        commits = [commit for commit in known if commit not in undone]
        # An agent that returns to the files of a draft has not landed again for that.
        is_draft = draft and draft.by == by and not changed_paths(git, draft.commit, line[reached])
        if reached and line[reached] not in commits and not is_draft:
            commits.append(line[reached])
            arrivals.append(_Arrival(line[reached], by))
    if len(line) > 1 and (found := _last_with_the_same_files(git, target, head, commits)):
        commits = [*commits, found]
        arrivals.append(_Arrival(found, target))
    if draft and not any(_replaces(store, each, draft, target) for each in arrivals):
        return Landed([*known, draft.commit], [])
    return Landed(commits, _reverts(store, target, head, line[0]))


def _landed_draft(
    store: SnapshotStore, target: str, head: str, known: list[str], draft: _Arrival | None
) -> _Arrival | None:
    """The latest commit that `target` got and the agent has rewritten since. `draft` is one such."""
    git = store.checkout.repository_git
    for tip in _rewritten_tips(store.checkout, target, head):
        line = _line_to(git, tip, target)
        by, reached = [("", 0), *moves_along(store, line, target, head, is_merged=False)][-1]
        if reached and line[reached] in rewritten(git, [line[reached], *known], target, head):
            arrival = _Arrival(line[reached], by)
            if not draft or _replaces(store, arrival, draft, target):
                draft = arrival
    return draft


def _rewritten_tips(checkout: Checkout, target: str, head: str) -> list[str]:
    """Where the agent's branch stood before each amend or rebase, oldest first."""
    git = checkout.repository_git
    tips = git("rev-list", "--walk-reflogs", "--ignore-missing", checkout.ref, "--", ok=(0, 128)).split()
    if not set(tips) - {head}:
        return []
    listing = git("rev-list", "--parents", "--stdin", input=lines([*tips, f"^{head}", f"^{target}"]))
    rows = [row.split() for row in listing.splitlines()]
    ends = {row[0] for row in rows} - {parent for row in rows for parent in row[1:]}
    return [tip for tip in reversed(dict.fromkeys(tips)) if tip in ends][-_DRAFT_LIMIT:]


def _replaces(store: SnapshotStore, new: _Arrival, draft: _Arrival, target: str) -> bool:
    """A commit may match the target only by lacking what that has from the draft."""
    if has_step(store, target, draft.commit, new.commit):
        return True
    is_later = store.checkout.repository_git.is_ancestor(draft.by, new.by)
    return is_later and has_step(store, new.by, draft.commit, new.commit)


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
