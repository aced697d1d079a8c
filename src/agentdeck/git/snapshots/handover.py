"""Gives a new worktree another agent's work: its commits as commits, and the rest as uncommitted files."""

import tempfile

from agentdeck.api.errors import UserError
from agentdeck.api.review import Snapshot
from agentdeck.git.command import LONG_TIMEOUT, Git, explained, revision_range
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.review.changes import list_changes
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.sync.advance import GitBusy, OffBranch, advance_host
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.git.worktree.workspace import Workspace


def hand_over(source: Workspace, target: Workspace) -> list[str]:
    """Returns the paths that no snapshot can hold. After a kill, it can be called again."""
    source.sync()
    target.sync()
    giver, taker = Reviewer(source), Reviewer(target)
    given, present = giver.snapshots(), taker.snapshots()
    numbers = {store.checkout.record.path: number for number, store in giver.stores.items()}
    left_out = []
    with explained("take over its work"):
        for number, store in taker.stores.items():
            if (theirs := numbers.get(store.checkout.record.path)) is None:
                continue
            goal, now = given[theirs], present[number]
            if now.head not in (store.checkout.record.start, goal.head):
                raise UserError(f"{store.checkout.branch} has commits of its own already.")
            if now.tree != store.tree_of(now.head) and now.tree != goal.tree:
                raise UserError(f"The worktree of {store.checkout.branch} has changes of its own already.")
            _copy_objects(giver.stores[theirs], store, goal)
            if changes := list_changes(store, now.tree, goal.tree, counted=False):
                store.put_back(now, changes)
            if now.head != goal.head:
                move_branch(target, store.checkout, now.head, goal.head)
            left_out += [store.checkout.prefix + path for path in goal.left_out]
    target.sync()
    return left_out


def _copy_objects(source: SnapshotStore, target: SnapshotStore, snapshot: Snapshot) -> None:
    """Those of the uncommitted files. The commits are in the user's repository."""
    revisions = revision_range([snapshot.tree], [f"{snapshot.head}^{{tree}}"])
    with tempfile.TemporaryFile(dir=target.git_dir) as pack:
        source(
            "pack-objects",
            "--quiet",
            "--revs",
            "--stdout",
            input=revisions,
            output=pack,
            timeout=LONG_TIMEOUT,
        )
        pack.seek(0)
        target("index-pack", "--stdin", input=pack, timeout=LONG_TIMEOUT)


def move_branch(workspace: Workspace, checkout: Checkout, old: str, new: str) -> None:
    """As if the user had moved it, so that the next sync takes it to the agent."""
    if not workspace.private:
        Git(checkout.admin, checkout.files)("reset", "--quiet", "--mixed", new, "--")
        return
    try:
        with exclusive(workspace.state):
            advance_host(checkout, PrivateGit(checkout), old, new, synced=old)
    except (GitBusy, OffBranch):
        raise UserError(f"Git is at work in the worktree of {checkout.branch}.") from None
