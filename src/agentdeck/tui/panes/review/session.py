"""Keeps one agent's review current. All git work happens off the event loop, one piece at a time."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.evidence import Evidence
from agentdeck.api.review import Notes
from agentdeck.api.work import FileChange
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import read_notes
from agentdeck.tui.context import Context
from agentdeck.tui.panes.review.diff_rows import DiffRows
from agentdeck.tui.state.watcher import DirectoryWatcher

if TYPE_CHECKING:
    from agentdeck.api.review import Review
    from agentdeck.git.review.reviewer import Reviewer
    from agentdeck.tui.panes.review.syntax import Highlighted

_REST_FACTOR, _LEAST_REST = 2, 0.2
_MAX_WATCHED = 2000  # beyond these, a running agent's status tells of changes
_MAX_CACHED = 16


@dataclass(frozen=True)
class Shown:
    reviewer: "Reviewer"
    review: "Review"
    checkpoint: int | None
    evidence: Evidence
    directories: frozenset[Path]
    carried: str  # in words
    check_warning: str | None


class ReviewSession:
    def __init__(self, ctx: Context, agent: Agent, on_shown: Callable[[], None]) -> None:
        self.agent = agent
        self.shown: Shown | None = None
        self.failure: str | None = None
        self.notes = Notes()
        self._ctx = ctx
        self._on_shown = on_shown
        self._checkpoint: int | None = None
        self._files_stale = self._evidence_stale = True
        self._loading = self._reading = self._closed = False
        self._rested_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._watcher: DirectoryWatcher | None = None
        self._unfolded: set[str] = set()  # large files that the user has asked to see
        self._diffs: dict[tuple[object, ...], Highlighted] = {}

    @property
    def directory(self) -> AgentDir:
        return AgentDir.for_key(self.agent.key)

    def follow(self, agent: Agent) -> None:
        """Call it while the pane is in view. Out of view, changes only pile up."""
        before, self.agent = self.agent.status, agent
        self._files_stale |= before.work != agent.status.work
        self._evidence_stale |= (before.queued, before.grants) != (agent.status.queued, agent.status.grants)
        if self._loading or self._closed or not (self._files_stale or self._evidence_stale):
            return
        if (rest := self._rested_at - time.monotonic()) > 0:
            self._timer = self._timer or asyncio.get_running_loop().call_later(rest, self._rested)
            return
        earlier = None if self._files_stale else self.shown
        self._loading, self._files_stale, self._evidence_stale = True, False, False
        work = partial(_load, agent, self._checkpoint, earlier, sync=not self.shown)
        self._ctx.jobs.run(work, partial(self._loaded, time.monotonic()), self._failed)

    def reload(self, *, files: bool = True) -> None:
        self._files_stale |= files
        self._evidence_stale = True
        if not self._loading and not self._timer:
            self._ctx.update_soon()

    def show_checkpoint(self, number: int | None) -> None:
        self._checkpoint, self._rested_at = number, 0.0
        self.reload()

    def is_folded(self, change: FileChange) -> bool:
        return change.large and change.path not in self._unfolded

    def toggle_fold(self, change: FileChange) -> None:
        self._unfolded ^= {change.path}

    def diff_of(self, change: FileChange) -> "Highlighted | None":
        """None until it has been read, and while it is folded."""
        if self.is_folded(change):
            return None
        key = change.path, change.old_blob, change.blob, change.old_mode, change.mode
        if key not in self._diffs and self.shown and not self._reading:

            def keep(diff: "Highlighted") -> None:
                self._reading = False
                self._diffs = {**dict(list(self._diffs.items())[-_MAX_CACHED:]), key: diff}

            self._reading = True
            self._ctx.jobs.run(partial(_read_diff, self.shown, change), keep)
        return self._diffs.get(key)

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        if self._watcher:
            self._watcher.close()

    def _rested(self) -> None:
        self._timer = None
        self._ctx.update_soon()

    def _loaded(self, began: float, shown: Shown) -> None:
        self._loading, self.failure = False, None
        self._rested_at = time.monotonic() + max(_REST_FACTOR * (time.monotonic() - began), _LEAST_REST)
        if self._closed or shown.checkpoint != self._checkpoint:
            self._rested_at = 0.0
            return
        self.shown = shown
        self.reread_notes()
        if not self._watcher or self._watcher.directories != shown.directories:
            if self._watcher:
                self._watcher.close()
            self._watcher = DirectoryWatcher(set(shown.directories), lambda _: self.reload())
        self._on_shown()

    def reread_notes(self) -> None:
        try:
            self.notes = read_notes(self.directory)
        except (UserError, OSError) as error:
            self.failure = str(error)

    def _failed(self, problem: str) -> None:
        self._loading, self.failure, self._rested_at = False, problem, time.monotonic() + 1


def _load(agent: Agent, checkpoint: int | None, earlier: Shown | None, *, sync: bool) -> Shown:
    from agentdeck.git.merge.refusals import describe_carried
    from agentdeck.git.review.reviewer import unignored_directories
    from agentdeck.git.snapshots.checkpoints import review_checkpoint
    from agentdeck.machine.review import work as reviewing  # the first frame needs none of these
    from agentdeck.machine.review.check import check_warning
    from agentdeck.machine.review.evidence import gather_evidence

    if earlier:
        look = agent, earlier.reviewer, earlier.review
        return replace(earlier, evidence=gather_evidence(*look), check_warning=check_warning(*look))
    reviewer = reviewing.open_reviewer(agent, sync=sync)
    if checkpoint is None:
        review = reviewing.review_work(reviewer)
        reviewing.mark_reviewed(agent, reviewer, review)
        reviewing.update_summary(agent, review)
    else:
        review = review_checkpoint(reviewer, checkpoint)
    branches = reviewer.checkout.common_dir / "refs/heads"
    directories = unignored_directories(reviewer, review.snapshots)[:_MAX_WATCHED]
    watched = frozenset((*directories, branches, branches / "agentdeck"))
    carried = describe_carried(reviewer.checkout, review) if review.carried else ""
    look = agent, reviewer, review
    return Shown(reviewer, review, checkpoint, gather_evidence(*look), watched, carried, check_warning(*look))


def _read_diff(shown: Shown, change: FileChange) -> "Highlighted":
    from agentdeck.git.review.patches import open_patch
    from agentdeck.tui.panes.review.syntax import Highlighted

    if not change.blob:
        note = "Git cannot take this in: it is unreadable, too large, or a repository with no commit."
        return Highlighted(change.path, DiffRows.note(note))
    try:
        rows = DiffRows(open_patch(shown.reviewer, shown.review, change))
    except UserError as error:
        rows = DiffRows.note(str(error))
    return Highlighted(change.path, rows or DiffRows.note("There is no text to show."))
