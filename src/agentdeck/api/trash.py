"""Agents that were removed."""

from collections.abc import Collection
from typing import NamedTuple

from agentdeck.api.agent import Agent
from agentdeck.api.errors import Problem, UserError
from agentdeck.api.relative import Moment
from agentdeck.api.work import name_list


class Trashed(NamedTuple):
    agent: Agent
    size: int
    landed: bool
    losses: list[str]  # what keeps it in the trash
    expires: Moment | None


class Trash(NamedTuple):
    deleted: list[Agent]  # just now, having expired
    kept: list[Trashed]  # oldest first
    problems: list[Problem]


class Removed(NamedTuple):
    trashed: bool  # false if it had nothing to keep
    worktree_stays: bool


def require_accepted(agent: Agent, losses: list[str], accepted: Collection[str] | None) -> None:
    """Before it is deleted for good. None accepts anything."""
    if accepted is not None and not set(losses) <= set(accepted):
        name = agent.record.name
        raise UserError(
            f"Deleting {name} would lose: {name_list(losses)}.\n"
            f"`agentdeck restore {name}` brings it back. To delete it all the same, add --force."
        )
