"""How much of an agent's work a branch has already, where its history does not tell.

A squash, a rebase or a reworded message gives the branch the work, but not the agent's commits. Git would
then merge from where the agent began. If the agent has since taken back something that had landed, its
side would look unchanged there, and the removal would be dropped without a word. So the last of the
agent's commits that the branch has in effect is found here, and merging starts from that.
"""

from agentdeck.api.work import FileChange
from agentdeck.git.command import Git
from agentdeck.git.layout import Checkout
from agentdeck.git.review.changes import changed_paths, changes_by_commit, list_changes


def already_landed(checkout: Checkout, target: str, head: str) -> list[str]:
    """Commits of the agent's whose work `target` has, though it may not have them."""
    recorded = [commit] if (commit := last_landed(checkout, target)) else []
    found = _last_with_the_same_files(checkout.repository_git, target, head, recorded)
    return [*recorded, found] if found else recorded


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
    if git.is_ancestor(target, head):
        return None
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
