"""Keeps the summary of an agent's changes current, and saves a checkpoint after each turn."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import State, Status
from agentdeck.api.clashes import rivals_of
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import LastReview
from agentdeck.api.review import Review
from agentdeck.api.work import Clash, Work
from agentdeck.git.review.joint import for_each, joined
from agentdeck.git.review.reviewer import Reviewer, unignored_directories
from agentdeck.git.snapshots.checkpoints import save_checkpoint
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.link.values import pack
from agentdeck.runner.work.watch import WorktreeWatch
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system.causes import cause_of
from agentdeck.system.throttle import RateLimit

_SETTLE = 0.15
# Each look earns a rest, so that looking takes a tenth of the time at most. A short burst may owe it.
_REST_FACTOR, _REST_OWED, _LONGEST_REST = 9, 20.0, 60.0
_SHOWN_REST_FACTOR, _SHOWN_SECONDS = 2, 60.0  # while a review pane shows the work
# After a failed look, or with nothing to tell of changes, it looks unasked: ever less often.
_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 60.0

log = logging.getLogger(__name__)


class DiffMonitor:
    def __init__(self, directory: AgentDir, workspaces: list[Workspace], changed: Callable[[], None]) -> None:
        self.work: Work | None = None
        self._directory = directory
        self.workspaces: list[Workspace] = []
        self._changed = changed
        self._stale, self._turn_ended = asyncio.Event(), asyncio.Event()
        self._watches: list[WorktreeWatch] = []
        self._clashes: dict[tuple[str, str], Clash | None] = {}
        self._unsaved = True
        self._review: Review | None = None
        self._shown_until = 0.0
        for workspace in workspaces:
            self.add(workspace)

    def add(self, workspace: Workspace) -> None:
        self.workspaces.append(workspace)
        state = workspace.state if workspace.position else self._directory.path
        self._watches.append(WorktreeWatch(workspace.worktree, state, self.look_again))
        self.look_again()

    def last_review(self) -> LastReview | None:
        """For a review pane, which so spares a look of its own. While one asks, the looks come sooner."""
        self._shown_until = time.monotonic() + _SHOWN_SECONDS
        return LastReview(pack(self._review)) if self._review else None

    def look_again(self) -> None:
        self._unsaved = True
        self._stale.set()

    def status_changed(self, previous: Status, status: Status) -> None:
        was_busy = previous.state in (State.WORKING, State.WAITING)
        at_rest = status.state in (State.DONE, State.IDLE, State.ERROR)
        ended = (was_busy and at_rest) or (status.turn_finished and not previous.turn_finished)
        if ended and (self._unsaved or not status.guessed):  # a guess is made anew at every pause
            self._turn_ended.set()
            self._stale.set()

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_current())

    async def _keep_current(self) -> None:
        """It sleeps while nothing changes."""
        try:
            limit = RateLimit(credit=_REST_OWED)
            rest, retry = 2 * _SETTLE, _FIRST_RETRY
            label = None
            while True:
                await _wait(self._turn_ended, rest)
                for watch in self._watches:
                    watch.rearm()
                label = "turn" if self._turn_ended.is_set() else label
                self._unsaved = not label and self._unsaved
                self._stale.clear()
                self._turn_ended.clear()
                began, before = time.monotonic(), self.work
                self.work, directories = await asyncio.to_thread(self._look, label)
                label = label if self.work.problem else None  # a checkpoint that failed is still owed
                self._changed()
                for watch, own in zip(self._watches, directories, strict=False):
                    watch.cover(own)
                is_watched = all(watch.complete for watch in self._watches)
                factor = _SHOWN_REST_FACTOR if began < self._shown_until else _REST_FACTOR
                limit.take_turn(min(factor * (time.monotonic() - began), _LONGEST_REST))
                retry = min(retry * 2, _SLOWEST_RETRY) if self.work == before else _FIRST_RETRY
                self._unsaved |= not is_watched
                await _wait(self._stale, retry if self.work.problem or not is_watched else None)
                rest = max(limit.delay(), _SETTLE)
        finally:
            for watch in self._watches:
                watch.close()

    async def finish(self) -> None:
        """Once the agent has ended, and its commits are imported."""
        self._task.cancel()
        self.work, _ = await asyncio.to_thread(self._look, "end of the run", watching=False)

    def _look(self, label: str | None, *, watching: bool = True) -> tuple[Work, list[list[Path]]]:
        """Also returns the directories to watch, for each repository."""
        try:
            reviewer = Reviewer(*self.workspaces)
            states = dict(zip(reviewer.parts, for_each(reviewer, Reviewer.snapshots), strict=True))
            if label:
                first, *others = states.values()
                save_checkpoint(reviewer, first, label, *others)
            review = self._review = joined(
                reviewer, for_each(reviewer, lambda each: each.review(states[each]))
            )
            directories = [unignored_directories(*each) for each in states.items()] if watching else []
            return review.in_brief(self._find_clashes(reviewer, review.each[0])), directories
        except Exception as error:  # nothing here is worth the agent's life
            self._review = None
            if not isinstance(error, UserError | OSError):
                log.exception("could not look at the worktree")
            problem = str(error) if isinstance(error, UserError) else cause_of(error)
            return Work(problem=problem), [[each.worktree] for each in self.workspaces]

    def _find_clashes(self, reviewer: Reviewer, review: Review) -> list[Clash]:
        known, self._clashes = self._clashes, {}
        if not review.ahead or review.landed:
            return []
        rivals = rivals_of(self._directory.read(), list_agents()[0])
        # Their branches, since a status lags: of two agents that commit at once, one has to see both.
        branches = [f"refs/heads/{rival.record.branch}" for rival in rivals]
        tips = reviewer.checkout.repository_git.refs(*branches) if rivals else {}
        for rival in rivals:
            if tip := tips.get(f"refs/heads/{rival.record.branch}"):
                pair = review.top.head, f"{rival.record.name} {tip}"
                self._clashes[pair] = (
                    known[pair] if pair in known else reviewer.clash_with(review, rival.record.name, tip)
                )
        return list(filter(None, self._clashes.values()))


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
