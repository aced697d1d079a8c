"""One file's diff with the comments on it, and the user's place in it."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from agentdeck.api.review import Comment
from agentdeck.tui.context import WHEEL_LINES
from agentdeck.tui.engine.drawing import Line
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.geometry import NOWHERE, Rect
from agentdeck.tui.panes.review import parts
from agentdeck.tui.panes.review.diff_rows import DiffRow, DiffRows
from agentdeck.tui.theme.styles import Styles

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

Place = tuple[int, bool]  # a line's number, and whether it was removed

_SHIFT = 16


def place_of(row: DiffRow) -> Place:
    return row.number, row.sign == "-"


class DiffView:
    def __init__(self) -> None:
        self.row = self._top = self._shift = 0
        self._area = NOWHERE
        self._row_at_line: list[int] = []

    def lines(
        self,
        diff: "Highlighted",
        area: Rect,
        comments: Mapping[Place, Comment],
        styles: Styles,
        *,
        focused: bool,
    ) -> list[Line]:
        self._area, self._row_at_line = area, []
        self.row = min(self.row, len(diff.rows) - 1)

        def below(index: int) -> Sequence[Line]:
            row = diff.rows[index]
            comment = comments.get(place_of(row)) if row.number or not index else None
            return (
                parts.comment_lines(comment.text, area.width, styles, diff.number_width + 2)
                if comment
                else ()
            )

        top = max(min(self._top, self.row), self.row - area.height + 1, 0)
        while (
            comments
            and top < self.row
            and sum(1 + len(below(each)) for each in range(top, self.row + 1)) > area.height
        ):
            top += 1
        self._top, lines = top, list[Line]()
        for index in range(top, min(top + area.height, len(diff.rows))):
            chosen = index == self.row and focused
            added = [
                parts.diff_line(diff, index, area.width, self._shift, styles, chosen=chosen),
                *below(index),
            ]
            lines += added
            self._row_at_line += [index] * len(added)
        return lines

    def move_by(self, count: int, rows: DiffRows) -> None:
        self.row = max(0, min(self.row + count, len(rows) - 1))

    def shift(self, step: int) -> None:
        self._shift = max(self._shift + step * _SHIFT, 0)

    def next_hunk(self, rows: DiffRows) -> bool:
        """False if there is none."""
        index = bisect_right(rows.hunks, self.row)
        if index < len(rows.hunks):
            self.row = self._top = rows.hunks[index]
        return index < len(rows.hunks)

    def previous_hunk(self, rows: DiffRows) -> None:
        index = bisect_left(rows.hunks, self.row)
        self.row = rows.hunks[index - 1] if index else 0

    def point(self, pointer: Pointer, rows: DiffRows) -> None:
        if pointer.wheel:
            last = max(len(rows) - self._area.height, self._top)
            self._top = max(0, min(self._top + pointer.wheel * WHEEL_LINES, last))
            self.move_by(pointer.wheel * WHEEL_LINES, rows)
        elif pointer.clicked and self._area.contains(pointer.x, pointer.y):
            line = pointer.y - self._area.y
            if line < len(self._row_at_line):
                self.row = self._row_at_line[line]
