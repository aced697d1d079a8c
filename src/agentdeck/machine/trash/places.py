"""Where removed agents are kept."""

from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from agentdeck.system.documents import NewerDocument, UnreadableDocument


def trash_dir() -> Path:
    return paths.state_dir() / "trash"


def trashed_worktree(key: str) -> Path:
    """Beside the worktrees, so that moving one there is a rename."""
    return paths.data_dir() / "trash" / key


def trash_key(agent: Agent) -> str:
    """The same each time, so that a second try finds what a killed one moved."""
    return f"{agent.key}.{int(agent.record.created * 1000):x}"


def trashed_agents() -> list[Agent]:
    """Oldest first."""
    return sorted(list_agents(trash_dir())[0], key=lambda agent: agent.status.since)


def workspace_of(directory: AgentDir) -> Workspace | None:
    """None if it never got one, or its record is beyond repair. Then git's part is left as it is."""
    try:
        return Workspace.open(directory.git)
    except NewerDocument:
        raise
    except (FileNotFoundError, UnreadableDocument):
        return None
