"""Moves agents to the trash and back. Either can be repeated after a kill."""

import os
import time
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.git.command import explained
from agentdeck.git.locks import clear_stale_locks, exclusive
from agentdeck.git.review.joint import in_repository
from agentdeck.git.worktree.linked import move_back
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.incomplete import is_half_made
from agentdeck.machine.lookup import choose, choose_trashed, damaged_named
from agentdeck.machine.repositories import discard_half_added
from agentdeck.machine.review.unfinished import conclude_in_passing
from agentdeck.machine.run.ending import clear_up_killed
from agentdeck.machine.stop import stop_agent
from agentdeck.machine.trash.expiry import expire_in_passing
from agentdeck.machine.trash.losses import note_remains
from agentdeck.machine.trash.places import (
    repository_numbers,
    trash_dir,
    trash_key,
    trashed_agents,
    trashed_worktree,
    workspace_of,
    workspaces_in,
)
from agentdeck.machine.trash.runs import restore_run
from agentdeck.machine.trash.salvage import salvage
from agentdeck.store.agent_dir import AgentDir, agents_dir, announce_change, list_agents
from agentdeck.system.files import make_private_dir
from agentdeck.system.nofollow import closing_fd


def remove_agent(agent: Agent) -> bool:
    """Its state and its worktree are moved, and its commits stay pinned. False if it had nothing to keep."""
    stop_agent(agent)
    directory = AgentDir.for_key(agent.key)
    if agent.record.branch is None:
        clear_up_killed(directory)  # unless it was killed, `agentdeck run` has done so itself
        return (trash_dir() / trash_key(agent)).exists()
    with closing_fd(directory.take_lock()):
        kept = remove(agent)
    expire_in_passing()
    return kept


def remove(agent: Agent) -> bool:
    """`remove_agent`, for a caller that holds the agent's lock."""
    directory = AgentDir.for_key(agent.key)
    with exclusive(directory.path):  # so that no repository is added meanwhile
        conclude_in_passing(directory)
        record = directory.read_record()
        discard_half_added(directory, record)
        if record.container:
            from agentdeck.security.sandbox.podman.container import remove_left_container

            remove_left_container(directory.sandbox, record.container)
        kept = _remove(agent, directory)
    for part in record.parts:
        with suppress(OSError):
            Path(part.worktree).parent.rmdir()
    announce_change()
    return kept


def _remove(agent: Agent, directory: AgentDir) -> bool:
    key, half_made = trash_key(agent), is_half_made(directory)
    workspaces = {number: workspace_of(directory, number) for number in repository_numbers(directory)}
    found = [workspace for workspace in workspaces.values() if workspace]
    moved = [number for number in workspaces if os.path.lexists(trashed_worktree(key, number))]
    if half_made and not moved and all(workspace.is_empty() for workspace in found):
        for workspace in reversed(found):
            workspace.discard()
        directory.delete()
        return False
    make_private_dir(trash_dir())
    make_private_dir(trashed_worktree(key).parent)
    for number, each in workspaces.items():
        if each and not half_made and number not in moved:
            _move_back(each)
        if number not in moved or (each and os.path.lexists(each.worktree)):
            note_remains(directory, number, None if half_made else each)
    for workspace in found:
        with in_repository(workspace.prefix):
            workspace.move_to_trash(trashed_worktree(key, workspace.position))
    directory.write_status(directory.read_status().stopped(_time_of_removal(agent), "removed by the user"))
    directory.path.rename(trash_dir() / key)
    return True


def restore_agent(reference: str, current_directory: Path, older: int = 0) -> Agent:
    clear_stale_locks()  # a try that was killed at its last step left nothing else to do
    halfway = [agent for agent in list_agents()[0] if _is_halfway(agent)]
    if agent := choose(reference, halfway, current_directory):
        with closing_fd((directory := AgentDir.for_key(agent.key)).take_lock()):
            finish_restoring(agent)
        return directory.read()
    return restore_trashed(find_trashed(reference, current_directory, older))


def find_trashed(reference: str, current_directory: Path, older: int = 0) -> Agent:
    for directory, _ in damaged_named(reference, list_agents(trash_dir())[1], trash_dir()):
        salvage(directory)
    trashed = trashed_agents()
    if agent := choose_trashed(reference, trashed, current_directory, older):
        return agent
    names = ", ".join(sorted({each.record.name for each in trashed})) or "nothing"
    raise UserError(f'The trash has no agent "{printable(reference)}". It holds {names}.')


def restore_trashed(agent: Agent) -> Agent:
    source, directory = AgentDir(trash_dir() / agent.key), AgentDir.for_key(_live_key(agent))
    with closing_fd(source.take_lock()):
        if agent.record.branch is None:
            return restore_run(agent)
        make_private_dir(agents_dir())
        try:
            source.path.rename(directory.path)
        except OSError:
            if not os.path.lexists(directory.path):
                raise
            name = agent.record.name
            raise UserError(
                f"There is another agent {name} now."
                f" Remove that one, then run `agentdeck restore {name} --older`."
            ) from None
        try:
            _bring_back(directory, agent.key)
        except UserError:
            if _is_untouched(directory):
                directory.path.rename(source.path)
            raise
    return directory.read()


def finish_restoring(agent: Agent) -> None:
    """Brings back what a killed `rm` or `restore` left in the trash. The caller holds the agent's lock."""
    if _is_halfway(agent):
        _bring_back(AgentDir.for_key(agent.key), trash_key(agent))


def _time_of_removal(agent: Agent) -> float:
    """After that of each namesake, even if the clock was set back: `restore` goes by it."""
    earlier = (each.status.since + 0.001 for each in trashed_agents() if _live_key(each) == agent.key)
    return max([time.time(), *earlier])


def _bring_back(directory: AgentDir, key: str) -> None:
    sources = {each: trashed_worktree(key, each.position) for each in workspaces_in(directory)}
    for workspace, source in sources.items():  # all first, so that a refusal changes nothing
        with in_repository(workspace.prefix):
            workspace.require_restorable(source)
    for workspace, source in sources.items():
        with in_repository(workspace.prefix):
            make_private_dir(workspace.worktree.parent)
            workspace.restore_from_trash(source)
            _move_back(workspace)
    directory.write_status(directory.read_status().stopped(time.time(), "restored from the trash"))
    announce_change()


def _move_back(workspace: Workspace) -> None:
    with explained("bring the moved worktree back"):
        move_back(workspace.checkouts[0])


def _is_halfway(agent: Agent) -> bool:
    """Whether it is listed among the agents, yet its worktree or its branch is in the trash."""
    with suppress(UserError, OSError):
        return any(
            each.trashed or os.path.lexists(trashed_worktree(trash_key(agent), each.position))
            for each in workspaces_in(AgentDir.for_key(agent.key))
        )
    return False


def _is_untouched(directory: AgentDir) -> bool:
    """Once its files are back, it must not return to the trash without them: it could expire there."""
    with suppress(UserError, OSError):
        return all(each.trashed for each in workspaces_in(directory))
    return True


def _live_key(trashed: Agent) -> str:
    return trashed.key.rpartition(".")[0]
