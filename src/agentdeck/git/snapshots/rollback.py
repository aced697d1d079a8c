"""Puts a worktree's files back as they were at a checkpoint.

The present state is saved first, so that another roll-back undoes this one. A file that no checkpoint
can hold is never touched, and an ignored one is never deleted.

A roll-back also changes the `.gitignore` files. So a file counts as ignored if the rules of the goal
ignore it, or those of any state that was rolled back: or else one roll-back would uncover `.env`, and
the next would delete it.
"""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.review import Checkpoint, RolledBack, Snapshot
from agentdeck.api.work import ABSENT, GITLINK, FileChange, name_list, storable
from agentdeck.git.command import explained, fields
from agentdeck.git.review.changes import list_changes
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.checkpoints import (
    ROLLED_BACK,
    checkpoint_parts,
    list_checkpoints,
    rolled_back_from,
    save_checkpoint,
)
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.worktree.linked import advice_on_missing
from agentdeck.git.worktree.obstacles import obstacles


class _Plan(NamedTuple):
    changes: list[FileChange]
    ignored: list[str]  # these stay, though the checkpoint lacks them
    stuck: list[str]  # these cannot be put back


class _Part:
    """One repository's share of a roll-back."""

    def __init__(self, reviewer: Reviewer, goal: Checkpoint) -> None:
        if not reviewer.workspace.worktree.is_dir():
            raise UserError(f"The worktree was moved or deleted. {advice_on_missing(reviewer.checkout)}")
        self.workspace, self.goal = reviewer.workspace, goal
        self.stores = {index: store for index, store in reviewer.stores.items() if goal.trees[index]}
        now = reviewer.snapshots()
        # The checkpoint may have its own version of a file that is ignored by now. That is saved too.
        self.covered = {
            index: _covered(store, now[index], goal.trees[index]) for index, store in self.stores.items()
        }
        self.now = reviewer.snapshots(self.covered)

    def plans(self, before: Checkpoint) -> dict[int, _Plan]:
        rules = [self.goal, before, *rolled_back_from(list_checkpoints(self.workspace))]
        return {
            index: _plan(store, self.now[index], self.goal, rules) for index, store in self.stores.items()
        }


def roll_back(reviewer: Reviewer, number: int) -> RolledBack:
    """Changes files only, and no commit."""
    goals = checkpoint_parts(reviewer, number)
    with explained("roll back"):
        parts = list(map(_Part, reviewer.parts, goals))
        label = f"before the roll-back to {number}"
        before = save_checkpoint(reviewer, parts[0].now, label, *(part.now for part in parts[1:]))
        plans = [
            (part, index, plan)
            for part, saved in zip(parts, checkpoint_parts(reviewer, before.number), strict=True)
            for index, plan in part.plans(saved).items()
        ]
    with explained(f"finish the roll-back (checkpoint {before.number} has the files as they were)"):
        for part, index, plan in plans:
            if plan.changes:
                part.stores[index].put_back(part.now[index], plan.changes)
    first, *others = (each.snapshots() for each in reviewer.parts)
    save_checkpoint(reviewer, first, f"{ROLLED_BACK}{number}", *others)

    stuck = [part.workspace.prefix + path for part in parts for path in part.goal.left_out]
    ignored: list[str] = []
    replaced: list[str] = []
    for part, index, plan in plans:
        prefix = part.workspace.prefix + part.stores[index].checkout.prefix
        stuck += (prefix + path for path in plan.stuck)
        ignored += (prefix + path for path in plan.ignored)
        replaced += (prefix + change.path for change in plan.changes if change.path in part.covered[index])
    remarks = {
        "Not put back, as a checkpoint cannot hold them or an ignored file is in their way": stuck,
        "Left in place, as they are or were ignored": ignored,
        f"Ignored, but replaced by their earlier versions (checkpoint {before.number} has them)": replaced,
    }
    sentences = []
    for remark, paths in remarks.items():
        if paths:
            sentences.append(f"{remark}: {name_list(sorted(set(paths), key=_shallow_first))}.")
    return RolledBack(before.number, sentences)


def _covered(store: SnapshotStore, now: Snapshot, goal: str) -> list[str]:
    """Ignored files at paths where `goal` has a file. Refuses if a nested repository is in the way."""
    files = [each for each in list_changes(store, now.tree, goal, counted=False) if each.mode != GITLINK]
    found = obstacles(store.checkout.files, files)
    if nested := [path.rstrip("/") for path in found if path.endswith("/")]:
        raise UserError(
            f"Nothing was changed: the nested repository {name_list(nested)} is in the way,"
            " and no checkpoint can hold it. Move it first."
        )
    added = {change.path for change in files if change.old_mode == ABSENT}
    return sorted(added.intersection(found).difference(now.left_out))


def _plan(store: SnapshotStore, now: Snapshot, goal: Checkpoint, rules: Sequence[Checkpoint]) -> _Plan:
    checkout = store.checkout
    changes = list_changes(store, now.tree, goal.trees[checkout.number], counted=False)
    stuck = set(now.left_out)
    for change in changes:
        is_nested = GITLINK in (change.old_mode, change.mode)
        if is_nested or storable(checkout.prefix + change.path) in goal.left_out:
            stuck.add(change.path)
    changes = [change for change in changes if change.path not in stuck]

    leaving = {change.path for change in changes if change.mode == ABSENT}
    ignored: set[str] = set()
    for tree in {checkpoint.trees[checkout.number] for checkpoint in rules} - {""}:
        ignored |= _ignored_in(store, tree, leaving - ignored)
    leaving -= ignored
    stuck |= {change.path for change in changes if obstacles(checkout.files, [change], leaving)}
    return _Plan(
        [change for change in changes if change.path not in stuck and change.path not in ignored],
        list(ignored),
        list(stuck),
    )


def _ignored_in(store: SnapshotStore, tree: str, paths: Collection[str]) -> set[str]:
    """Which of the paths the `.gitignore` files of `tree` ignore."""
    if not paths:
        return set()
    directories = {directory for path in paths for directory in PurePath(path).parents}
    wanted = {str(directory / ".gitignore") for directory in directories}
    with tempfile.TemporaryDirectory(dir=store.git_dir) as rules:
        for entry in fields(store("ls-tree", "-r", "-z", tree)):
            about, _, path = entry.partition("\t")
            if path in wanted and about.startswith("100"):  # a regular file
                Path(rules, path).parent.mkdir(parents=True, exist_ok=True)
                with Path(rules, path).open("wb") as file:
                    store("cat-file", "blob", about.split()[2], output=file)
        return store.ignored(paths, Path(rules))


def _shallow_first(path: str) -> tuple[int, str]:
    """So that `.env` is named, however many files `node_modules` has."""
    return path.count("/"), path
