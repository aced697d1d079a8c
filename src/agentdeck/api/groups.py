"""Agents that were given one task, and how their work compares."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentdeck.api.agent import Agent
from agentdeck.api.review import Review
from agentdeck.api.work import FileChange

Identity = tuple[str | None, str, str]


def _identity(agent: Agent) -> Identity:
    return agent.machine, agent.record.repo, agent.record.group or agent.key


def groups(agents: Iterable[Agent]) -> list[list[Agent]]:
    """Each in the place of its first member. Most have only that one."""
    found: dict[Identity, list[Agent]] = {}
    for agent in agents:
        found.setdefault(_identity(agent), []).append(agent)
    return list(found.values())


def group_of(agent: Agent, agents: Iterable[Agent]) -> list[Agent]:
    """With the agent itself."""
    return [each for each in agents if _identity(each) == _identity(agent)]


def group_title(members: Sequence[Agent]) -> str:
    return (members[0].record.prompt or "one task").strip().partition("\n")[0]


class ComparedFile(NamedTuple):
    path: str
    changes: tuple[FileChange | None, ...]  # one for each agent; None if it leaves the file alone

    @property
    def is_same(self) -> bool:
        """Whether all of them leave it with the very same content."""
        results = {change and (change.mode, change.blob) for change in self.changes}
        return len(results) == 1 and all(change and change.blob for change in self.changes)


def compare_files(reviews: Sequence[Review | None]) -> list[ComparedFile]:
    """Each file that any of them changes: first those that many change, and last those that are the same."""
    by_path = [{change.path: change for change in review.changed} if review else {} for review in reviews]
    paths = sorted({path for changes in by_path for path in changes})
    files = [ComparedFile(path, tuple(changes.get(path) for changes in by_path)) for path in paths]
    return sorted(files, key=lambda file: (file.is_same, file.changes.count(None)))
