"""Numbers that are unique over all machines. Until another machine has an agent, this one's own serve."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import Problem
from agentdeck.api.numbers import assign_numbers
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.files import locked

_FORMAT = 1


class Numbers:
    def __init__(self) -> None:
        self._given: dict[str, int] = {}

    def give(self, agents: list[Agent], problems: Iterable[Problem]) -> list[Agent]:
        """`agents` are all, oldest first. One that cannot be read just now keeps its number."""
        table, keys = paths.state_dir() / "all-numbers.json", [agent.key for agent in agents]
        if self._given.keys() == set(keys) or not (any(agent.machine for agent in agents) or table.exists()):
            return list(map(self.keep, agents))
        present = {*keys, *(problem.key for problem in problems)}
        with ExitStack() as held:
            with suppress(OSError):
                held.enter_context(locked(table.with_suffix(".lock")))
            before = read_cache(table, dict[str, int], version=_FORMAT)
            own = {agent.key: agent.number for agent in agents if not agent.machine}
            kept = {key: number for key, number in (before or own).items() if key in present}
            self._given = assign_numbers(kept, keys)
            if self._given != before:
                write_cache(table, self._given, version=_FORMAT)
        return list(map(self.keep, agents))

    def keep(self, agent: Agent) -> Agent:
        """With the number that it was given."""
        return replace(agent, number=self._given.get(agent.key, agent.number))
