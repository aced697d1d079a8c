"""Notices when the user has taken away what an agent stands on."""

import os.path

from agentdeck.model.agent import AgentRecord


def missing_part(record: AgentRecord) -> str | None:
    if record.branch is None:
        return None
    if not os.path.isdir(record.repo):
        return f"its repository was moved or deleted: move it back to {record.repo}"
    if not os.path.isdir(record.worktree):
        return "its worktree was moved or deleted: move it back, or `rm` and `restore` it for a fresh one"
    return None
