"""Works out what would be lost if an agent in the trash were deleted.

Git can look at a worktree only while it is in its place, so `rm` notes the last state, and any work
beside it. The rest is asked anew each time, since the answer changes: work lands through a pull request,
is taken out of its base again, or the user deletes the original of a copied file.

Whatever cannot be inspected counts as a loss.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.review import Snapshot, Snapshots
from agentdeck.api.work import name_list, storable
from agentdeck.config.profile import Profile
from agentdeck.git.review.joint import is_untouched
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.checkpoints import list_checkpoints, rolled_back_from
from agentdeck.git.worktree.dependencies import read_copied
from agentdeck.git.worktree.side_work import side_work, unreferenced_work
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.trash import leftovers
from agentdeck.machine.trash.places import repository_numbers, trash_dir, trashed_worktree
from agentdeck.machine.trash.runs import repositories_left_by
from agentdeck.profiles.catalog import load_profiles
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.causes import cause_of
from agentdeck.system.documents import read_document, write_document

_FORMAT = 2
_NAMED = 3


class Remains(Struct):
    """An agent's work at its removal."""

    states: list[tuple[str, str]]  # the head and the tree of each checkout
    side_work: list[str] | None = None  # format 1 lacks it, and was written only if no ref held any


class Assessment(NamedTuple):
    landed: bool  # the base has all of its commits and of the changes that the review shows
    losses: list[str]  # a phrase for each; with none, it is safe to delete


def _note_of(directory: AgentDir, number: int) -> Path:
    return (directory.git_of(number) if number else directory.path) / "remains.json"


def note_remains(directory: AgentDir, number: int, workspace: Workspace | None) -> None:
    """Of one of its repositories. With no note, an agent never expires."""
    record = _note_of(directory, number)
    record.unlink(missing_ok=True)
    with suppress(UserError, OSError):
        if workspace and workspace.worktree.is_dir():
            workspace.sync()
            reviewer = Reviewer(workspace)
            snapshots = reviewer.snapshots()
            beside = [
                storable(phrase)
                for index, store in reviewer.stores.items()
                for phrase in side_work(store, snapshots[index])
            ]
            for index, store in reviewer.stores.items():
                store.hold("removed", snapshots[index].tree)
            states = [(snapshot.head, snapshot.tree) for snapshot in snapshots]
            write_document(record, Remains(states, beside), version=_FORMAT)


def read_remains(directory: Path) -> Remains:
    return read_document(directory / "remains.json", Remains, version=_FORMAT)


def assess(agent: Agent) -> Assessment:
    directory = AgentDir(trash_dir() / agent.key)
    if agent.record.branch is None:
        return Assessment(False, repositories_left_by(directory))
    landed, losses = [], []
    for number in repository_numbers(directory):
        try:
            has_landed, own = _assess_work(agent, directory, number)
        except (UserError, OSError) as error:
            has_landed, own = False, [_not_inspected(f"its work{_where(agent, number)}", error)]
        landed.append(has_landed)
        losses += own
    try:
        profile = load_profiles(Path(agent.record.repo)).get(agent.record.agent or "", Profile())
        losses += leftovers.in_sandbox(directory.sandbox, profile)
    except (UserError, OSError) as error:
        losses.append(_not_inspected("its private home", error))
    return Assessment(True in landed and False not in landed, losses)


def _assess_work(agent: Agent, directory: AgentDir, number: int) -> tuple[bool | None, list[str]]:
    """In one of its repositories: whether the work has landed, or None if there was none, and the losses."""
    note = _note_of(directory, number)
    if not note.exists() or number > len(agent.record.others):
        return False, [f"its work{_where(agent, number)} (not inspected: `restore` and `rm` it to try again)"]
    remains, reviewer = read_remains(note.parent), Reviewer(Workspace.open(directory.git_of(number)))
    record, prefix = agent.record.parts[number], reviewer.workspace.prefix
    snapshots = tuple(Snapshot(*state) for state in remains.states)
    review = reviewer.review(snapshots)
    landed = review.landed and bool(review.base_tip)
    beside = remains.side_work
    if beside is None:
        beside = unreferenced_work(reviewer.store, snapshots[0])
    losses = list(beside)
    if not landed and (review.changed or review.uncommitted):
        paths = [change.path for change in review.changed] or review.uncommitted
        losses.insert(0, f"unlanded changes to {name_list(paths, _NAMED)}")
    elif not landed and not _is_on_a_branch(reviewer, review.top.head):
        losses.insert(0, "commits that no branch has")
    elif undone := _undone_checkpoints(reviewer, snapshots, landed=landed):
        losses.append(f"undone work in checkpoint {name_list(list(map(str, undone)), _NAMED)}")
    if prefix:
        losses = [f"{each} (in {prefix.rstrip('/')})" for each in losses]

    pointers = [f"{checkout.prefix}.git" for checkout in reviewer.workspace.checkouts]
    losses += leftovers.in_worktree(
        trashed_worktree(agent.key, number),
        in_git={*reviewer.paths(snapshots), *pointers},
        since=note.stat().st_mtime,
        checkout=Path(record.checkout or record.repo),
        copied=read_copied(reviewer.checkout),
        shown_as=prefix,
    )
    had_work = beside or not is_untouched(reviewer, snapshots)
    return landed and not beside if had_work else None, list(map(storable, dict.fromkeys(losses)))


def _where(agent: Agent, number: int) -> str:
    return f" in {agent.record.parts[number].repo_name}" if 0 < number <= len(agent.record.others) else ""


def _is_on_a_branch(reviewer: Reviewer, commit: str) -> bool:
    """Even the commit that it started from may be kept by this agent alone."""
    git = reviewer.checkout.repository_git
    return not git("rev-list", "-1", commit, "--not", "--branches", "--remotes", "--tags", "--")


def _undone_checkpoints(reviewer: Reviewer, last: Snapshots, *, landed: bool) -> list[int]:
    """Steps towards what landed are no loss. States that were rolled back, or that led to nothing, are."""
    known = list_checkpoints(reviewer.workspace)
    undone = []
    for checkpoint in rolled_back_from(known) if landed else known:
        later = [each.trees for each in known[checkpoint.number + 1 :]]
        if checkpoint.trees not in (known[0].trees, *later, tuple(snapshot.tree for snapshot in last)):
            undone.append(checkpoint.number)
    return undone


def _not_inspected(what: str, error: Exception) -> str:
    return f"{what} (not inspected: {cause_of(error).rstrip('.')})"
