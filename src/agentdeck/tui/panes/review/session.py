"""Keeps one agent's review current, with the user's notes on it.

The machine is asked in the background, for one review at a time, and with a rest after each. A running
agent's status says when its work has changed, and the review then builds on the look that its runner has just
taken. For an agent with no runner, the machine watches the worktree while a session is open.

An edit of the notes shows at once. It reaches the machine in the order of the edits, and the machine's copy
replaces ours only when no edit is still on its way.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from agentdeck.api.agent import Agent
from agentdeck.api.evidence import Evidence
from agentdeck.api.machine import Machine
from agentdeck.api.review import Comment, Notes, Review
from agentdeck.api.work import FileChange
from agentdeck.system.throttle import Throttle
from agentdeck.tui.context import Context
from agentdeck.tui.panes.review.read_diff import DiffCache

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

T = TypeVar("T")

_REST_FACTOR, _LEAST_REST = 2, 0.2
_REST_AFTER_FAILURE = 1.0


@dataclass(frozen=True)
class Shown:
    review: Review
    checkpoint: int | None
    evidence: Evidence
    carried: str  # in words
    check_warning: str | None
    into: str | None = None  # the target that the user has picked


class ReviewSession:
    def __init__(self, ctx: Context, agent: Agent, on_shown: Callable[[], None]) -> None:
        self.agent = agent
        self.shown: Shown | None = None
        self.failure: str | None = None
        self.notes = Notes()
        self._ctx = ctx
        self._on_shown = on_shown
        self._checkpoint: int | None = None
        self._into: str | None = None
        self._files_stale = self._evidence_stale = True
        self._needs_fresh_look = True  # the runner's last look may be from before something that we did
        self._loading = self._closed = False
        self._rest = Throttle(ctx.update_soon)
        self._notes_asked = self._notes_answered = 0
        self._unfolded: set[str] = set()  # large files that the user has asked to see
        self._diffs = DiffCache(ctx)
        ctx.roster.watch_work(agent.key)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._ctx.roster.unwatch_work(self.agent.key)
        self._rest.cancel()

    # The review.

    def follow(self, agent: Agent) -> None:
        """Call it while the pane is in view. Out of view, changes only pile up."""
        self._files_stale |= self.agent.stale and not agent.stale  # its machine is back
        before, self.agent = self.agent.status, agent
        self._files_stale |= before.work != agent.status.work
        self._evidence_stale |= (before.queued, before.grants) != (agent.status.queued, agent.status.grants)
        if self._loading or self._closed or not (self._files_stale or self._evidence_stale):
            return
        if self._rest.limit.delay():
            self._rest.request()
        else:
            self._load()

    def reload(self, *, fresh: bool = True) -> None:
        self._files_stale = True
        self._needs_fresh_look |= fresh
        self.reload_evidence()

    def reload_evidence(self) -> None:
        self._evidence_stale = True
        if not self._loading and not self._rest.pending:
            self._ctx.update_soon()

    def show_checkpoint(self, number: int | None) -> None:
        self._checkpoint = number
        self._rest.cancel()
        self._rest.limit.take_turn(rest=0)
        self.reload()

    def show_against(self, target: str) -> None:
        """The old review goes at once, so that a quick key cannot land on the old target."""
        self._into, self.shown = target, None
        self.show_checkpoint(None)

    def _load(self) -> None:
        machine, agent, began = self._ctx.machine, self.agent, time.monotonic()
        if self.shown and not self._files_stale:
            read = partial(_with_new_evidence, machine, agent, self.shown)
        else:
            read = partial(
                _read_review, machine, agent, self._checkpoint, self._into, fresh=self._needs_fresh_look
            )
        self._loading = True
        self._files_stale = self._evidence_stale = self._needs_fresh_look = False
        edits_before = self._notes_answered

        def loaded(found: tuple[Shown, Notes]) -> None:
            shown, notes = found
            self._loading, self.failure = False, None
            if self._closed or (shown.checkpoint, shown.into) != (self._checkpoint, self._into):
                return
            self._rest.limit.take_turn(max(_REST_FACTOR * (time.monotonic() - began), _LEAST_REST))
            if shown.into and not self.shown:
                key = self._ctx.settings.keymap.show("land")
                self._ctx.inform(f"This is now the change for {shown.review.base}. {key} lands it.")
            self.shown = shown
            if self._notes_asked == edits_before:
                self.notes = notes
            else:  # they may have been read before an edit arrived
                self._reread_notes()
            self._on_shown()

        def failed(problem: str) -> None:
            self._loading, self.failure = False, problem
            if self._into:  # it may be gone
                self._ctx.complain(problem)
                self._into, self._files_stale = None, True
            self._rest.limit.take_turn(_REST_AFTER_FAILURE)

        self._ctx.jobs.run(lambda: (read(), machine.notes(agent)), loaded, failed)

    # Diffs.

    def is_folded(self, change: FileChange) -> bool:
        return change.large and change.path not in self._unfolded

    def toggle_fold(self, change: FileChange) -> None:
        self._unfolded ^= {change.path}

    def diff_of(self, change: FileChange) -> "Highlighted | None":
        """None until it has been read, and while it is folded."""
        if self.is_folded(change) or not self.shown:
            return None
        return self._diffs.of_change(self.agent, self.shown.review, change)

    # Notes.

    def mark_viewed(self, path: str, version: str) -> None:
        self.notes.viewed[path] = version
        self.edit_notes(partial(self._ctx.machine.mark_viewed, self.agent, path, version))

    def replace_comment(self, old: Comment | None, new: Comment | None) -> None:
        self.notes.comments = [each for each in self.notes.comments if each != old]
        if new:
            self.notes.comments.append(new)
        self.edit_notes(partial(self._ctx.machine.replace_comment, self.agent, old, new))

    def edit_notes(self, edit: Callable[[], T], then: Callable[[T], object] | None = None) -> None:
        """`edit` is a call that changes the machine's copy."""
        self._ctx.jobs.run(edit, then, lane=self._notes_lane)
        self._reread_notes()

    @property
    def _notes_lane(self) -> str:
        return f"notes of {self.agent.key}"

    def _reread_notes(self) -> None:
        def take(notes: Notes) -> None:
            self._notes_answered += 1
            if self._notes_answered == self._notes_asked:
                self.notes = notes

        def failed(problem: str) -> None:
            self._notes_answered += 1
            self.failure = problem

        self._notes_asked += 1
        self._ctx.jobs.run(partial(self._ctx.machine.notes, self.agent), take, failed, lane=self._notes_lane)


# These block.


def _read_review(
    machine: Machine, agent: Agent, checkpoint: int | None, into: str | None, *, fresh: bool
) -> Shown:
    if checkpoint is None:
        review, carried = machine.show_review(agent, into=into, fresh=fresh)
    else:
        review, carried = machine.review_checkpoint(agent, checkpoint), ""
    return Shown(
        review,
        checkpoint,
        machine.evidence(agent, review),
        carried,
        machine.check_warning(agent, review),
        into,
    )


def _with_new_evidence(machine: Machine, agent: Agent, shown: Shown) -> Shown:
    review = shown.review
    return replace(
        shown, evidence=machine.evidence(agent, review), check_warning=machine.check_warning(agent, review)
    )
