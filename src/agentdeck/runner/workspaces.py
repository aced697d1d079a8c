"""An agent's workspaces: one for each repository of its task."""

from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.agent import AgentRecord
from agentdeck.api.mounts import Bind
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.agent_dir import AgentDir


def open_workspaces(directory: AgentDir, record: AgentRecord) -> list[Workspace]:
    return [Workspace.open(directory.git_of(number)) for number in range(len(record.parts))]


def binds_of(workspaces: Sequence[Workspace]) -> list[Bind]:
    return [bind for workspace in workspaces for bind in workspace.binds()]


def git_directories_of(workspaces: Sequence[Workspace]) -> list[Path]:
    """The user's."""
    return [checkout.common_dir for workspace in workspaces for checkout in workspace.checkouts]
