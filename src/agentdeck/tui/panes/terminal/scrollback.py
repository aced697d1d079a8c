"""A still copy of a terminal's screen and history, to move in, search and select from."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from agentdeck.api.screen import PLAIN, Pen, Row, Run, rows_as_text


class Position(NamedTuple):
    line: int  # 0 is the top of the screen; the history is below 0
    index: int  # type: ignore[assignment]  # counts characters, however many cells or code points each has


@lru_cache(maxsize=512)
def characters(row: Row) -> tuple[Run, ...]:
    return tuple(
        character
        for run in row.runs
        for character in ([run] if run.cluster else [Run(letter, run.pen) for letter in run.text])
    )


def _kind(text: str) -> int:
    return 0 if text.isspace() else 1 if text[0].isalnum() or text == "_" else 2


class Scrollback:
    def __init__(self, screen: Sequence[Row], height: int) -> None:
        self._rows = list(screen) or [Row()]
        self.height = height
        self.first = 0
        self.top = self.lowest_top
        self.cursor = Position(self.last, 0)
        self.anchor: Position | None = None
        self.whole_lines = False
        self._pattern: re.Pattern[str] | None = None
        self._match: tuple[Position, Position] | None = None

    @property
    def last(self) -> int:
        return self.first + len(self._rows) - 1

    @property
    def lowest_top(self) -> int:
        return max(self.first, self.last + 1 - self.height)

    def replace_screen(self, rows: Sequence[Row]) -> None:
        self._rows = self._rows[: -self.first] + (list(rows) or [Row()])
        self.move_to(*self.cursor)
        self.anchor = self.anchor and self._clamped(*self.anchor)

    def prepend(self, rows: Sequence[Row]) -> None:
        self._rows[:0] = rows
        self.first -= len(rows)

    def _row(self, line: int) -> Row:
        return self._rows[line - self.first]

    def _characters(self, line: int) -> tuple[Run, ...]:
        return characters(self._row(line))

    def _clamped(self, line: int, index: int) -> Position:
        line = min(max(line, self.first), self.last)
        return Position(line, min(max(index, 0), max(len(self._characters(line)) - 1, 0)))

    def column(self, position: Position) -> int:
        return sum(character.width for character in self._characters(position.line)[: position.index])

    def at(self, line: int, column: int) -> Position:
        line = self._clamped(line, 0).line
        ends = list(accumulate(character.width for character in self._characters(line)))
        return self._clamped(line, bisect_right(ends, column))

    def move_to(self, line: int, index: int) -> None:
        self.cursor = self._clamped(line, index)
        self.top = max(min(self.top, self.cursor.line, self.lowest_top), self.cursor.line - self.height + 1)

    def move_lines(self, count: int) -> None:
        self.move_to(*self.at(self.cursor.line + count, self.column(self.cursor)))

    def scroll(self, count: int) -> None:
        top = min(max(self.top + count, self.first), self.lowest_top)
        moved, self.top = top - self.top, top
        self.move_lines(moved or count)

    def _walk(self, start: Position, step: int) -> Iterator[tuple[Position, int]]:
        """Each character from `start` on, with its kind. The end of a line counts as a space."""
        for line in range(start.line, self.last + 1 if step > 0 else self.first - 1, step):
            kinds = [_kind(character.text) for character in self._characters(line)]
            if not self._row(line).wrapped:
                kinds.append(0)
            for index in range(len(kinds))[::step]:
                if line != start.line or (index - start.index) * step >= 0:
                    yield Position(line, index), kinds[index]

    def step(self, step: int) -> None:
        line, index = self.cursor
        if 0 <= index + step < len(self._characters(line)):
            self.move_to(line, index + step)
        elif self.first <= line + step <= self.last:
            self.move_to(line + step, 0 if step > 0 else len(self._characters(line - 1)))

    def next_word(self) -> None:
        previous = None
        for position, kind in self._walk(self.cursor, 1):
            if kind and previous not in (None, kind):
                self.move_to(*position)
                return
            previous = kind

    def word_edge(self, step: int) -> None:
        """To the far end of this word or, from there, of the next."""
        edge, word = self.cursor, 0
        for position, kind in self._walk(self.cursor, step):
            if position == self.cursor:
                continue
            if word and kind != word:
                break
            if kind:
                edge, word = position, kind
        self.move_to(*edge)

    def select_word(self) -> None:
        """All between two spaces, so that a path or an address comes whole."""
        ends = [self.cursor, self.cursor]
        for side, step in enumerate((-1, 1)):
            for position, kind in self._walk(self.cursor, step):
                if not kind:
                    break
                ends[side] = position
        self.anchor, self.cursor = ends

    def _selection(self) -> tuple[Position, Position] | None:
        if self.anchor is None:
            return None
        start, end = sorted((self.anchor, self.cursor))
        if self.whole_lines:
            return Position(start.line, 0), Position(end.line, len(self._characters(end.line)))
        return start, end

    def selected_text(self) -> str:
        span = self._selection() or self._match
        if not span:
            return ""
        rows = [
            Row(self._characters(line)[_within(span, line)], self._row(line).wrapped)
            for line in range(span[0].line, span[1].line + 1)
        ]
        return rows_as_text(rows, unwrap=True)

    def search(self, text: str) -> bool:
        """Case counts only if the text has a capital."""
        self._pattern = (
            re.compile(re.escape(text), 0 if text != text.lower() else re.IGNORECASE) if text else None
        )
        return self.find(-1)

    def find(self, step: int) -> bool:
        """Moves to the next match that way, going round at the end. A match may span wrapped rows."""
        self._match = None
        if not self._pattern:
            return False
        texts = [row.text if row.wrapped else row.text + "\n" for row in self._rows]
        starts = [0, *accumulate(map(len, texts))]
        matches = [match.span() for match in self._pattern.finditer("".join(texts))]
        if not matches:
            return False

        def position(offset: int) -> Position:
            row = bisect_right(starts, offset) - 1
            ends = list(accumulate(len(character.text) for character in characters(self._rows[row])))
            return Position(row + self.first, bisect_right(ends, offset - starts[row]))

        before = self._characters(self.cursor.line)[: self.cursor.index]
        here = starts[self.cursor.line - self.first] + sum(len(character.text) for character in before)
        ordered = matches[::step]
        start, end = next((match for match in ordered if (match[0] - here) * step > 0), ordered[0])
        self._match = position(start), position(end - 1)
        if not self.top <= self._match[0].line < self.top + self.height:
            self.top = max(self.first, self._match[0].line - self.height // 2)
        self.move_to(*self._match[0])
        return True

    def visible(self, selected: Pen, found: Pen) -> list[Row]:
        span = self._selection() or self._match
        rows = []
        for line in range(self.top, min(self.top + self.height, self.last + 1)):
            row = self._row(line)
            hits = [match.span() for match in self._pattern.finditer(row.text)] if self._pattern else []
            if hits or (span and span[0].line <= line <= span[1].line):
                cells = list(characters(row) or [Run(" ", PLAIN)])
                chosen = range(len(cells))[_within(span, line)] if span else range(0)
                offset = 0
                for index, cell in enumerate(cells):
                    if index in chosen or any(start <= offset < end for start, end in hits):
                        cells[index] = Run(cell.text, selected if index in chosen else found, cell.cluster)
                    offset += len(cell.text)
                row = Row(tuple(cells))
            rows.append(row)
        return rows


def _within(span: tuple[Position, Position], line: int) -> slice:
    start, end = span
    if not start.line <= line <= end.line:
        return slice(0)
    return slice(start.index if line == start.line else 0, end.index + 1 if line == end.line else None)
