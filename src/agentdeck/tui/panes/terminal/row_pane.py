"""A pane whose body is rows of a terminal, and the two ways that they reach the screen."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.segment import Segment
from textual.strip import Strip

from agentdeck.api.screen import Row
from agentdeck.tui.engine.compositing import CuttableStrip
from agentdeck.tui.engine.rows import row_codes, row_segments
from agentdeck.tui.panes.base import PaneWidget
from agentdeck.tui.state.layout import Content, Rect

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_BLANK = Row()


class RowPane(PaneWidget):
    def __init__(self, deck: "Dashboard", content: Content) -> None:
        super().__init__(deck, content)
        self._shown: list[Row] = []
        self._composited: Rect | None = None

    def show_rows(self, rows: Sequence[Row] | None, *, at_once: bool = False) -> None:
        """With None, the pane's ordinary lines show.

        With `at_once`, rows that nothing covers go straight to the outer terminal. Textual draws from
        the same rows whenever it does, so the two cannot disagree for longer than one of its frames.
        """
        x, y, _, height = self.box
        before = self._shown
        self._shown = [] if rows is None else [*rows[: height - 2], *[_BLANK] * (height - 2 - len(rows))]
        if len(before) != len(self._shown):
            self.repaint(range(1, height - 1))
            return
        changed = [line for line, row in enumerate(self._shown, 1) if row is not before[line - 1]]
        if not at_once or self._composited != self.box or not self.deck.outer:
            self.repaint([line for line in changed if self._shown[line - 1] != before[line - 1]])
            return
        covered = self.deck.painter.covered_lines(self.box)
        codes = []
        for line in changed:
            if y + line not in covered:
                self._strips.pop(line, None)
                codes.append(f"\x1b[{y + line + 1};{x + 1}H{self._line_codes(line)}")
        if covered:
            self.repaint([line for line in changed if y + line in covered])
        self.deck.painter.write_rows(codes)

    def make_strip(self, y: int) -> Strip:
        if not 0 < y <= len(self._shown):
            return super().make_strip(y)
        self._composited = self.box
        row, width, look = self._shown[y - 1], self.box.width - 2, self.look
        side = Segment("│", look.style(self.border_pen))
        strip = CuttableStrip([side, *row_segments(row, width, self.box.x + 1, look), side], width + 2)
        strip._render_cache = self._line_codes(y)  # quicker than Textual's, for as long as nothing cuts it
        return strip

    def _line_codes(self, y: int) -> str:
        side = f"{self.look.code(self.border_pen)}│"
        row = row_codes(self._shown[y - 1], self.box.width - 2, self.box.x + 1, self.look)
        return f"{side}{row}{side}\x1b[0m"
