"""Stops agents, and moves them to the trash and back."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from agentdeck.client.blocking import Connection, NotRunning
from agentdeck.deck.lookup import choose
from agentdeck.git.workspace import Workspace
from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable
from agentdeck.protocol.control import Stop
from agentdeck.store.agent_dir import AgentDir, agents_dir, announce_change, list_agents
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.system.nofollow import closing_fd

_STOP_SECONDS = 20  # after which a runner is taken to be stuck


def trash_dir() -> Path:
    return paths.state_dir() / "trash"


def stop_agent(agent: Agent) -> None:
    """Returns once the agent, and all that it started, have ended and its commits are imported."""
    directory = AgentDir.for_key(agent.key)
    deadline = time.monotonic() + _STOP_SECONDS
    asked = False
    while directory.is_locked():
        if not asked:
            with suppress(NotRunning), Connection(directory) as connection:
                connection.send(Stop())
                asked = True
        if time.monotonic() > deadline:
            _kill_runner(directory)
            deadline += _STOP_SECONDS
        time.sleep(0.01)


def _kill_runner(directory: AgentDir) -> None:
    """Its sandbox dies with it."""
    pid = directory.read_status().runner_pid
    if not pid:
        raise UserError("The agent is still being created or removed. Try again when that is over.")
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def remove_agent(agent: Agent) -> None:
    """Deletes nothing: the agent's state and its worktree are moved, and its commits stay pinned."""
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
            workspace.move_to_trash(_trashed_worktree(name))
        directory.write_status(directory.read_status().stopped(time.time(), "removed by the user"))
        directory.path.rename(trash_dir() / name)
    with suppress(OSError):
        Path(agent.record.worktree).parent.rmdir()
    announce_change()


def restore_agent(reference: str, current_directory: Path) -> Agent:
    """Brings back the one of that name that was removed last."""
    trashed = sorted(list_agents(trash_dir())[0], key=lambda agent: agent.status.since)
    latest = {(agent.record.repo, agent.record.name): agent for agent in trashed}
    agent = choose(reference, list(latest.values()), current_directory)
    if not agent:
        names = ", ".join(sorted({agent.record.name for agent in trashed})) or "nothing"
        raise UserError(f'The trash has no agent "{printable(reference)}". It holds {names}.')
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


def _trashed_worktree(name: str) -> Path:
    """Beside the worktrees, so that moving one there is a rename."""
    return paths.data_dir() / "trash" / name


def _workspace_of(directory: AgentDir) -> Workspace | None:
    try:
        return Workspace.open(directory.git)
    except FileNotFoundError:  # its creation was cut short before it had one
        return None
