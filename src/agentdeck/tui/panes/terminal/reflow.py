"""Fits the screen of an ended agent into a pane of another width, since no program redraws it any more.

Agents draw rules, boxes and columns out to the edge of their screen. Cutting such rows into pieces makes
nonsense of them, so a row first gives up the filling that stretched it. Only text that is really too long
goes on in another row, and then between words. No letter is ever dropped.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from agentdeck.api.screen import Row, Run
from agentdeck.tui.panes.terminal.scrollback import characters

_FILLING = frozenset(" ─━═╌╍┄┅┈┉▀▄▔▁-=_")
_LEAST_RUN = 2  # that a run of filling is shortened to
_RULE = 8  # a shorter run of anything but spaces is text, such as `---` in a diff
_SIDES = frozenset("│┃║")


def reflow(rows: Iterable[Row], width: int) -> list[Row]:
    width = max(width, 1)  # a tiny pane's border takes more than it has
    fitted: list[Row] = []
    line: list[Run] = []
    for row in rows:
        if not line and not row.wrapped and sum(run.width for run in row.runs) <= width:
            fitted.append(row)
            continue
        line += characters(row)
        if not row.wrapped:
            fitted += _fit(line, width)
            line = []
    return [*fitted, *_fit(line, width)] if line else fitted


def _width(cells: Iterable[Run]) -> int:
    return sum(cell.width for cell in cells)


def _fit(cells: list[Run], width: int) -> list[Row]:
    cells = _stripped(cells)
    if _width(cells) <= width:
        return [Row(tuple(cells))]
    if squeezed := _squeezed(cells, width):
        return [Row(tuple(squeezed))]
    if cells[0].text in _SIDES and cells[-1].text in _SIDES and width > 8:
        side, gap = cells[0], Run(" ")
        return [
            Row((side, *piece, *[gap] * (width - 2 - _width(piece)), cells[-1]))
            for piece in _pieces(_stripped(cells[1:-1]), width - 2)
        ]
    *first, last = _pieces(cells, width)
    return [*(Row(tuple(piece), wrapped=True) for piece in first), Row(tuple(last))]


def _stripped(cells: list[Run]) -> list[Run]:
    end = len(cells)
    while end and cells[end - 1].text == " ":
        end -= 1
    return cells[:end]


def _squeezed(cells: list[Run], width: int) -> list[Run] | None:
    """With its longest runs of filling shortened, if that makes it fit. An indentation of code stays."""
    runs = [list(run) for _, run in groupby(cells, lambda cell: cell.text)]
    excess = _width(cells) - width
    for run in sorted(runs, key=len, reverse=True):
        text = run[0].text
        is_indentation = run is runs[0] and text == " " and len(run) < width // 3
        if text in _FILLING and len(run) > (_LEAST_RUN if text == " " else _RULE) and not is_indentation:
            cut = min(excess, len(run) - _LEAST_RUN)
            del run[1 : 1 + cut]
            excess -= cut
    return None if excess else [cell for run in runs for cell in run]


def _pieces(cells: list[Run], width: int) -> Iterator[list[Run]]:
    start = used = after_space = 0
    for index, cell in enumerate(cells):
        if used + cell.width > width and used:
            end = after_space if after_space - start > width // 2 else index
            yield cells[start:end]
            start, used = end, _width(cells[end:index])
        used += cell.width
        if cell.text == " ":
            after_space = index + 1
    yield cells[start:]
