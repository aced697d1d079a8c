"""Work in git that landing an agent's last commit and its files would not take along."""

from agentdeck.api.review import Snapshot
from agentdeck.api.work import GITLINK, name_list
from agentdeck.git.command import Git, fields, revision_range
from agentdeck.git.layout import Checkout
from agentdeck.git.review.changes import list_changes
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.sync.mirror import MirroredRefs
from agentdeck.git.worktree.private import PrivateGit

_NAMED = 3


def side_work(store: SnapshotStore, snapshot: Snapshot) -> list[str]:
    """A phrase for each piece. Call it while the worktree is in its place."""
    checkout = store.checkout
    since_start = list_changes(store, checkout.record.start, snapshot.tree, counted=False)
    found = [f"changes in the repository {change.path}" for change in since_start if change.mode == GITLINK]
    found += snapshot.left_out
    found += _other_commits(checkout, snapshot.head)
    found += unreferenced_work(store, snapshot)
    return [f"{each} (in {checkout.record.path})" for each in found] if checkout.number else found


def unreferenced_work(store: SnapshotStore, snapshot: Snapshot) -> list[str]:
    """The part of it that only an index or a reflog holds. This can be asked in the trash too."""
    checkout, found = store.checkout, []
    if staged := _only_staged(store, snapshot):
        found.append(f"a staged version of {name_list(staged, _NAMED)}")
    # Where there are changes, undone commits are drafts of them.
    is_unchanged = not list_changes(store, checkout.record.start, snapshot.tree, counted=False)
    if is_unchanged and _has_undone_commits(checkout, snapshot.head):
        found.append("commits that were undone")
    return found


def _other_commits(checkout: Checkout, head: str) -> list[str]:
    """Stashes, and commits that `head` lacks. The agent may have left its own branch."""
    git = checkout.repository_git
    own = git.refs(checkout.imports, checkout.namespace + "staged", checkout.ref)
    if checkout.guarded:  # or else its other refs are the user's, and stay
        view = MirroredRefs.read(checkout)
        own |= {ref: tip for ref, tip in PrivateGit(checkout).refs().items() if view.given(ref) != tip}
    known = [head, *git.refs(checkout.base).values()] if checkout.base else [head]
    names = {tip: ref for ref, tip in own.items() if tip not in known}  # the agent's own name for each
    return [
        "a stash" if ref == "refs/stash" else f"commits on {ref.removeprefix('refs/heads/')}"
        for tip, ref in names.items()
        # One that was never imported is unknown here.
        if not git.commit_of(tip) or _has_more(git, [tip], known)
    ]


def _only_staged(store: SnapshotStore, snapshot: Snapshot) -> list[str]:
    """Paths whose version in an index is neither the committed one nor the file."""
    checkout = store.checkout
    in_files = {change.blob for change in list_changes(store, snapshot.head, snapshot.tree, counted=False)}
    paths = []
    for git in _git_directories(checkout):
        options = ("--cached", "--raw", "-z", "--no-renames", "--ita-invisible-in-index", "--diff-filter=d")
        words = fields(git("diff-index", *options, "--ignore-submodules", snapshot.head, "--"))
        for about, path in zip(words[::2], words[1::2], strict=True):
            if about.split()[3] not in in_files:
                paths.append(path)
    return sorted(set(paths))


def _has_undone_commits(checkout: Checkout, head: str) -> bool:
    users = checkout.repository_git.refs("refs/heads", "refs/remotes").values()
    return any(
        _has_more(git, git("rev-list", "--walk-reflogs", "HEAD", "--").split(), [head, *users])
        for git in _git_directories(checkout)
    )


def _git_directories(checkout: Checkout) -> list[Git]:
    users = [checkout.worktree_git] if checkout.admin.is_dir() else []
    return [*users, PrivateGit(checkout)] if checkout.guarded else users


def _has_more(git: Git, tips: list[str], known: list[str]) -> bool:
    return bool(git("rev-list", "-1", "--ignore-missing", "--stdin", input=revision_range(tips, known)))
