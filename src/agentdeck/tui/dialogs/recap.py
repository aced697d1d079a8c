"""What has become of each agent, and the ways on from there."""

from collections.abc import Callable, Sequence
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.evidence import Evidence
from agentdeck.api.recap import (
    ENDINGS,
    Outcome,
    describe_evidence,
    describe_outcome,
    describe_setbacks,
    in_order,
    outcome_of,
)
from agentdeck.api.screen import Pen
from agentdeck.api.text import format_duration
from agentdeck.tui.context import Context, ListKeys
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.engine.drawing import Line, fit, tint, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.state.jobs import ignore
from agentdeck.tui.theme import badges, labels

_ANSWER_LINES, _SELECTED_ANSWER_LINES = 2, 12


class RecapDialog(ListKeys, Dialog):
    GROUPS = (Group.RECAP, Group.LISTS, Group.DIALOGS)
    WIDTH = 100

    def __init__(
        self,
        ctx: Context,
        visit: Callable[[str], None],
        unblock: Callable[[Agent], None],
        resume: Callable[[Agent], None],
    ) -> None:
        super().__init__(ctx, "Meanwhile")
        self._visit, self._unblock, self._resume = visit, unblock, resume
        self._keys = [agent.key for agent in in_order(ctx.roster.agents)]  # no row moves under the selection
        self._selected = self._top = self._below = 0
        self._shown: Agent | None = None  # the selected one, as it was drawn
        self._evidence: dict[str, Evidence] = {}
        for agent in self._agents:
            if outcome_of(agent.status) is Outcome.FINISHED and agent.record.branch:
                ctx.jobs.run(
                    partial(self._gather, agent), partial(self._gathered, agent), ignore, lane="recap"
                )

    @property
    def _agents(self) -> list[Agent]:
        return list(filter(None, map(self.ctx.roster.get, self._keys)))

    def _gather(self, agent: Agent) -> Evidence | None:
        machine = self.ctx.machine
        return machine.evidence(agent, machine.review(agent)) if self._is_wanted else None

    @property
    def _is_wanted(self) -> bool:
        return self.ctx.dialog is self or not self._shown

    def _gathered(self, agent: Agent, evidence: Evidence | None) -> None:
        if evidence:
            self._evidence[agent.key] = evidence
            self.ctx.update_soon()

    # Drawing.

    def corner_label(self) -> Line:
        return [(f"↓ {self._below} more", self.styles.muted)] if self._below else []

    def key_hints(self) -> Sequence[Line]:
        hints = [self.hint(action) for action in self.footer_actions()[:-1]]
        return [*hints, self.hint("cancel", "close")]

    def footer_actions(self) -> Sequence[str]:
        status = self._shown and self._shown.status
        blocked = ("allow_and_retry", "dismiss") if status and status.blocked else ()
        return (
            *blocked,
            *(("resume_selected",) if status and status.state.ended else ()),
            "open_agent",
            "cancel",
        )

    def body(self, width: int, height: int) -> Sequence[Line]:
        agents = self._agents
        if not agents:
            self._shown = None
            return [[(" There are no agents.", self.styles.muted)]]
        self._selected = min(self._selected, len(agents) - 1)
        self._shown = agents[self._selected]
        entries = [self._entry(agent, width, agent is self._shown) for agent in agents]
        self._top = min(self._top, self._selected)
        while self._top < self._selected and sum(map(len, entries[self._top : self._selected + 1])) > height:
            self._top += 1
        lines: list[Line] = []
        self._below = 0
        for entry in entries[self._top :]:
            self._below += len(lines) >= height
            lines += entry
        return lines[:height]

    def _entry(self, agent: Agent, width: int, selected: bool) -> list[Line]:
        styles, status, outcome = self.styles, agent.status, outcome_of(agent.status)
        pen, room = self._pen(outcome), width - 5
        work = badges.summary(status.work, styles) if status.work and outcome is not Outcome.LANDED else []
        age = f"  {format_duration(self.ctx.now() - status.since)} ago ", styles.muted
        shape = labels.shape(agent, styles)[0], pen
        name = labels.marked_name(agent, styles)
        heading = [shape, (" ", pen), *name, (f"  {outcome.words}", pen)]
        details: list[Line] = [
            line for text in describe_outcome(status, labels.blocked_words) for line in wrap(text, pen, room)
        ]
        details += [line for text in describe_setbacks(agent) for line in wrap(text, styles.error, room)]
        if status.last_answer and (selected or outcome in ENDINGS):
            details += self._answer(
                status.last_answer, room, _SELECTED_ANSWER_LINES if selected else _ANSWER_LINES
            )
        if agent.key in self._evidence:
            for text, code in describe_evidence(self._evidence[agent.key]):
                details.append(
                    [(text, styles.muted if code is None else styles.error if code else styles.done)]
                )
        lines = [fit(heading, width - 1, [*work, age]), *([("  ", pen), *line] for line in details)]
        marked = [fit([("▌" if selected else " ", styles.accent), *line], width) for line in lines]
        return [tint(line, styles.selection) if selected else line for line in marked]

    def _answer(self, answer: str, width: int, limit: int) -> list[Line]:
        styles = self.styles
        parts = [part for part in answer[: width * (limit + 1)].split("\n") if part.strip()]
        rows: list[Line] = [row for part in parts for row in wrap(part, styles.text, width - 4)]
        if len(rows) > limit:
            rows[limit - 1 :] = [[*rows[limit - 1], (" …", styles.muted)]]
        return [[("│ ", styles.border), *row] for row in rows]

    def _pen(self, outcome: Outcome) -> Pen:
        styles = self.styles
        pens = {
            **dict.fromkeys((Outcome.WAITING, Outcome.BLOCKED, Outcome.CUT_OFF), styles.waiting),
            Outcome.FAILED: styles.error,
            Outcome.FINISHED: styles.done,
            Outcome.WORKING: styles.working,
        }
        return pens.get(outcome, styles.muted)

    # Input.

    def move_by(self, count: int) -> None:
        agents = self._agents
        self._selected = max(min(self._selected + count, len(agents) - 1), 0)
        self._shown = agents[self._selected] if agents else None

    def point(self, pointer: Pointer) -> None:
        self.move_by(pointer.wheel)

    def do_open_agent(self) -> None:
        self.ctx.close_dialog()
        if self._shown:
            self._visit(self._shown.key)

    def do_allow_and_retry(self) -> None:
        if self._shown:
            self._unblock(self._shown)

    def do_dismiss(self) -> None:
        if self._shown and self._shown.status.blocked:
            dismiss = partial(self.ctx.machine.dismiss_blocked, self._shown)
            self.ctx.jobs.run(dismiss, lambda _: self.ctx.roster.rescan())

    def do_resume_selected(self) -> None:
        if self._shown:
            self._resume(self._shown)
