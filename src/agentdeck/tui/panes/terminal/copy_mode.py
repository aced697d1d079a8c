"""Scrolling, searching and selecting in a terminal pane, by keys or by mouse."""

import time
from collections.abc import Callable, Sequence

from agentdeck.api.screen import Cursor, Row
from agentdeck.tui.context import WHEEL_LINES, Widget
from agentdeck.tui.engine.drawing import Line
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import pill
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.terminal.scrollback import Position, Scrollback

GROUPS = (Group.COPY, Group.LISTS)
_DOUBLE_CLICK_SECONDS = 0.4
_FAR = 1 << 30


class CopyMode:
    """One that the mouse began is `casual`: it ends at the bottom, and typing goes to the program."""

    def __init__(
        self, pane: Widget, screen: Sequence[Row], casual: bool, on_leave: Callable[[], None]
    ) -> None:
        self._pane = pane
        self._on_leave = on_leave
        self._left = False
        self.text = Scrollback(screen, pane.box.height - 2)
        self.casual = casual
        self.loading = True
        self._held_keys: list[Key] = []
        self._owed_scroll = 0
        self._press: Position | None = None
        self._missed: str | None = None

    def add_page(self, rows: Sequence[Row], older: bool, more: bool) -> bool:
        if self._left:
            return False
        if older:
            self.text.prepend(rows)
        else:
            self.text.replace_screen(rows)
        self.loading = more
        owed, self._owed_scroll = self._owed_scroll, 0
        if owed:
            self._wheel(owed)
        if not more:
            held, self._held_keys = self._held_keys, []
            for key in held:
                self._pane.press(key)
        self._pane.ctx.update_soon()
        return True

    def holds(self, key: Key) -> bool:
        """Keys wait for the history, so that a search or a jump to the top sees all of it."""
        if self.loading:
            self._held_keys.append(key)
        return self.loading

    def rows(self) -> list[Row]:
        self.text.height = self._pane.box.height - 2
        return self.text.visible(pill(self._pane.styles.accent), pill(self._pane.styles.waiting))

    def caret(self) -> Cursor | None:
        cursor = self.text.cursor
        return (
            None
            if self.casual
            else Cursor(self.text.column(cursor) + 1, cursor.line - self.text.top + 1, True)
        )

    def position_label(self) -> Line:
        above, total = self.text.lowest_top - self.text.top, self.text.lowest_top - self.text.first
        more = "…" if self.loading else ""
        return [(f" ↑ {above:,}/{total:,}{more} ", pill(self._pane.styles.waiting))]

    def search_label(self) -> Line:
        pane = self._pane
        if pane.editor:
            return [
                ("/", pane.styles.accent),
                *pane.field(pane.editor, 4, pane.box.height - 1, min(30, pane.box.width - 8)),
            ]
        return [(f'no match for "{self._missed}"', pane.styles.error)] if self._missed else []

    def point(self, pointer: Pointer, last_click: tuple[float, int, int]) -> None:
        """`pointer` is placed within the body."""
        text = self.text
        here = text.at(text.top + pointer.y, pointer.x)
        if pointer.wheel:
            self._wheel(pointer.wheel * WHEEL_LINES)
        elif pointer.clicked:
            text.move_to(*here)
            text.anchor, text.whole_lines, self._press = None, False, here
            when, *place = last_click
            if time.monotonic() - when < _DOUBLE_CLICK_SECONDS and place == [pointer.x, pointer.y]:
                text.select_word()
        elif pointer.moved and self._press:
            text.anchor = self._press
            text.move_to(*here)
        elif pointer.released and self._press:
            self._press = None
            if text.anchor:
                self._pane.ctx.copy(text.selected_text())
            if self.casual and text.top == text.lowest_top:
                self.do_leave()

    def _wheel(self, lines: int) -> None:
        wanted = self.text.top + lines
        self.text.top = min(max(wanted, self.text.first), self.text.lowest_top)
        if self.text.anchor is None:
            line = min(max(self.text.cursor.line, self.text.top), self.text.top + self.text.height - 1)
            self.text.move_to(line, self.text.cursor.index)
        if self.loading and wanted < self.text.top:
            self._owed_scroll += wanted - self.text.top
        elif self.casual and self.text.top == self.text.lowest_top and not self._press:
            self.do_leave()

    def do_leave(self) -> None:
        self._left = True
        self._on_leave()

    def do_copy(self) -> None:
        self._pane.ctx.copy(self.text.selected_text())
        self.do_leave()

    def do_select(self) -> None:
        self.text.anchor = None if self.text.anchor else self.text.cursor
        self.text.whole_lines = False

    def do_select_lines(self) -> None:
        self.text.anchor = self.text.anchor or self.text.cursor
        self.text.whole_lines = True

    def do_search_up(self) -> None:
        self._pane.editor = LineEditor()

    def do_accept(self) -> None:
        wanted = self._pane.editor.text if self._pane.editor else ""
        self._missed = None if self.text.search(wanted) else wanted
        self._pane.editor = None

    def do_cancel(self) -> None:
        self._pane.editor = None

    def do_next_match(self) -> None:
        self.text.find(-1)

    def do_previous_match(self) -> None:
        self.text.find(1)

    def do_left(self) -> None:
        self.text.step(-1)

    def do_right(self) -> None:
        self.text.step(1)

    def do_next_word(self) -> None:
        self.text.next_word()

    def do_word_end(self) -> None:
        self.text.word_edge(1)

    def do_previous_word(self) -> None:
        self.text.word_edge(-1)

    def do_line_start(self) -> None:
        self.text.move_to(self.text.cursor.line, 0)

    def do_line_end(self) -> None:
        self.text.move_to(self.text.cursor.line, _FAR)

    def do_up(self) -> None:
        self.text.move_lines(-1)

    def do_down(self) -> None:
        self.text.move_lines(1)

    def do_page_up(self) -> None:
        self.text.scroll(-max(self.text.height - 1, 1))

    def do_page_down(self) -> None:
        self.text.scroll(max(self.text.height - 1, 1))

    def do_top(self) -> None:
        self.text.move_to(-_FAR, 0)

    def do_bottom(self) -> None:
        self.text.move_to(_FAR, 0)
