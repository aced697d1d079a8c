"""Keeps the summary of an agent's changes current, and saves a checkpoint after each turn."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import NoticeCode, State, Status
from agentdeck.api.clashes import rivals_of
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import LastReview
from agentdeck.api.review import Review, Snapshots
from agentdeck.api.work import Clash, Work
from agentdeck.git.review.clashes import find_clashes
from agentdeck.git.review.joint import for_each, joined, pairs
from agentdeck.git.review.reviewer import Reviewer, unignored_directories
from agentdeck.git.review.target import default_target
from agentdeck.git.shared_sandbox import sharing_sandboxes
from agentdeck.git.snapshots.checkpoints import save_checkpoint
from agentdeck.git.worktree.nested import warning_of_nested
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.link.values import pack
from agentdeck.runner.session import Session
from agentdeck.runner.work.environments import relocate_environments
from agentdeck.runner.work.watch import WorktreeWatch
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system.causes import cause_of
from agentdeck.system.throttle import RateLimit

_SETTLE = 0.15
_SYNC_PATIENCE = 5.0  # when many agents commit at once, each sync takes seconds
# Each look earns a rest, so that looking takes a tenth of the time at most. A short burst may owe it.
_REST_FACTOR, _REST_OWED, _LONGEST_REST = 9, 20.0, 60.0
_SHOWN_REST_FACTOR, _SHOWN_SECONDS = 2, 60.0  # while a review pane shows the work
# After a failed look, or with nothing to tell of changes, it looks unasked: ever less often.
_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 60.0

log = logging.getLogger(__name__)


class DiffMonitor:
    def __init__(self, directory: AgentDir, workspaces: list[Workspace], session: Session) -> None:
        self.work: Work | None = None
        self._directory = directory
        self.workspaces: list[Workspace] = []
        self._session = session
        self._stale, self._turn_ended = asyncio.Event(), asyncio.Event()
        self._watches: list[WorktreeWatch] = []
        self._syncs_at_rest: list[asyncio.Event] = []
        self._clashes: dict[tuple[str, str, str], Clash | None] = {}  # by our head, and their name and head
        self._unsaved = self._heard = True
        self._directories: list[list[Path]] = []
        self._warnings: set[str] = set()  # of repositories that the agent has made
        self._told: set[str] = set()
        self._review: Review | None = None
        self._shown_until = 0.0
        self._gave_way = False  # the last look, to a sync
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

    def wait_for_a_sync(self) -> asyncio.Event:
        """Looks wait a little for this event to be set. One in the middle of a sync would be in vain."""
        self._syncs_at_rest.append(asyncio.Event())
        return self._syncs_at_rest[-1]

    def look_again(self) -> None:
        self._unsaved = self._heard = True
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
                for at_rest in self._syncs_at_rest:
                    await _wait(at_rest, _SYNC_PATIENCE)
                for watch in self._watches:
                    watch.rearm()
                label = "turn" if self._turn_ended.is_set() else label
                self._unsaved = not label and self._unsaved
                self._stale.clear()
                self._turn_ended.clear()
                began, before = time.monotonic(), self.work
                heard, self._heard = self._heard, False
                # Never twice in a row, or an agent that commits all the time would have no summary.
                may_give_way = not (label or self._gave_way or self._is_syncing())
                self._gave_way = False
                look = partial(self._look, label, heard=heard, may_give_way=may_give_way)
                self.work, directories = await asyncio.to_thread(look)
                label = label if self.work.problem else None  # a checkpoint that failed is still owed
                self._session.changed()
                self._tell_of_nested()
                for watch, own in zip(self._watches, directories, strict=False):
                    watch.cover(own)
                is_watched = all(watch.complete for watch in self._watches)
                factor = _SHOWN_REST_FACTOR if began < self._shown_until else _REST_FACTOR
                limit.take_turn(min(factor * (time.monotonic() - began), _LONGEST_REST))
                retry = min(retry * 2, _SLOWEST_RETRY) if self.work == before else _FIRST_RETRY
                self._unsaved |= not is_watched
                self._heard |= not is_watched or bool(self.work.problem)
                if self._gave_way:
                    self.look_again()
                await _wait(self._stale, retry if self.work.problem or not is_watched else None)
                rest = _SETTLE if self._gave_way else max(limit.delay(), _SETTLE)
        finally:
            for watch in self._watches:
                watch.close()

    def _is_syncing(self) -> bool:
        return not all(at_rest.is_set() for at_rest in self._syncs_at_rest)

    async def finish(self) -> None:
        """Once the agent has ended, and its commits are imported."""
        self._task.cancel()
        self.work, _ = await asyncio.to_thread(self._look, "end of the run")
        self._tell_of_nested()

    def _tell_of_nested(self) -> None:
        told, self._told = self._told, self._warnings
        for sentence in told - self._told:
            self._session.retract(sentence)
        for sentence in self._told - told:
            self._session.notice(NoticeCode.SYNC, sentence)

    @sharing_sandboxes()
    def _look(
        self, label: str | None, *, heard: bool = True, may_give_way: bool = False
    ) -> tuple[Work, list[list[Path]]]:
        """Also returns the directories to watch, for each repository.

        Unless it has `heard` of a change, it keeps the last review if that is of the same files and base.
        It also does if it `may_give_way` and a sync has begun meanwhile, which is about to outdate a new one.
        """
        try:
            reviewer = Reviewer(*self.workspaces)
            if label or not self.work:
                relocate_environments(self._directory.read_record(), reviewer)
            states = dict(zip(reviewer.parts, for_each(reviewer, Reviewer.snapshots), strict=True))
            if label:
                first, *others = states.values()
                save_checkpoint(reviewer, first, label, *others)
            if self.work and self._review:
                self._gave_way = may_give_way and self._is_syncing()
                if self._gave_way or (not heard and _still_holds(self._review, states)):
                    return self.work, self._directories
            review = self._review = joined(
                reviewer, for_each(reviewer, lambda each: each.review(states[each]))
            )
            self._directories = [unignored_directories(*each) for each in states.items()]
            warnings = map(warning_of_nested, (each.workspace for each in states), self._directories)
            self._warnings = set(filter(None, warnings))
            return review.in_brief(self._find_clashes(reviewer, review)), self._directories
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
        agent = self._directory.read()
        rivals = [part for rival in rivals_of(agent, list_agents()[0]) for part in rival.record.parts]
        for record, (each, part) in zip(agent.record.parts, pairs(reviewer, review), strict=False):
            if not part.ahead or part.landed:
                continue
            # Their branches, since a status lags: of two agents that commit at once, one has to see both.
            names = {
                f"refs/heads/{rival.branch}": rival.name for rival in rivals if rival.repo == record.repo
            }
            tips = each.checkout.repository_git.refs(*names) if names else {}
            keys = [(part.top.head, name, tips[branch]) for branch, name in names.items() if branch in tips]
            unknown = {name: tip for head, name, tip in keys if (head, name, tip) not in known}
            found = {
                clash.name: replace(clash, repo=record.repo if part.prefix else "")
                for clash in find_clashes(each.store, part, unknown)
            }
            self._clashes |= {key: known[key] if key in known else found.get(key[1]) for key in keys}
        return list(filter(None, self._clashes.values()))


def _still_holds(review: Review, states: dict[Reviewer, Snapshots]) -> bool:
    now = [(snapshots, default_target(each.checkout).commit) for each, snapshots in states.items()]
    return now == [(part.snapshots, part.origins[0]) for part in review.each]


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
