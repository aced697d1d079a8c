"""Agents that were removed."""

from typing import NamedTuple

from agentdeck.api.agent import Agent
from agentdeck.api.errors import Problem
from agentdeck.api.relative import Moment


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
