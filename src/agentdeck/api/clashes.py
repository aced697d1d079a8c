"""Which agents' commits conflict. The agent that committed last has worked it out for both."""

import os.path
from collections.abc import Iterable

from agentdeck.api.agent import Agent


def rivals_of(agent: Agent, agents: Iterable[Agent]) -> list[Agent]:
    repos = _repos_of(agent)
    return [
        other
        for other in agents
        if other.key != agent.key
        and not repos.isdisjoint(_repos_of(other))
        and other.status.work
        and not other.status.work.landed
    ]


def clashes_of(agent: Agent, agents: Iterable[Agent]) -> dict[str, tuple[str, ...]]:
    """The files in conflict, by the other agent's name."""
    found = {}
    if agent.status.work and not agent.status.work.landed:
        for other in rivals_of(agent, agents):
            by_repo = _seen_by(other, agent) | _seen_by(agent, other)
            if files := _as_reached_by(agent, by_repo):
                found[other.record.name] = files
    return found


def _repos_of(agent: Agent) -> set[str]:
    return {agent.record.repo, *(each.repo for each in agent.record.others)}


def _seen_by(one: Agent, other: Agent) -> dict[str, tuple[str, ...]]:
    """By repository."""
    assert one.status.work
    assert other.status.work
    return {
        clash.repo or one.record.repo: clash.files
        for clash in one.status.work.clashes
        if clash.name == other.record.name and clash.head in other.status.work.heads
    }


def _as_reached_by(agent: Agent, by_repo: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    record = agent.record
    files = by_repo.get(record.repo, ())
    for each in record.others:
        way = os.path.relpath(f"/{each.checkout}", f"/{record.inside}")  # another machine may give none
        files += tuple(f"{way}/{name}" for name in by_repo.get(each.repo, ()))
    return files
