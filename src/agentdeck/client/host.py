"""Another machine as the host of agents that have stand-ins here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import ErrorCode, Problem
from agentdeck.store.stand_ins import StandIn, stand_in_for

if TYPE_CHECKING:
    from agentdeck.api.machine import Machine
    from agentdeck.machine.away.exchange import Exchange


class Host:
    def __init__(self, name: str, far: Machine) -> None:
        self.name = name
        self.far = far

    def stand_in(self, agent: Agent) -> StandIn | None:
        return stand_in_for(self.name, agent.record)

    def exchange(self, agent: Agent, stand_in: StandIn) -> Exchange:
        from agentdeck.machine.away.exchange import Exchange

        require_there(agent)
        return Exchange(self.far, agent, stand_in)

    def as_saved(self, stand_in: StandIn, why: str) -> Agent:
        """For an agent that its machine does not list."""
        agent = stand_in.directory.read()
        status = replace(agent.status, message=why, since=stand_in.ties().removed or agent.status.since)
        record = replace(agent.record, worktree="", checkout=None)
        return replace(agent, key=stand_in.directory.key, record=record, status=status, machine=self.name)


def is_only_saved(agent: Agent) -> bool:
    """Whether it was made from its stand-in, since its machine did not list it."""
    return agent.record.repo_there is None


def require_there(agent: Agent) -> None:
    if is_only_saved(agent):
        raise Problem(ErrorCode.UNREACHABLE, agent.status.message or "").as_error()
