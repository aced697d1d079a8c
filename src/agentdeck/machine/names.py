"""Agents' names."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.machine.lookup import project_of
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.stand_ins import live_stand_ins
from agentdeck.system import paths

MAX_NAME_LENGTH = 40

# `agentdeck NAME` opens the dashboard, so no agent may be called like a command.
COMMAND_NAMES = frozenset(
    [
        "allow",
        "approve",
        "checkpoints",
        "compare",
        "demo",
        "deny",
        "diff",
        "doctor",
        "events",
        "evidence",
        "feedback",
        "help",
        "home",
        "inbox",
        "keep",
        "ls",
        "machine",
        "memory",
        "merge",
        "new",
        "path",
        "probe",
        "push",
        "restore",
        "resume",
        "revoke",
        "rm",
        "rollback",
        "run",
        "screen",
        "recap",
        "unblock",
        "send",
        "serve",
        "set-up",
        "shell",
        "srt",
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


def names_for(name: str | None, task: str, agents: Sequence[str | None], directory: Path) -> list[str]:
    """One for each agent. With no `name` they are free ones, from the first words of the task."""
    suffixes = [f"-{'-'.join(_words(agent or ''))}" for agent in agents] if len(agents) > 1 else [""]
    if name:
        return [name + suffix for suffix in suffixes]
    words = [word for word in _words(task[:1000]) if word not in _FILLER]
    room = MAX_NAME_LENGTH - len("-999") - max(6, *map(len, suffixes))
    stem = "-".join(words[:3])[: max(room, 0)].strip("-") or "task"
    repo = project_of(directory)
    taken = COMMAND_NAMES | {each.record.name for each in live_stand_ins(str(repo))}
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(
        names
        for names in ([each + suffix for suffix in suffixes] for each in stems)
        if not any(name in taken or agent_dir_for(repo, name).path.exists() for name in names)
    )


def _words(text: str) -> list[str]:
    plain = "".join(
        letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter)
    )
    return re.findall(r"[a-z0-9]+", plain.lower())
