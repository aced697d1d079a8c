"""Agents that were removed."""

from typing import NamedTuple

from agentdeck.api.agent import Agent


class Trashed(NamedTuple):
    agent: Agent
    size: int
    landed: bool
    losses: list[str]  # what keeps it in the trash
    expires: float | None
