"""Offers what an agent has added to its memory back to the user."""

from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.home import Learned
from agentdeck.config.profile import Profile
from agentdeck.profiles.catalog import load_profiles
from agentdeck.profiles.memory import Memory
from agentdeck.store.agent_dir import AgentDir


def memory_of(agent: Agent) -> Memory:
    """With no sandbox, the agent writes the user's own memory, so there is nothing to offer."""
    record, repo = agent.record, Path(agent.record.repo)
    has_a_copy = record.agent and record.sandbox is not Backend.NONE
    profile = load_profiles(repo).get(record.agent or "") if has_a_copy else None
    return Memory(profile or Profile(), AgentDir.for_key(agent.key), repo)


def files_with_additions(agent: Agent) -> tuple[str, ...]:
    """A review goes on without them if they cannot be read. `agentdeck memory` then says why."""
    try:
        return tuple(each.path for each in memory_of(agent).learned())
    except (UserError, OSError):
        return ()


def settle(agent: Agent, *, keep: bool, seen: Sequence[Learned] | None) -> list[Learned]:
    """Keeps or drops what `seen` shows, or else what was shown last, or else all. Returns that."""
    memory = memory_of(agent)
    chosen = list(memory.last_shown() or memory.learned() if seen is None else seen)
    if keep:
        memory.keep(chosen)
    else:
        memory.dismiss(chosen)
    return chosen
