"""Where removed agents are kept."""

from pathlib import Path

from agentdeck.model.agent import Agent
from agentdeck.store.agent_dir import list_agents
from agentdeck.system import paths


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
