"""A column for each agent that has the task: its evidence, its files, and its diff of the chosen file."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.groups import ComparedFile, group_of, group_title
from agentdeck.tui.context import WHEEL_LINES, Context, ListKeys
from agentdeck.tui.dialogs.questions import Confirmation
from agentdeck.tui.engine.drawing import Line, fit, joined, padded, scrolled, tint, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.panes.compare import columns
from agentdeck.tui.panes.compare.session import Column, CompareSession
from agentdeck.tui.panes.review import parts
from agentdeck.tui.state.layout import Content
from agentdeck.tui.theme import labels

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_LEAST_COLUMN = 34


class ComparePane(ListKeys, PaneWidget):
    GROUPS = (Group.COMPARE, Group.LISTS)

    def __init__(self, ctx: Context, host: PaneHost, content: Content, go_to: Callable[[str], None]) -> None:
        super().__init__(ctx, host, content)
        self._go_to = go_to
        self._session = CompareSession(ctx)
        self._chosen_key: str | None = None
        self._path: str | None = None
        self._against_chosen = False
        self._first_column = self._first_file = self._top = 0
        self._in_view: list[Column] = []
        self._file_at_line: dict[int, str] = {}

    @property
    def _chosen(self) -> Column | None:
        found = {column.agent.key: column for column in self._session.columns}
        keys = self._chosen_key, self.agent and self.agent.key
        return next((found[key] for key in keys if key in found), None)

    @property
    def _file_number(self) -> int:
        return next((number for number, file in enumerate(self._session.files) if file.path == self._path), 0)

    # Keeping up.

    def catch_up(self) -> None:
        if self.on_screen:
            members = group_of(self.agent, self.ctx.roster.agents) if self.agent else []
            self._session.follow(members if len(members) > 1 else ())

    def depends_on(self, keys: Collection[str]) -> bool:
        return any(column.agent.key in keys for column in self._session.columns)

    def trace_changed(self, key: str) -> None:
        self._session.reload(key, files=False)

    def work_touched(self, key: str) -> None:
        self._session.reload(key)

    def release(self) -> None:
        self._session.close()

    # Drawing.

    def top_labels(self) -> Labels:
        members, styles = [column.agent for column in self._session.columns], self.styles
        if not members:
            return [("Compare", self.title_pen)], ()
        count, first = labels.counted(len(members), "agent"), self._first_column
        if len(self._in_view) < len(members):
            count = f"{first + 1}–{first + len(self._in_view)} of {count}"
        return [("Compare ", self.title_pen), (group_title(members), styles.text)], [(count, styles.muted)]

    def footer_actions(self) -> Sequence[str]:
        return (
            ("keep_one", "next_column", "next_compared", "against_chosen", "check_all", "open_column")
            if self._chosen
            else ()
        )

    def body(self, width: int, height: int) -> Sequence[Line]:
        self.catch_up()
        styles, everyone, chosen = self.styles, self._session.columns, self._chosen
        if not chosen:
            return self.explain(
                ("Nothing to compare", styles.strong),
                "No other agent has this one's task. "
                "In the form for a new task, press space on each agent that is to get it.",
                [self.hint("new_task"), self.hint("close_pane")],
            )
        count = max(min(len(everyone), (width + 1) // (_LEAST_COLUMN + 1)), 1)
        self._first_column = first = scrolled(
            self._first_column, everyone.index(chosen), count, len(everyone)
        )
        self._in_view = shown = everyone[first : first + count]
        each, now = (width + 1) // count - 1, self.ctx.now()
        blocks = [
            [columns.title(column, each, styles, now, chosen=column is chosen), *facts]
            for column, facts in zip(
                shown, columns.facts(shown, each, max(height // 3, 4), styles), strict=True
            )
        ]
        lines = self._side_by_side(blocks, each)
        lines += self._file_lines(len(lines), width, each, max(height // 5, 2))
        return [*lines, *self._diff_lines(width, each, height - len(lines))]

    def _side_by_side(self, blocks: Sequence[Sequence[Line]], each: int, height: int = 0) -> list[Line]:
        height = height or max(map(len, blocks))
        rows = zip(*(padded(block[:height], height) for block in blocks), strict=True)
        return [joined((fit(cell, each) for cell in row), ("│", self.styles.border)) for row in rows]

    def _file_lines(self, y: int, width: int, each: int, height: int) -> list[Line]:
        files, styles, number = self._session.files, self.styles, self._file_number
        self._first_file = top = scrolled(self._first_file, number, height, len(files))
        shown = files[top : top + height]
        self._file_at_line = {line: file.path for line, file in enumerate(shown, y + 1)}
        differ = sum(not file.is_same for file in files)
        aside = f"{number + 1}/{len(files)} · {differ} not the same" if files else "none changed"
        places = range(self._first_column, self._first_column + len(self._in_view))
        blocks = [
            [self._file_cell(file, place, each, file is files[number]) for file in shown] for place in places
        ]
        return [parts.heading("Files", width, styles, aside), *self._side_by_side(blocks, each)]

    def _file_cell(self, file: ComparedFile, place: int, width: int, chosen: bool) -> Line:
        styles = self.styles
        if change := file.changes[place]:
            line = parts.file_line(change, width, styles, chosen=chosen, viewed=False, comments=0)
            return [line[0], ("= ", line[1][1]), *line[2:]] if file.is_same and len(line) > 2 else line
        line = fit([("▌" if chosen else " ", styles.accent), (f"  ·  {file.path}", styles.muted)], width)
        return tint(line, styles.selection) if chosen else line

    def _diff_lines(self, width: int, each: int, height: int) -> list[Line]:
        chosen, styles, rows = self._chosen, self.styles, height - 1
        if not self._session.files or not chosen or rows < 1:
            return []
        file = self._session.files[self._file_number]
        diffs = [self._diff(column, chosen, file) or "Reading…" for column in self._in_view]
        read = [diff for diff in diffs if not isinstance(diff, str)]
        last_top = max((columns.last_top(diff, each, rows, styles) for diff in read), default=0)
        self._top = top = min(self._top, last_top)
        blocks = [
            [[(" ", styles.text), *line] for line in wrap(diff, styles.muted, each - 2)]
            if isinstance(diff, str)
            else columns.diff_lines(diff, top, each, rows, styles)
            for diff in diffs
        ]
        aside = f"the others against {chosen.agent.label}" if self._against_chosen else "against the base"
        if last_top > top:
            aside += f" · ↓ {last_top - top} more"
        return [parts.heading(file.path, width, styles, aside), *self._side_by_side(blocks, each, rows)]

    def _diff(self, column: Column, chosen: Column, file: ComparedFile) -> "Highlighted | str | None":
        """Or the reason why there is none. None while it is being read."""
        session = self._session
        if not column.review:
            return column.failure
        if self._against_chosen and column is not chosen:
            return session.diff_against(column, chosen, file.path)
        change = file.changes[session.columns.index(column)]
        if not change:
            return "It leaves this file alone."
        return (
            "This is too large to show here. Its review has it."
            if change.large
            else session.diff_of(column, change)
        )

    # Input.

    def move_by(self, count: int) -> None:
        self._top = max(self._top + count, 0)

    def point(self, pointer: Pointer) -> None:
        self.move_by(pointer.wheel * WHEEL_LINES)
        if pointer.clicked and self._in_view:
            place = pointer.x * len(self._in_view) // self.box.width
            self._chosen_key = self._in_view[place].agent.key
            if path := self._file_at_line.get(pointer.y - 1):
                self._path, self._top = path, 0

    def _step_column(self, by: int) -> None:
        if chosen := self._chosen:
            everyone = self._session.columns
            self._chosen_key = everyone[(everyone.index(chosen) + by) % len(everyone)].agent.key

    def _step_file(self, by: int) -> None:
        if files := self._session.files:
            self._path, self._top = files[(self._file_number + by) % len(files)].path, 0

    def do_next_column(self) -> None:
        self._step_column(1)

    def do_previous_column(self) -> None:
        self._step_column(-1)

    def do_next_compared(self) -> None:
        self._step_file(1)

    def do_previous_compared(self) -> None:
        self._step_file(-1)

    def do_against_chosen(self) -> None:
        self._against_chosen, self._top = not self._against_chosen, 0

    def do_open_column(self) -> None:
        if chosen := self._chosen:
            self._visit(chosen.agent)

    def _visit(self, agent: Agent) -> None:
        self.host.close(self)
        self._go_to(agent.key)

    def do_check_all(self) -> None:
        """One after another, so that they do not disturb each other."""
        machine = self.ctx.machine

        def check(agent: Agent) -> str:
            machine.run_check(agent, machine.review(agent), lambda _: None)
            return agent.key

        for agent in (column.agent for column in self._session.columns):
            label = f"Checking {agent.label}"
            if all(each.label != label for each in self.ctx.jobs.shown):
                self.ctx.jobs.run(
                    partial(check, agent), self._session.reload, label=label, lane="compare checks"
                )

    def do_keep_one(self) -> None:
        ctx, chosen = self.ctx, self._chosen
        if not chosen:
            return
        others = [column.agent for column in self._session.columns if column is not chosen]

        def keep() -> None:
            self._visit(chosen.agent)
            for agent in others:
                label = f"Removing {agent.label}"
                ctx.jobs.run(
                    partial(ctx.machine.remove, agent),
                    lambda _: ctx.roster.rescan(),
                    label=label,
                    lane="keep",
                )

        trash = ctx.settings.keymap.show("trash")
        text = f"These are stopped, and go to the trash with all their work. {trash} brings them back."
        names = "\n".join(f"{agent.label} ({agent.status.state})" for agent in others)
        ctx.open_dialog(Confirmation(ctx, f"Keep only {chosen.agent.label}?", text, "keep", keep, names))
