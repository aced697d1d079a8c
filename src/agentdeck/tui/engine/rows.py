"""Draws the rows of a pane's terminal, which reach the screen in two ways.

Textual composes frames on a timer, and that is too slow for the echo of a key. So a row that nothing covers
is written straight to the outer terminal, as codes. Textual is given the same rows, as segments, whenever it
asks, so the two cannot disagree for longer than one of its frames.
"""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import ControlType, Segment
from textual.strip import Strip

from agentdeck.api.screen import PLAIN, Pen, Row, Run
from agentdeck.tui.engine.canvas import Canvas
from agentdeck.tui.engine.compositing import CuttableStrip
from agentdeck.tui.engine.display import Display
from agentdeck.tui.engine.geometry import Rect
from agentdeck.tui.engine.pens import PenEncoder, safe_link

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
_NO_CELLS = ((ControlType.CURSOR_MOVE_TO_COLUMN,),)  # marks a segment of codes alone
_BLANK = Row()


class RowCanvas(Canvas):
    """Shows rows within a border of one cell."""

    def __init__(self) -> None:
        super().__init__()
        self.shown_rows: list[Row] = []
        self._composited: Rect | None = None

    @property
    def border_pen(self) -> Pen:
        raise NotImplementedError

    def show_rows(self, rows: Sequence[Row] | None) -> None:
        """With Textual's next frame. With None, the canvas's ordinary lines show."""
        before = self._take_rows(rows)
        if len(before) != len(self.shown_rows):
            self.repaint(range(1, self.box.height - 1))
        else:
            self.repaint(
                [line for line, row in enumerate(self.shown_rows, 1) if _differs(row, before[line - 1])]
            )

    def show_rows_at_once(self, rows: Sequence[Row], display: Display) -> None:
        """Where Textual has laid the canvas out, and nothing covers it."""
        x, y, _, height = self.box
        if self._composited != self.box or len(self.shown_rows) != height - 2 or not display.is_real:
            self.show_rows(rows)
            return
        before = self._take_rows(rows)
        changed = [line for line, row in enumerate(self.shown_rows, 1) if row is not before[line - 1]]
        covered = display.covered_lines(self.box)
        codes = []
        for line in changed:
            if y + line not in covered:
                self._strips.pop(line, None)
                codes.append(f"\x1b[{y + line + 1};{x + 1}H{self._line_codes(line)}")
        if covered:
            self.repaint([line for line in changed if y + line in covered])
        display.write_rows(codes)

    def _take_rows(self, rows: Sequence[Row] | None) -> list[Row]:
        """Returns those that showed before."""
        before, room = self.shown_rows, self.box.height - 2
        self.shown_rows = [] if rows is None else [*rows[:room], *[_BLANK] * (room - len(rows))]
        return before

    def make_strip(self, y: int) -> Strip:
        if not 0 < y <= len(self.shown_rows):
            return super().make_strip(y)
        self._composited = self.box
        row, width, styles = self.shown_rows[y - 1], self.box.width - 2, self.styles
        side = Segment("│", styles.rich_style(self.border_pen))
        strip = CuttableStrip([side, *row_segments(row, width, self.box.x + 1, styles), side], width + 2)
        strip._render_cache = self._line_codes(y)  # quicker than Textual's, for as long as nothing cuts it
        return strip

    def _line_codes(self, y: int) -> str:
        side = f"{self.styles.code(self.border_pen)}│"
        row = row_codes(self.shown_rows[y - 1], self.box.width - 2, self.box.x + 1, self.styles)
        return f"{side}{row}{side}\x1b[0m"


def _differs(row: Row, other: Row) -> bool:
    return row is not other and row != other


def _visible(row: Row, width: int) -> Iterator[tuple[Run, str, int]]:
    """The runs that fit, each with its harmless text and the column after it."""
    end = 0
    for run in row.runs:
        text = run.text if run.cluster else run.text[: width - end]
        end += run.cluster or len(text)
        if end > width or not text:
            return
        if not text.isprintable():
            text = _REORDERING.sub("" if run.cluster else "�", _CONTROLS.sub("�", text))
        yield run, text, end


def _guards(run: Run, end: int, width: int, column: int) -> tuple[str, str]:
    """What goes before and after a wide or combined character.

    Terminals disagree on its width. Whatever this one thinks, the cells are cleared and what follows lands in
    its place. At the end of the row the border is cleared too: in the screen's last column, Ghostty would
    hang the character's later parts on it.
    """
    return f"\x1b[{run.cluster + (end == width)}X", f"\x1b[{column + end + 1}G"


def row_codes(row: Row, width: int, column: int, styles: PenEncoder) -> str:
    """Fills `width` cells from `column`, where the cursor must be. The border has to be drawn next."""
    parts = []
    used = 0
    for run, text, used in _visible(row, width):
        codes = text.join(_guards(run, used, width, column)) if run.cluster else text
        if run.pen.link and (link := safe_link(run.pen)):
            codes = f"\x1b]8;;{link}\x1b\\{codes}\x1b]8;;\x1b\\"
        parts += [styles.code(run.pen), codes]
    if rest := width - used:
        parts += [styles.code(PLAIN), " " * rest if styles.has_own_background else f"\x1b[{rest}X"]
    return f"{''.join(parts)}\x1b[0m\x1b[{column + width + 1}G"


def row_segments(row: Row, width: int, column: int, styles: PenEncoder) -> list[Segment]:
    segments: list[Segment] = []
    used = 0
    for run, text, end in _visible(row, width):
        fitted = text if cell_len(text) == end - used else set_cell_size(text, end - used)
        segment = Segment(fitted, styles.rich_style(run.pen))
        if run.cluster and len(text) > 1:
            before, after = (Segment(codes, None, _NO_CELLS) for codes in _guards(run, end, width, column))
            segments += before, segment, after
        else:
            segments.append(segment)
        used = end
    return [*segments, Segment(" " * (width - used), styles.rich_style(PLAIN))]
