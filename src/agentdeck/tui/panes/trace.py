"""What agents ran, and what their sandboxes decided, as a live tree."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.trace import Entry, Only, Query
from agentdeck.system.throttle import Throttle
from agentdeck.tui.context import WHEEL_LINES, Context, ListKeys
from agentdeck.tui.dialogs.base import FactsDialog
from agentdeck.tui.engine.drawing import Line, Span, fit, joined, scrolled, tint, width_of
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import pill
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes import trace_entries
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.state.layout import Content, PaneKind
from agentdeck.tui.theme import labels

_LEAST_REST = 0.2
_REST_PER_SECOND_OF_WORK = 8
_WIDEST_OWNER = 24


class TracePane(ListKeys, PaneWidget):
    GROUPS = (Group.TRACE, Group.LISTS)

    def __init__(self, ctx: Context, host: PaneHost, content: Content) -> None:
        super().__init__(ctx, host, content)
        self.question = Query()
        self._filter = LineEditor()
        self._agents: dict[str, Agent] = {}
        self._entries: list[Entry] = []
        self._selected = self._top = 0
        self._answered: tuple[set[str], Query] | None = None  # what the entries are the answer to
        self._stale = self._reading = False
        self._rest = Throttle(self._read_if_due)
        self._to_oldest = False
        self._problem: str | None = None

    @property
    def everyone(self) -> bool:
        return self.content.view is PaneKind.ALL_TRACES

    @property
    def following(self) -> bool:
        return self.question.until is None

    @property
    def _is_answered(self) -> bool:
        return self._answered == (set(self._agents), self.question)

    def trace_changed(self, key: str) -> None:
        if key in self._agents:
            self._stale = True
            self._read_if_due()

    def catch_up(self) -> None:
        shown = self.ctx.roster.agents if self.everyone else filter(None, [self.agent])
        agents = {agent.key: agent for agent in shown}
        if agents.keys() != self._agents.keys() and not self.everyone:
            self._entries = []
            self.question = Query(text=self.question.text, only=self.question.only)
        self._stale |= any(old.stale and not agents.get(key, old).stale for key, old in self._agents.items())
        self._agents = agents
        self._read_if_due()

    def _read_if_due(self) -> None:
        """One read at a time. A flood of events gets a small share of the time; keys do not wait."""
        if self._reading or not self.on_screen:
            return
        if not self._is_answered or (self._stale and not self._rest.limit.delay()):
            self._reading, self._stale = True, False
            self.ctx.jobs.start_task(self._read(self._agents, self.question))
        elif self._stale:
            self._rest.request()

    async def _read(self, agents: dict[str, Agent], question: Query) -> None:
        started = time.monotonic()
        try:
            entries = await asyncio.to_thread(self.ctx.machine.trace_window, list(agents.values()), question)
            self._problem = None
        except (UserError, OSError) as error:
            entries, self._problem = [], str(error)
        self._reading, self._answered = False, (set(agents), question)
        if agents.keys() == self._agents.keys():
            self._take(entries)
        self._rest.limit.take_turn(max(_LEAST_REST, (time.monotonic() - started) * _REST_PER_SECOND_OF_WORK))
        self.redraw()
        self._read_if_due()

    def _take(self, entries: list[Entry]) -> None:
        """The selection keeps its entry, and its place on the screen."""
        current = self._current
        place = len(entries) - 1
        if self._to_oldest:
            place, self._to_oldest = 0, not self._is_answered
        elif current and entries and not self.following:
            distances = [
                (entry.identity != current.identity, abs(entry.event.time - current.event.time))
                for entry in entries
            ]
            place = distances.index(min(distances))
        self._top += place - self._selected
        self._entries, self._selected = entries, max(place, 0)

    @property
    def _current(self) -> Entry | None:
        return self._entries[self._selected] if self._selected < len(self._entries) else None

    # Drawing.

    def top_labels(self) -> Labels:
        styles, agent = self.styles, self.agent
        whose = (
            [("all agents", styles.text)]
            if self.everyone or not agent
            else labels.marked_name(agent, styles, styles.text)
        )
        state = ("live", styles.muted) if self.following else (" paused ", pill(styles.waiting))
        return [("Trace", self.title_pen), (" · ", styles.muted), *whose], [state]

    def bottom_labels(self) -> Labels:
        styles, question = self.styles, self.question
        text: list[Span] = []
        if self.editor:
            text = [
                ("/", styles.accent),
                *self.field(self._filter, 4, self.box.height - 1, min(24, self.box.width - 8)),
            ]
        elif question.text:
            text = [("/", styles.accent), (question.text, styles.text)]
        only = [(f"only {question.only}", styles.waiting)] if question.only is not Only.ALL else []
        busy = [("searching…", styles.muted)] if question.filtered and not self._is_answered else []
        return joined([text, only], (" · ", styles.muted)), busy

    def footer_actions(self) -> Sequence[str]:
        keys = "details", "unfold", "filter_text", "only_failed", "only_blocked", "all_agents", "follow"
        return super().footer_actions() or keys

    def _owner(self, entry: Entry) -> Line:
        agent = self.ctx.roster.get(entry.agent)
        return labels.marked_name(agent, self.styles, self.styles.working) if agent and self.everyone else []

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        if self._problem:
            return self.explain(("The trace cannot be read", styles.error), self._problem)
        if not self._entries and not self._is_answered:
            return ()
        if not self._entries and self.question.filtered:
            return self.explain(
                ("Nothing matches", styles.strong), hints=[self.hint("clear_filters", "clear the filters")]
            )
        if not self._entries:
            return self.explain(
                ("Nothing has run yet", styles.strong), "Every program that starts shows up here."
            )
        self._top = scrolled(self._top, self._selected, height, len(self._entries))
        shown = self._entries[self._top : self._top + height]
        owners = [self._owner(entry) for entry in shown]
        owner_width = min(max(map(width_of, owners)), _WIDEST_OWNER)
        lines: list[Line] = []
        for number, (entry, owner) in enumerate(zip(shown, owners, strict=True), self._top):
            column = [*fit(owner, owner_width), (" ", styles.text)] if owner_width else []
            line = trace_entries.entry_line(
                entry, entry.identity in self.question.unfolded, column, styles, width - 2
            )
            if number == self._selected and self.has_keyboard:
                lines.append(tint(fit([("▌", styles.accent), *line], width), styles.selection))
            else:
                lines.append([(" ", styles.text), *line])
        return lines

    # Input.

    def _select(self, place: int) -> None:
        """Pauses, and centres the window of entries on this one."""
        if not self._entries:
            return
        self._selected = min(max(place, 0), len(self._entries) - 1)
        above = self._entries[self._selected :: -1]
        top_level = next((entry for entry in above if not entry.depth), above[-1])
        until = self.question.until or max(self.ctx.now(), top_level.event.time)
        self.question = replace(self.question, around=top_level.event.time, until=until)

    def move_by(self, count: int) -> None:
        if count < 0 or not self.following:
            self._select(self._selected + count)

    def point(self, pointer: Pointer) -> None:
        if pointer.wheel:
            self.move_by(pointer.wheel * WHEEL_LINES)
        elif pointer.clicked and 0 <= self._top + pointer.y - 1 < len(self._entries):
            self._select(self._top + pointer.y - 1)
            if entry := self._current:
                self.question = replace(self.question, unfolded=self.question.unfolded ^ {entry.identity})

    def do_top(self) -> None:
        self._select(0)
        self._to_oldest = True
        self.question = replace(self.question, around=0)

    def do_bottom(self) -> None:
        self._selected = max(len(self._entries) - 1, 0)
        self.question = replace(self.question, around=None, until=None)

    def do_follow(self) -> None:
        if self.following:
            self.question = replace(self.question, until=self.ctx.now())
        else:
            self.do_bottom()

    def do_unfold(self) -> None:
        entry = self._current
        if entry and entry.descendants:
            self._select(self._selected)
            self.question = replace(self.question, unfolded=self.question.unfolded | {entry.identity})

    def do_fold(self) -> None:
        entry = self._current
        if not entry:
            return
        if entry.identity not in self.question.unfolded and entry.depth:
            self._select(
                max((n for n in range(self._selected) if self._entries[n].depth < entry.depth), default=0)
            )
        self.question = replace(
            self.question, unfolded=self.question.unfolded - {self._entries[self._selected].identity}
        )

    def do_details(self) -> None:
        ctx, entry = self.ctx, self._current
        if entry and entry.routine:
            self.do_unfold()
        elif entry and (agent := ctx.roster.get(entry.agent)):
            dialog = FactsDialog(ctx, "Trace entry", trace_entries.facts(entry, agent, self.styles))
            ctx.open_dialog(dialog)
            ctx.jobs.run(
                partial(ctx.machine.namespaces, agent),
                lambda found: dialog.add(trace_entries.namespace_facts(found)),
            )

    def _filter_by(self, text: str, only: Only) -> None:
        self.question = replace(self.question, text=text, only=only, around=None, until=None)

    def do_only_failed(self) -> None:
        self._filter_by(self.question.text, Only.ALL if self.question.only is Only.FAILED else Only.FAILED)

    def do_only_blocked(self) -> None:
        self._filter_by(self.question.text, Only.ALL if self.question.only is Only.BLOCKED else Only.BLOCKED)

    def do_clear_filters(self) -> None:
        self._filter = LineEditor()
        self._filter_by("", Only.ALL)

    def do_filter_text(self) -> None:
        self.editor = self._filter

    def edited(self) -> None:
        self._filter_by(self._filter.text, self.question.only)

    def do_accept(self) -> None:
        self.editor = None

    def do_cancel(self) -> None:
        self.editor, self._filter = None, LineEditor()
        self.edited()

    def do_all_agents(self) -> None:
        self.content = Content(PaneKind.TRACE if self.everyone else PaneKind.ALL_TRACES)
        self.host.show_here(self.content)
