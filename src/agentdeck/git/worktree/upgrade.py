"""Migrates a checkout whose agent read the repository's objects directly, held there by refs called pins."""

from agentdeck.git.command import GitError
from agentdeck.git.layout import Checkout
from agentdeck.git.objects.lent import copy_objects, lend_commit, lend_refs, lent_tips
from agentdeck.git.objects.packs import HEADS, objects_beyond
from agentdeck.git.sync.mirror import shown_refs
from agentdeck.git.worktree.private import PrivateGit, write_alternates


def move_to_lent_objects(checkout: Checkout) -> None:
    """The agent must be dead. It can be repeated after a crash."""
    git, inside, pins = checkout.repository_git, PrivateGit(checkout), checkout.namespace + "pins/"
    lend_refs(checkout, shown_refs(checkout))
    if tip := git.commit_of(checkout.ref):
        lend_commit(checkout, tip)
    try:
        starts = [*HEADS, *inside.refs().values()]
        used = objects_beyond(inside, starts, lent_tips(checkout), "--reflog", "--indexed-objects")
    except GitError:  # the agent has broken its git directory, and may yet mend it
        used = objects_beyond(git, git.refs(pins).values(), lent_tips(checkout))
    copy_objects(checkout, used, checkout.lent)
    if git.commit_of(checkout.record.start):
        git.update_refs([f"update {checkout.start_ref} {checkout.record.start}"])
    write_alternates(checkout)
    checkout.reads_repository.unlink()
    git.update_refs(f"delete {ref}" for ref in git.refs(pins))
