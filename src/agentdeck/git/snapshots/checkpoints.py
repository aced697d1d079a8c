"""Snapshots that are kept.

Each repository of a task has its own list. The user sees the first one's, whose entries name the others'.
"""

import time
from collections.abc import Sequence
from itertools import pairwise

from agentdeck.api.errors import UserError
from agentdeck.api.review import Checkpoint, Review, Snapshots
from agentdeck.api.work import storable
from agentdeck.git.command import explained
from agentdeck.git.locks import exclusive
from agentdeck.git.review.joint import joined
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.system.documents import read_with_spare, write_with_spare

_FILE = "checkpoints.json"
_FORMAT = 1
ROLLED_BACK = "rolled back to "  # starts the label of the state that a roll-back left


def list_checkpoints(workspace: Workspace) -> list[Checkpoint]:
    advice = "Delete it to begin the checkpoints anew. The worktree and the commits stay as they are."
    try:
        return read_with_spare(workspace.state / _FILE, list[Checkpoint], version=_FORMAT, advice=advice)
    except FileNotFoundError:
        checkouts = workspace.checkouts
        starts = tuple(checkout.record.start for checkout in checkouts)
        trees = tuple(
            checkout.repository_git.tree_of(start) if checkout.has_repository() else ""
            for checkout, start in zip(checkouts, starts, strict=True)
        )
        return [Checkpoint(0, checkouts[0].empty.stat().st_mtime, "start", starts, trees)]


def write_checkpoints(workspace: Workspace, checkpoints: Sequence[Checkpoint]) -> None:
    write_with_spare(workspace.state / _FILE, checkpoints, version=_FORMAT)


def find_checkpoint(workspace: Workspace, number: int) -> Checkpoint:
    known = list_checkpoints(workspace)
    if not 0 <= number < len(known):
        raise UserError(f"There is no checkpoint {number}. They go from 0 to {len(known) - 1}.")
    return known[number]


def rolled_back_from(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """The states that roll-backs have replaced."""
    return [before for before, after in pairwise(checkpoints) if after.label.startswith(ROLLED_BACK)]


def save_checkpoint(reviewer: Reviewer, snapshots: Snapshots, label: str, *others: Snapshots) -> Checkpoint:
    """Returns the last one instead, if the files are still as they were then.

    `others` are the snapshots of the task's other repositories.
    """
    saved = zip(reviewer.parts[1:], others, strict=True)
    numbers = tuple(save_checkpoint(each, state, label).number for each, state in saved)
    workspace, trees = reviewer.workspace, tuple(snapshot.tree for snapshot in snapshots)
    with explained("save a checkpoint"), exclusive(reviewer.store.data):
        known = list_checkpoints(workspace)
        if known[-1].trees == trees and _numbers(reviewer, known[-1])[1:] == numbers:
            return known[-1]
        for number, store in reviewer.stores.items():
            store.keep(trees[number], filter(None, [known[-1].trees[number]]))
        heads = tuple(snapshot.head for snapshot in snapshots)
        left_out = tuple(
            storable(checkout.prefix + path)
            for checkout, snapshot in zip(workspace.checkouts, snapshots, strict=True)
            for path in snapshot.left_out
        )
        known.append(Checkpoint(len(known), time.time(), label, heads, trees, left_out, numbers))
        write_checkpoints(workspace, known)
    return known[-1]


def checkpoint_parts(reviewer: Reviewer, number: int) -> list[Checkpoint]:
    """That one, and what each of the task's other repositories had then."""
    numbers = _numbers(reviewer, find_checkpoint(reviewer.workspace, number))
    return [find_checkpoint(each.workspace, own) for each, own in zip(reviewer.parts, numbers, strict=False)]


def _numbers(reviewer: Reviewer, checkpoint: Checkpoint) -> tuple[int, ...]:
    """A repository that was added later was then as at its start."""
    known = checkpoint.number, *checkpoint.others
    return known + (0,) * (len(reviewer.parts) - len(known))


def review_checkpoint(reviewer: Reviewer, number: int) -> Review:
    """What changed between the one before and this one."""
    after, before = checkpoint_parts(reviewer, number), checkpoint_parts(reviewer, max(number - 1, 0))
    sides = zip(reviewer.parts, before, after, strict=True)
    return joined(reviewer, [each.between(old.snapshots, new.snapshots) for each, old, new in sides])
