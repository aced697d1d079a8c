"""Which agents' commits conflict. The agent that committed last has worked it out for both."""

from collections.abc import Iterable

from agentdeck.api.agent import Agent


def rivals_of(agent: Agent, agents: Iterable[Agent]) -> list[Agent]:
    return [
        other
        for other in agents
        if other.key != agent.key
        and other.record.repo == agent.record.repo
        and other.status.work
        and not other.status.work.landed
    ]


def clashes_of(agent: Agent, agents: Iterable[Agent]) -> dict[str, tuple[str, ...]]:
    """The files in conflict, by the other agent's name."""
    found = {}
    if agent.status.work and not agent.status.work.landed:
        for other in rivals_of(agent, agents):
            if files := _seen_by(agent, other) or _seen_by(other, agent):
                found[other.record.name] = files
    return found


def _seen_by(one: Agent, other: Agent) -> tuple[str, ...]:
    assert one.status.work
    assert other.status.work
    current = other.record.name, other.status.work.head
    return next((clash.files for clash in one.status.work.clashes if (clash.name, clash.head) == current), ())
