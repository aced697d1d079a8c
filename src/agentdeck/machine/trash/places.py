"""Where removed agents are kept, and for how long."""

from itertools import count
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.config.load import load_config
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from agentdeck.system.documents import NewerDocument, UnreadableDocument

DAY = 86400


def trash_dir() -> Path:
    return paths.state_dir() / "trash"


def trashed_worktree(key: str, number: int = 0) -> Path:
    """Beside the worktrees, so that moving one there is a rename. `number` is that of its repository."""
    return paths.data_dir() / "trash" / (f"{key}+{number}" if number else key)


def repository_numbers(directory: AgentDir) -> range:
    """Going by what it has on disk, since its record may be damaged."""
    return range(next(number for number in count(1) if not directory.git_of(number).is_dir()))


def trash_key(agent: Agent) -> str:
    """The same each time, so that a second try finds what a killed one moved."""
    return f"{agent.key}.{int(agent.record.created * 1000):x}"


def trashed_agents() -> list[Agent]:
    """Oldest first."""
    return sorted(list_agents(trash_dir())[0], key=lambda agent: agent.status.since)


def trash_days(repo: str) -> float:
    try:
        return load_config(Path(repo)).worktree.trash_days
    except UserError:
        return 0


def expiry_of(agent: Agent, days: float) -> float | None:
    return agent.status.since + days * DAY if days else None


def workspace_of(directory: AgentDir, number: int = 0) -> Workspace | None:
    """None if it never got one, or its record is beyond repair. Then git's part is left as it is."""
    try:
        return Workspace.open(directory.git_of(number))
    except NewerDocument:
        raise
    except (FileNotFoundError, UnreadableDocument):
        return None


def workspaces_in(directory: AgentDir) -> list[Workspace]:
    """All that `workspace_of` finds."""
    return list(filter(None, (workspace_of(directory, number) for number in repository_numbers(directory))))
