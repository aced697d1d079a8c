"""Snapshots that are kept, and the way back to one."""

import time

from msgspec import Struct

from agentdeck.git import changes
from agentdeck.git.command import explained
from agentdeck.git.obstacles import obstacles
from agentdeck.git.records import read_record, write_record
from agentdeck.git.review import Review, Reviewer, Snapshots
from agentdeck.git.snapshots import Snapshot, SnapshotStore
from agentdeck.git.turns import exclusive
from agentdeck.git.workspace import Workspace
from agentdeck.model.errors import UserError
from agentdeck.model.work import GITLINK, name_list

_FORMAT = 1


class Checkpoint(Struct, frozen=True):
    number: int  # 0 is the start
    time: float
    label: str
    heads: tuple[str, ...]  # one for each checkout
    trees: tuple[str, ...]

    @property
    def snapshots(self) -> Snapshots:
        return tuple(map(Snapshot, self.heads, self.trees))


def list_checkpoints(workspace: Workspace) -> list[Checkpoint]:
    way_out = "Delete it to begin the checkpoints anew. The worktree and the commits stay as they are."
    try:
        return read_record(
            workspace.state / "checkpoints.json", list[Checkpoint], version=_FORMAT, way_out=way_out
        )
    except FileNotFoundError:
        checkouts = workspace.checkouts
        starts = tuple(checkout.record.start for checkout in checkouts)
        trees = tuple(
            checkout.repository_git("rev-parse", f"{start}^{{tree}}") if checkout.has_repository() else ""
            for checkout, start in zip(checkouts, starts, strict=True)
        )
        return [Checkpoint(0, checkouts[0].empty.stat().st_mtime, "start", starts, trees)]


def find_checkpoint(workspace: Workspace, number: int) -> Checkpoint:
    known = list_checkpoints(workspace)
    if not 0 <= number < len(known):
        raise UserError(f"There is no checkpoint {number}. They go from 0 to {len(known) - 1}.")
    return known[number]


def save_checkpoint(reviewer: Reviewer, snapshots: Snapshots, label: str) -> Checkpoint:
    """Returns the last one instead, if the files are still as they were then."""
    workspace, trees = reviewer.workspace, tuple(snapshot.tree for snapshot in snapshots)
    with explained("save a checkpoint"), exclusive(reviewer.store.data):
        known = list_checkpoints(workspace)
        if known[-1].trees == trees:
            return known[-1]
        for number, store in reviewer.stores.items():
            store.keep(trees[number], filter(None, [known[-1].trees[number]]))
        heads = tuple(snapshot.head for snapshot in snapshots)
        known.append(Checkpoint(len(known), time.time(), label, heads, trees))
        write_record(workspace.state / "checkpoints.json", known, version=_FORMAT)
    return known[-1]


def review_checkpoint(reviewer: Reviewer, number: int) -> Review:
    """What changed between the one before and this one."""
    new = find_checkpoint(reviewer.workspace, number)
    return reviewer.between(find_checkpoint(reviewer.workspace, max(number - 1, 0)).snapshots, new.snapshots)


def roll_back(reviewer: Reviewer, number: int) -> Checkpoint:
    """Changes files only, and no commit. Returns the checkpoint that undoes it."""
    goal = find_checkpoint(reviewer.workspace, number)
    if not reviewer.workspace.worktree.is_dir():
        raise UserError("The worktree was moved or deleted. Remove the agent and restore it for a fresh one.")
    stores = {index: store for index, store in reviewer.stores.items() if goal.trees[index]}
    now = reviewer.snapshots()
    with explained("roll back"):
        # A file that is ignored by now may be in the way, and has to be saved too.
        in_the_way = {
            index: _in_the_way(store, now[index].tree, goal.trees[index]) for index, store in stores.items()
        }
        now = reviewer.snapshots(in_the_way)
        before = save_checkpoint(reviewer, now, f"before the roll-back to {number}")
    with explained(f"finish the roll-back (checkpoint {before.number} has the files as they were)"):
        for index, store in stores.items():
            if now[index].tree != goal.trees[index]:
                store.put_back(now[index], goal.trees[index])
    save_checkpoint(reviewer, reviewer.snapshots(), f"rolled back to {number}")
    return before


def _in_the_way(store: SnapshotStore, now: str, goal: str) -> list[str]:
    files = [each for each in changes.list_changes(store, now, goal, counted=False) if each.mode != GITLINK]
    found = obstacles(store.checkout.files, files)
    if nested := [path.rstrip("/") for path in found if path.endswith("/")]:
        raise UserError(
            f"Nothing was changed: the nested repository {name_list(nested)} is in the way,"
            " and no checkpoint can hold it. Move it first."
        )
    return found
