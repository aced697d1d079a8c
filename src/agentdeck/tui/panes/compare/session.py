"""Keeps the reviews of a group's agents current, one at a time and with a rest after each.

It never counts as the review that a landing goes by: the user may have seen only a part of it.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.evidence import Evidence
from agentdeck.api.groups import ComparedFile, compare_files
from agentdeck.api.machine import Machine
from agentdeck.api.review import Review
from agentdeck.api.work import FileChange
from agentdeck.system.throttle import Throttle
from agentdeck.tui.context import Context
from agentdeck.tui.panes.review.read_diff import DiffCache, note, read_diff

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_REST_FACTOR, _LEAST_REST = 2, 0.2


@dataclass
class Column:
    agent: Agent
    review: Review | None = None
    evidence: Evidence = field(default_factory=Evidence)
    failure: str | None = None
    stale: bool = True
    files_stale: bool = True  # or else only the evidence is
    read_at: float = 0


class CompareSession:
    def __init__(self, ctx: Context) -> None:
        self.columns: list[Column] = []
        self.files: list[ComparedFile] = []
        self._ctx = ctx
        self._loading = False
        self._rest = Throttle(ctx.update_soon)
        self._diffs = DiffCache(ctx)

    def close(self) -> None:
        self.follow(())
        self._rest.cancel()

    def follow(self, agents: Sequence[Agent]) -> None:
        """Call it while the pane is in view."""
        known, roster = {column.agent.key: column for column in self.columns}, self._ctx.roster
        self.columns = [known.get(agent.key) or Column(agent) for agent in agents]
        if (keys := [agent.key for agent in agents]) != list(known):
            for key in keys:
                roster.watch_work(key)
            for key in known:
                roster.unwatch_work(key)
            self._list_files()
        for column, agent in zip(self.columns, agents, strict=True):
            if column.agent.status.work != agent.status.work:
                column.stale = column.files_stale = True
            column.agent = agent
        stale = [column for column in self.columns if column.stale]
        unread = [column for column in stale if not (column.review or column.failure)]
        if stale and not self._loading:
            if not unread and self._rest.limit.delay():
                self._rest.request()
            else:
                self._load(min(unread or stale, key=lambda column: column.read_at))

    def reload(self, key: str, *, files: bool = True) -> None:
        for column in (each for each in self.columns if each.agent.key == key):
            column.files_stale |= files
            if not column.stale:
                column.stale = True
                self._ctx.update_soon()

    def _load(self, column: Column) -> None:
        def done(review: Review | None, evidence: Evidence, failure: str | None = None) -> None:
            column.review, column.evidence, column.failure = review, evidence, failure
            self._loading = False
            self._rest.limit.take_turn(max(_REST_FACTOR * (time.monotonic() - column.read_at), _LEAST_REST))
            self._list_files()

        read = partial(
            _look_at, self._ctx.machine, column.agent, None if column.files_stale else column.review
        )
        self._loading, column.read_at = True, time.monotonic()
        column.stale = column.files_stale = False
        self._ctx.jobs.run(read, lambda found: done(*found), partial(done, None, Evidence()))

    def _list_files(self) -> None:
        self.files = compare_files([column.review for column in self.columns])

    def diff_of(self, column: Column, change: FileChange) -> "Highlighted | None":
        """Against the base. None until it has been read."""
        assert column.review
        return self._diffs.of_change(column.agent, column.review, change)

    def diff_against(self, column: Column, other: Column, path: str) -> "Highlighted | None":
        """From the other's version to this one's."""
        key = (
            path,
            *(tuple(part.results for part in each.review.each) for each in (column, other) if each.review),
        )
        return self._diffs.get(
            key, partial(_read_against, self._ctx.machine, column.agent, other.agent, path)
        )


# These block.


def _look_at(machine: Machine, agent: Agent, known: Review | None) -> tuple[Review, Evidence]:
    review = known or machine.review(agent)
    return review, machine.evidence(agent, review)


def _read_against(machine: Machine, agent: Agent, other: Agent, path: str) -> "Highlighted":
    review = machine.review_against(agent, other)
    change = next((each for each in review.files if path in (each.path, each.old_path)), None)
    if not change:
        return note(f"The same as in {other.record.name}.")
    if change.large:
        return note(
            f"Too large to show here. Use: agentdeck diff {agent.record.name} --against {other.record.name}"
        )
    return read_diff(change, partial(machine.patch_against, agent, other, review, change))
