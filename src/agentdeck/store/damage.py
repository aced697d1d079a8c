"""Notices when the user has taken away what an agent stands on. A runner notices for itself."""

import os.path
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent


def with_damage(agent: Agent, workspace_state: Path) -> Agent:
    record = agent.record
    if not agent.status.state.ended or not workspace_state.is_dir():
        return agent
    if not os.path.isdir(record.repo):
        message = f"its repository was moved or deleted: move it back to {record.repo}"
    elif not os.path.isdir(record.worktree):
        message = "its worktree was moved or deleted: move it back, or `rm` and `restore` it"
    else:
        return agent
    return replace(agent, status=replace(agent.status, message=message))
