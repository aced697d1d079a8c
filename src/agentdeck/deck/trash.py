"""Moves agents to the trash and back. Only work that has landed ever leaves it by itself."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agentdeck.config.load import load_config
from agentdeck.deck.lifecycle import stop_agent
from agentdeck.deck.lookup import choose
from agentdeck.git.changes import list_changes
from agentdeck.git.review import Reviewer
from agentdeck.git.snapshots import Snapshot
from agentdeck.git.trash import has_side_work
from agentdeck.git.workspace import Workspace
from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable
from agentdeck.model.work import GITLINK
from agentdeck.store.agent_dir import AgentDir, agents_dir, announce_change, list_agents
from agentdeck.store.documents import read_document, write_document
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.system.nofollow import closing_fd
from agentdeck.system.programs import find_program
from agentdeck.system.trees import remove_tree

_FORMAT = 1
_DAY = 86400


class _Remains(Struct):
    """The state at removal, if it is all the work there is. It may land later, through a pull request."""

    states: list[tuple[str, str]]  # the head and the tree of each checkout


class Trashed(NamedTuple):
    agent: Agent
    size: int
    landed: bool
    expires: float | None


def trash_dir() -> Path:
    return paths.state_dir() / "trash"


def remove_agent(agent: Agent) -> None:
    """Deletes nothing of it: its state and its worktree are moved, and its commits stay pinned."""
    stop_agent(agent)
    directory = AgentDir.for_key(agent.key)
    if agent.record.branch is None:  # `agentdeck run` clears up after itself
        directory.delete()
        return
    with closing_fd(directory.take_lock()):
        # The same after a crash midway, so that a second try finds what the first one moved.
        name = f"{agent.key}.{int(agent.record.created * 1000):x}"
        make_private_dir(trash_dir())
        make_private_dir(_trashed_worktree(name).parent)
        if workspace := _workspace_of(directory):
            _note_remains(directory, workspace)
            workspace.move_to_trash(_trashed_worktree(name))
        directory.write_status(directory.read_status().stopped(time.time(), "removed by the user"))
        directory.path.rename(trash_dir() / name)
    with suppress(OSError):
        Path(agent.record.worktree).parent.rmdir()
    announce_change()
    expire()


def restore_agent(reference: str, current_directory: Path) -> Agent:
    """Brings back the one of that name that was removed last."""
    trashed = _trashed_agents()
    latest = {(agent.record.repo, agent.record.name): agent for agent in trashed}
    agent = choose(reference, list(latest.values()), current_directory)
    if not agent:
        names = ", ".join(sorted({agent.record.name for agent in trashed})) or "nothing"
        raise UserError(f'The trash has no agent "{printable(reference)}". It holds {names}.')
    return restore_trashed(agent)


def restore_trashed(agent: Agent) -> Agent:
    source, directory = AgentDir(trash_dir() / agent.key), AgentDir.for_key(agent.key.rpartition(".")[0])
    with closing_fd(source.take_lock()):
        make_private_dir(agents_dir())
        try:
            source.path.rename(directory.path)
        except OSError:
            raise UserError(
                f"There is another agent {agent.record.name} now. Remove that one first."
            ) from None
        try:
            if workspace := _workspace_of(directory):
                make_private_dir(workspace.worktree.parent)
                workspace.restore_from_trash(_trashed_worktree(agent.key))
        except UserError:
            directory.path.rename(source.path)
            raise
        directory.write_status(agent.status.stopped(time.time(), "restored from the trash"))
    announce_change()
    return directory.read()


def list_trash() -> list[Trashed]:
    """Oldest first."""
    found = []
    for agent in _trashed_agents():
        landed = _has_landed(agent)
        found.append(Trashed(agent, _size(agent), landed, _expiry(agent) if landed else None))
    return found


def expire(*, early: bool = False) -> list[Agent]:
    """Deletes what has landed and has had its time, or with `early` all that has landed."""
    deleted = []
    for agent in _trashed_agents():
        if (early or (_expiry(agent) or float("inf")) <= time.time()) and _has_landed(agent):
            directory = AgentDir(trash_dir() / agent.key)
            with suppress(OSError, UserError), closing_fd(directory.take_lock(wait=False)):
                workspace = Workspace.open(directory.git)
                remove_tree(_trashed_worktree(agent.key))
                for checkout in workspace.checkouts:
                    git = checkout.repository_git
                    git.update_refs(f"delete {ref}" for ref in git.refs(checkout.namespace))
                directory.delete()
                deleted.append(agent)
    return deleted


def _note_remains(directory: AgentDir, workspace: Workspace) -> None:
    record = directory.path / "remains.json"
    record.unlink(missing_ok=True)
    with suppress(UserError, OSError):  # then it never expires
        if workspace.worktree.is_dir():
            workspace.sync()
            reviewer = Reviewer(workspace)
            snapshots, start = reviewer.snapshots(), reviewer.checkout.record.start
            since_start = list_changes(reviewer.store, start, snapshots[0].tree, counted=False)
            elsewhere = any(change.mode == GITLINK for change in since_start) or any(
                snapshot.left_out for snapshot in snapshots
            )
            if not elsewhere and not any(map(has_side_work, workspace.checkouts)):
                states = [(snapshot.head, snapshot.tree) for snapshot in snapshots]
                write_document(record, _Remains(states), version=_FORMAT)


def _has_landed(agent: Agent) -> bool:
    """Asked of the base as it is now, so that work which was taken out of it again stays."""
    directory = AgentDir(trash_dir() / agent.key)
    with suppress(UserError, OSError):
        remains = read_document(directory.path / "remains.json", _Remains, version=_FORMAT)
        reviewer = Reviewer(Workspace.open(directory.git))
        review = reviewer.review(tuple(Snapshot(*state) for state in remains.states))
        return review.landed and bool(review.base_tip)
    return False


def _expiry(agent: Agent) -> float | None:
    with suppress(UserError):
        if days := load_config(Path(agent.record.repo)).worktree.trash_days:
            return agent.status.since + days * _DAY
    return None


def _size(agent: Agent) -> int:
    places = trash_dir() / agent.key, _trashed_worktree(agent.key)
    done = subprocess.run([find_program("du"), "-sck", "--", *places], capture_output=True, cwd="/")
    return int(done.stdout.splitlines()[-1].split()[0]) << 10 if done.stdout else 0


def _trashed_agents() -> list[Agent]:
    return sorted(list_agents(trash_dir())[0], key=lambda agent: agent.status.since)


def _trashed_worktree(name: str) -> Path:
    """Beside the worktrees, so that moving one there is a rename."""
    return paths.data_dir() / "trash" / name


def _workspace_of(directory: AgentDir) -> Workspace | None:
    try:
        return Workspace.open(directory.git)
    except FileNotFoundError:  # its creation was cut short before it had one
        return None
