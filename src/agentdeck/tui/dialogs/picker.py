"""A list to narrow down by typing, and to pick one thing from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.engine.drawing import Line, fit, scrolled, tint
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.theme.files import Theme

_MAX_ROWS = 14
_HEAD_LINES = 2
_LOOSE = 2  # such matches show only if there are no better ones


class Item(NamedTuple):
    title: str
    aside: str
    pick: Callable[[], None]
    preview: Theme | None = None  # in use for as long as the item is selected


def _rank(item: Item, wanted: str) -> int | None:
    """Lower is better: the start of the title, then all words anywhere, then the letters in order."""
    title = item.title.lower()
    if title.startswith(wanted):
        return 0
    if all(word in title for word in wanted.split()):
        return 1
    letters = iter(title)
    return _LOOSE if all(letter in letters for letter in wanted.replace(" ", "")) else None


class Picker(Dialog):
    def __init__(self, ctx: Context, heading: str, items: Sequence[Item], selected: int = 0) -> None:
        super().__init__(ctx, heading)
        self.editor = self._search = LineEditor()
        self._items = self._matches = items
        self._searched = ""
        self._selected, self._top = selected, 0
        self._visible = range(0)
        self._reading = False

    def read_items(self, read: Callable[[], Sequence[Item]]) -> None:
        """In the background. Keys that are typed meanwhile wait for the items."""

        def take(items: Sequence[Item]) -> None:
            self._items = self._matches = items
            self._searched, self._reading = "", False
            self.edited()
            self.release_held_keys()

        def failed(problem: str) -> None:
            if self.ctx.dialog is self:
                self.ctx.close_dialog()
            self.ctx.complain(problem)

        self._reading = True
        self.ctx.jobs.run(read, take, failed)

    def press(self, key: Key) -> None:
        if self._reading:
            self.held_keys.append(key)
        else:
            super().press(key)

    @property
    def selection(self) -> Item | None:
        return self._matches[self._selected] if self._matches else None

    @property
    def preview(self) -> Theme | None:
        return self.selection.preview if self.selection else None

    def edited(self) -> None:
        wanted = self._search.text.lower().strip()
        if wanted != self._searched:
            ranked = [(rank, item) for item in self._items if (rank := _rank(item, wanted)) is not None]
            close = [pair for pair in ranked if pair[0] < _LOOSE]
            self._matches = [item for _, item in sorted(close or ranked, key=lambda pair: pair[0])]
            self._searched, self._selected = wanted, 0

    def corner_label(self) -> Line:
        return [(f"{len(self._matches)}/{len(self._items)}", self.styles.muted)]

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept", "choose"), self.hint("cancel")]

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles, rows = self.styles, max(min(height - _HEAD_LINES, _MAX_ROWS), 1)
        lines: list[Line] = [
            [(" › ", bold(styles.accent)), *self.field(self._search, 4, 1, width - 4, "Type to search")],
            [("─" * width, styles.border)],
        ]
        self._top = scrolled(self._top, self._selected, rows, len(self._matches))
        self._visible = range(self._top, min(self._top + rows, len(self._matches)))
        for number in self._visible:
            item, chosen = self._matches[number], number == self._selected
            left = [
                ("▌ " if chosen else "  ", styles.accent),
                (item.title, styles.strong if chosen else styles.text),
            ]
            line = fit(
                left, width, [(f" {item.aside} ", styles.muted)] if len(item.aside) < width * 0.6 else ()
            )
            lines.append(tint(line, styles.selection) if chosen else line)
        if not self._matches:
            lines.append([("  Nothing matches.", styles.muted)])
        return lines if height > _HEAD_LINES else [lines[0], lines[-1]]

    def point(self, pointer: Pointer) -> None:
        number = self._top + pointer.y - 1 - _HEAD_LINES
        if pointer.wheel:
            self._step(pointer.wheel)
        elif pointer.clicked and number in self._visible:
            self._selected = number
            self.do_accept()

    def _step(self, step: int) -> None:
        self._selected = (self._selected + step) % max(len(self._matches), 1)

    def do_next_item(self) -> None:
        self._step(1)

    def do_previous_item(self) -> None:
        self._step(-1)

    def do_accept(self) -> None:
        if self._matches:
            self.ctx.close_dialog()
            self._matches[self._selected].pick()
