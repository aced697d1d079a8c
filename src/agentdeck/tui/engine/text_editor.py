"""A field of several rows. Its lines wrap, and the keys for a line's start and end keep to that line."""

from bisect import bisect_right
from collections.abc import Sequence

from rich.cells import cell_len

from agentdeck.api.text import printable
from agentdeck.tui.engine.drawing import scrolled
from agentdeck.tui.engine.line_editor import LineEditor


class TextEditor(LineEditor):
    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self._width = 80  # as it was last drawn
        self._top = 0
        self._laid_out: tuple[str, int] | None = None
        self._starts: list[int] = []

    def rows(self, width: int, height: int) -> tuple[list[str], int, int]:
        """The rows that fit, and the column and the row of the cursor in them."""
        count = self.height_at(width)
        row, column = self._cursor()
        self._top = scrolled(self._top, row, height, count)
        shown = range(self._top, min(self._top + height, count))
        return [_shown(self._row(number)) for number in shown], column, row - self._top

    def height_at(self, width: int) -> int:
        self._width = max(width, 2)
        return self._row_count

    @property
    def _row_count(self) -> int:
        return len(self._row_starts())

    def move_to_end_of_first_line(self) -> None:
        self._at = len(self.text.partition("\n")[0])

    def move_rows(self, by: int) -> bool:
        """False if there is no such row."""
        row, column = self._cursor()
        if not 0 <= row + by < self._row_count:
            return False
        starts, text = self._row_starts(), self._row(row + by)
        while cell_len(_shown(text)) > column:
            text = text[:-1]
        last = starts[row + by + 1] - 1 if row + by + 1 < len(starts) else len(self.text)
        self._at = min(starts[row + by] + len(text), last)
        return True

    def recall(self, earlier: Sequence[str], by: int) -> bool:
        """Steps back through `earlier`, newest first, or forward again. False if that leads nowhere.

        It never replaces what the user wrote or changed, nor a text in which they have moved the cursor.
        """
        texts = ["", *earlier]
        if self.text not in texts or self._at < len(self.text):
            return False
        wanted = texts.index(self.text) + by
        if not 0 <= wanted < len(texts):
            return False
        self.replace(texts[wanted])
        return True

    def _line_bounds(self) -> tuple[int, int]:
        end = self.text.find("\n", self._at)
        return self.text.rfind("\n", 0, self._at) + 1, len(self.text) if end < 0 else end

    def _cursor(self) -> tuple[int, int]:
        starts = self._row_starts()
        row = bisect_right(starts, self._at) - 1
        return row, cell_len(_shown(self.text[starts[row] : self._at]))

    def _row(self, number: int) -> str:
        start, end, *_ = (*self._row_starts()[number : number + 2], len(self.text))
        return self.text[start:end].removesuffix("\n")

    def _row_starts(self) -> list[int]:
        if self._laid_out != (self.text, self._width):
            self._laid_out, self._starts = (self.text, self._width), _row_starts(self.text, self._width)
        return self._starts


def _row_starts(text: str, width: int) -> list[int]:
    """Rows break after a space where they can, and the last one of a line has room for the cursor."""
    starts = [0]
    while True:
        start = starts[-1]
        row, line_break, _ = text[start : start + width].partition("\n")
        if cell_len(_shown(row)) < width and (line_break or start + len(row) == len(text)):
            if not line_break:
                return starts
            starts.append(start + len(row) + 1)
            continue
        while len(row) > 1 and cell_len(_shown(row)) > width:
            row = row[:-1]
        starts.append(start + (row.rfind(" ") + 1 or len(row)))


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    "))
