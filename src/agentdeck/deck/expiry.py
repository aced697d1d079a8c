"""Deletes from the trash. Only work that has landed ever leaves it this way."""

import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.config.load import load_config
from agentdeck.deck.trash_places import trash_dir, trashed_agents, trashed_worktree
from agentdeck.git.changes import list_changes
from agentdeck.git.review import Reviewer
from agentdeck.git.snapshots import Snapshot
from agentdeck.git.trash import has_side_work
from agentdeck.git.workspace import Workspace
from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.work import GITLINK
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.documents import read_document, write_document
from agentdeck.system.nofollow import closing_fd
from agentdeck.system.trees import remove_tree

_FORMAT = 1
_DAY = 86400
_EXPIRED = ".expired."  # before the key of one that is being deleted, which hides it from the list


class _Remains(Struct):
    """The state at removal, if it is all the work there is. It may land later, through a pull request."""

    states: list[tuple[str, str]]  # the head and the tree of each checkout


def note_remains(directory: AgentDir, workspace: Workspace | None) -> None:
    """With no note, an agent never expires."""
    record = directory.path / "remains.json"
    record.unlink(missing_ok=True)
    with suppress(UserError, OSError):
        if workspace and workspace.worktree.is_dir():
            workspace.sync()
            reviewer = Reviewer(workspace)
            snapshots, start = reviewer.snapshots(), reviewer.checkout.record.start
            since_start = list_changes(reviewer.store, start, snapshots[0].tree, counted=False)
            elsewhere = any(change.mode == GITLINK for change in since_start) or any(
                snapshot.left_out or has_side_work(checkout, snapshot.head)
                for checkout, snapshot in zip(workspace.checkouts, snapshots, strict=True)
            )
            if not elsewhere:
                states = [(snapshot.head, snapshot.tree) for snapshot in snapshots]
                write_document(record, _Remains(states), version=_FORMAT)


def has_landed(agent: Agent) -> bool:
    """Asked of the base as it is now, so that work which was taken out of it again stays."""
    directory = AgentDir(trash_dir() / agent.key)
    with suppress(UserError, OSError):
        remains = read_document(directory.path / "remains.json", _Remains, version=_FORMAT)
        reviewer = Reviewer(Workspace.open(directory.git))
        review = reviewer.review(tuple(Snapshot(*state) for state in remains.states))
        return review.landed and bool(review.base_tip)
    return False


def expiry_of(agent: Agent) -> float | None:
    with suppress(UserError):
        if days := load_config(Path(agent.record.repo)).worktree.trash_days:
            return agent.status.since + days * _DAY
    return None


def expire(*, early: bool = False) -> list[Agent]:
    """Deletes what has landed and has had its time, or with `early` all that has landed."""
    deleted = []
    for agent in trashed_agents():
        if (early or (expiry_of(agent) or float("inf")) <= time.time()) and has_landed(agent):
            directory = AgentDir(trash_dir() / agent.key)
            with suppress(OSError), closing_fd(directory.take_lock(wait=False)):
                directory.path.rename(trash_dir() / (_EXPIRED + agent.key))
                deleted.append(agent)
    for path in list(trash_dir().glob(f"{_EXPIRED}*")):  # also what a killed run left
        with suppress(OSError, UserError):
            _delete(AgentDir(path))
    return deleted


def _delete(directory: AgentDir) -> None:
    with closing_fd(directory.take_lock(wait=False)):
        if directory.record.exists():  # it goes once nothing outside is left
            remove_tree(trashed_worktree(directory.key.removeprefix(_EXPIRED)))
            Workspace.open(directory.git).forget()
            directory.record.unlink()
        directory.delete()
