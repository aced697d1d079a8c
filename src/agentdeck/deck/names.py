"""Agents' names."""

import re
from pathlib import Path

from agentdeck.deck.lookup import project_of
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable, shorten
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths

MAX_NAME_LENGTH = 40

# `agentdeck NAME` opens the dashboard, so no agent may be called like a command.
COMMAND_NAMES = frozenset(
    [
        "allow",
        "approve",
        "checkpoints",
        "demo",
        "deny",
        "diff",
        "doctor",
        "evidence",
        "help",
        "home",
        "inbox",
        "ls",
        "merge",
        "new",
        "probe",
        "restore",
        "resume",
        "revoke",
        "rm",
        "rollback",
        "run",
        "screen",
        "send",
        "shell",
        "stop",
        "trace",
        "trash",
        "trust",
        "wait",
    ]
)
_FILLER = frozenset(
    ["a", "an", "and", "for", "in", "it", "of", "on", "please", "that", "the", "this", "to", "with"]
)


def check_name(name: str) -> None:
    shown = printable(shorten(name, 60))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]*", name):
        raise UserError(
            f'"{shown}" cannot be a name. Use letters, digits and hyphens, and start with no hyphen.'
        )
    if len(name) > MAX_NAME_LENGTH:
        raise UserError(f'"{shown}" is too long for a name. Use at most {MAX_NAME_LENGTH} characters.')
    if name in COMMAND_NAMES:
        raise UserError(f'"{name}" is a command, so it cannot be a name. Choose another, such as {name}-1.')


def agent_dir_for(repo: Path, name: str) -> AgentDir:
    return AgentDir.for_key(f"{paths.repo_key(repo)}.{name}")


def suggest_name(task: str, directory: Path) -> str:
    """A free name, from the first words of the task."""
    words = [word for word in re.findall(r"[a-z0-9]+", task.lower()) if word not in _FILLER]
    stem = "-".join(words[:3])[: MAX_NAME_LENGTH - 10].strip("-") or "task"
    repo, name, number = project_of(directory), stem, 1
    while name in COMMAND_NAMES or agent_dir_for(repo, name).path.exists():
        number += 1
        name = f"{stem}-{number}"
    return name
