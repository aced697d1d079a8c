"""A stand-in in the trash: the copy of an agent's work that outlasts whatever its machine does."""

import time
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.review import Snapshot
from agentdeck.api.work import name_list
from agentdeck.git.command import OWN_IDENTITY, explained
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.sync.arrivals import last_arrival
from agentdeck.git.sync.importer import transfer
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.agent_dir import announce_change
from agentdeck.store.stand_ins import StandIn
from agentdeck.system.trees import remove_tree

_NAMED = 3


def _files_of(stand_in: StandIn) -> Path:
    return Path(stand_in.record.worktree).parent


def saved_ref(checkout: Checkout) -> str:
    """A commit with all of the work, so that git alone can get it back."""
    return checkout.namespace + "saved/work"


def remove(stand_in: StandIn) -> None:
    """Frees its branch. One to which no work has ever come is deleted."""
    with exclusive(stand_in.directory.path):
        ties = stand_in.ties()
        if ties.imported and not ties.removed:
            workspace = Workspace.open(stand_in.directory.git)
            if workspace.checkouts[0].has_repository() and not workspace.trashed:
                reviewer = Reviewer(workspace)
                snapshots = reviewer.snapshots()
                for number, store in reviewer.stores.items():
                    _pin(store, snapshots[number])
            workspace.move_to_trash(_files_of(stand_in) / ".trashed")
            ties.removed = time.time()
            stand_in.write_ties(ties)
    if not ties.imported:
        discard(stand_in)
    announce_change()


def _pin(store: SnapshotStore, snapshot: Snapshot) -> None:
    checkout, git = store.checkout, store.checkout.repository_git
    with explained("save the work"):
        commit, work = snapshot.head, last_arrival(checkout)
        if snapshot.tree != git.tree_of(snapshot.head):
            transfer(checkout, store, snapshot.tree, [f"{snapshot.head}^{{tree}}"])
            message = f"Uncommitted work of {checkout.name}"
            options = ("--no-gpg-sign", "-p", snapshot.head, "-m", message)
            commit = git("commit-tree", *options, snapshot.tree, environment=OWN_IDENTITY)
        others = (
            {ref: tip for ref, tip in work.refs.items() if ref not in ("HEAD", checkout.ref)} if work else {}
        )
        pins = {checkout.namespace + ref.replace("refs/", "saved/", 1): tip for ref, tip in others.items()}
        git.update_refs(f"delete {ref}" for ref in git.refs(checkout.namespace + "saved/"))
        git.update_refs(f"update {ref} {tip}" for ref, tip in {**pins, saved_ref(checkout): commit}.items())


def restore(stand_in: StandIn) -> None:
    """Changes nothing if its branch is taken."""
    with exclusive(stand_in.directory.path):
        ties = stand_in.ties()
        if ties.removed:
            Workspace.open(stand_in.directory.git).restore_from_trash(_files_of(stand_in) / ".trashed")
            ties.removed = None
            stand_in.write_ties(ties)
    announce_change()


def assess(stand_in: StandIn) -> tuple[bool, list[str]]:
    """Whether the work that was saved here has landed, and what would be lost with it."""
    try:
        reviewer = Reviewer(Workspace.open(stand_in.directory.git))
        review = reviewer.review()
        landed = review.landed and bool(review.base_tip)
        losses = [
            f"{what} (in {store.checkout.record.path})" if number else what
            for number, store in reviewer.stores.items()
            for what in _lone_commits(store.checkout, review.snapshots[number].head, landed and not number)
        ]
    except (UserError, OSError) as error:
        return False, [f"its work (not inspected: {str(error).rstrip('.')})"]
    if not landed and (paths := [change.path for change in review.changed] or list(review.uncommitted)):
        own = (each for each in losses if each.startswith("its branch"))
        losses = [f"unlanded changes to {name_list(paths, _NAMED)}", *own]
    return landed, losses


def _lone_commits(checkout: Checkout, head: str, has_landed: bool) -> list[str]:
    """A phrase for each line of the agent's commits that no ref of the user's keeps."""
    git = checkout.repository_git
    tips = {
        f"its branch {ref.partition('/saved/heads/')[2]}": tip
        for ref, tip in git.refs(checkout.namespace + "saved/heads/").items()
    }
    own = [head] if has_landed else [checkout.record.start] if checkout.number else []
    tips["commits that no branch has"] = head
    kept = ("--not", "--branches", "--remotes", "--tags", *own, "--")
    return [what for what, tip in tips.items() if git("rev-list", "-1", tip, *kept)]


def delete(stand_in: StandIn) -> None:
    with explained(f"delete all of {stand_in.record.name}"):
        Workspace.open(stand_in.directory.git).forget()
        remove_tree(_files_of(stand_in))
        stand_in.directory.delete()


def discard(stand_in: StandIn) -> None:
    """Undoes its making."""
    with suppress(FileNotFoundError):
        Workspace.open(stand_in.directory.git).discard()
    remove_tree(_files_of(stand_in))
    stand_in.directory.delete()
