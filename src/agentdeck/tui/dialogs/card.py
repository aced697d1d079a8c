"""The set-up card as a checklist: its lines wherever it shows, and the dialog that changes the answer."""

from collections.abc import Callable, Sequence
from pathlib import Path

from agentdeck.api.card import Entry, with_defaults
from agentdeck.api.tasks import NewAgent
from agentdeck.tui.context import Context, ListKeys
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.engine.drawing import Line, Span, scrolled, width_of, wrap
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles

REMEMBERED = "Your answer is remembered for this project."
_INDENT = 10
_LEAST_REASON_WIDTH = 24


def entry_lines(entries: Sequence[Entry], repo: str, styles: Styles, width: int) -> list[list[Line]]:
    """The lines of each entry. They wrap, since an answer is only about what could be read."""
    targets = [labels.home_relative(entry.name_in(repo)) for entry in entries]
    sizes = [width_of([(target, styles.text)]) for target in targets]
    room = width - _INDENT
    column = max((size for size in sizes if size + 2 + _LEAST_REASON_WIDTH <= room and size <= 30), default=0)
    blocks = []
    for entry, target, size in zip(entries, targets, sizes, strict=True):
        lines = wrap(target, styles.strong if entry.on else styles.text, room)
        reason = f"▲ secret: {entry.reason}" if entry.secret else entry.reason
        pen = styles.waiting if entry.secret else styles.muted
        # In a column, unless leaving that saves a line.
        in_column, outside = (len(wrap(reason, pen, room - 2 - each)) for each in (column, size))
        start = 2 + (column if size <= column and in_column <= outside else size)
        if start + min(len(reason), _LEAST_REASON_WIDTH) <= room:
            first, *rest = wrap(reason, pen, room - start)
            lines[0] += [(" " * (start - size), styles.text), *first]
            lines += [[(" " * start, styles.text), *line] for line in rest]
        else:
            lines += wrap(reason, pen, room)
        lead = [_box(entry, styles), (f" {entry.kind:<{_INDENT - 4}}", styles.muted)]
        block: list[Line] = [
            [*lead, *lines[0]],
            *([(" " * _INDENT, styles.text), *each] for each in lines[1:]),
        ]
        blocks.append(block)
    return blocks


def _box(entry: Entry, styles: Styles) -> Span:
    if not entry.is_question:
        return "   ", styles.muted
    return ("[x]", bold(styles.accent)) if entry.on else ("[ ]", styles.muted)


def send_answer(
    ctx: Context,
    machine: str | None,
    repo: str,
    entries: Sequence[Entry],
    otherwise: Callable[[str], None] | None = None,
) -> None:
    """`repo` is a path on that machine, and the answer is kept there."""

    def send() -> list[str]:
        return ctx.machine.on(machine).answer_card(Path(repo), list(entries))

    def answered(remarks: list[str]) -> None:
        ctx.inform("\n".join(remarks) or f"Remembered. {ctx.settings.keymap.show('set_up')} changes it.")

    ctx.jobs.run(send, answered, otherwise)


def open_card(ctx: Context, request: NewAgent) -> None:
    """All that such a task would need, with the answers so far."""
    key_count = ctx.input.key_count

    def read() -> tuple[str, list[Entry]]:
        return ctx.machine.on(request.machine).offer(request.directory).repo, ctx.machine.card([request])

    def show(found: tuple[str, list[Entry]]) -> None:
        if not any(entry.is_question for entry in found[1]):
            ctx.inform("This project needs nothing beyond the defaults.")
        elif ctx.input.key_count == key_count:  # never take the keyboard from one who types
            ctx.open_dialog(CardDialog(ctx, request.machine, *found))

    ctx.jobs.run(read, show, label="Looking at the project")


class CardDialog(ListKeys, Dialog):
    GROUPS = (Group.LISTS, Group.DIALOGS)
    WIDTH = 100

    def __init__(self, ctx: Context, machine: str | None, repo: str, entries: Sequence[Entry]) -> None:
        place = f"{Path(repo).name} on {machine}" if machine else labels.home_relative(repo)
        super().__init__(ctx, f"Set-up of {place}")
        self._machine = machine
        self._repo = repo
        self._entries = list(entries)
        self._place = self._top = self._below = 0
        self._place_at_line: list[int] = []
        self._unseen = list(range(len(entries)))

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        blocks = entry_lines(self._entries, self._repo, styles, width - 3)
        rows = [(place, line) for place, block in enumerate(blocks) for line in block]
        footer = [(), *([("  ", styles.text), *line] for line in wrap(REMEMBERED, styles.muted, width - 3))]
        footer = footer if len(rows) + len(footer) <= height else []
        first = sum(map(len, blocks[: self._place]))
        for line in (first + len(blocks[self._place]) - 1, first):
            self._top = scrolled(self._top, line, height, len(rows))
        shown = rows[self._top : self._top + height]
        self._below = len(rows) - self._top - len(shown)
        self._place_at_line = [place for place, _ in shown]
        self._unseen = [place for place in self._unseen if place not in self._place_at_line]
        lines = [[("▌ " if place == self._place else "  ", styles.accent), *line] for place, line in shown]
        return [*lines, *footer]

    def corner_label(self) -> Line:
        return [(f"↓ {self._below} more", self.styles.muted)] if self._below else []

    def key_hints(self) -> Sequence[Line]:
        switch = self.fixed_hint("space", "on or off")
        return [switch, self.hint("accept", "read on" if self._unseen else "save"), self.hint("cancel")]

    def move_by(self, count: int) -> None:
        self._place = min(max(self._place + count, 0), len(self._entries) - 1)

    def stray_key(self, key: Key) -> None:
        if key.name == "space":
            self._switch()

    def point(self, pointer: Pointer) -> None:
        self.move_by(pointer.wheel)
        if pointer.clicked and 0 < pointer.y <= len(self._place_at_line):
            self._place = self._place_at_line[pointer.y - 1]
            self._switch()

    def _switch(self) -> None:
        if (entry := self._entries[self._place]).is_question:
            self._entries[self._place] = entry.answered(not entry.on)

    def do_next_item(self) -> None:
        self.move_by(1)

    def do_previous_item(self) -> None:
        self.move_by(-1)

    def do_accept(self) -> None:
        if self._unseen:
            self._place = self._unseen[0]
            return
        self.ctx.close_dialog()
        send_answer(self.ctx, self._machine, self._repo, with_defaults(self._entries))
