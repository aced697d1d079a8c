"""Draws a row of a pane's terminal: as codes for the outer terminal, and as segments for Textual."""

import re
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.segment import ControlType, Segment

from agentdeck.api.screen import PLAIN, Row, Run
from agentdeck.tui.theme.styles import Styles, safe_link

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
_NO_CELLS = ((ControlType.CURSOR_MOVE_TO_COLUMN,),)  # marks a segment of codes alone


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


def row_codes(row: Row, width: int, column: int, look: Styles) -> str:
    """Fills `width` cells from `column`, where the cursor must be. The border has to be drawn next."""
    parts = []
    used = 0
    for run, text, used in _visible(row, width):
        codes = text.join(_guards(run, used, width, column)) if run.cluster else text
        if run.pen.link and (link := safe_link(run.pen)):
            codes = f"\x1b]8;;{link}\x1b\\{codes}\x1b]8;;\x1b\\"
        parts += [look.code(run.pen), codes]
    if rest := width - used:
        parts += [look.code(PLAIN), " " * rest if look.has_own_background else f"\x1b[{rest}X"]
    return f"{''.join(parts)}\x1b[0m\x1b[{column + width + 1}G"


def row_segments(row: Row, width: int, column: int, look: Styles) -> list[Segment]:
    segments: list[Segment] = []
    used = 0
    for run, text, end in _visible(row, width):
        fitted = text if cell_len(text) == end - used else set_cell_size(text, end - used)
        segment = Segment(fitted, look.style(run.pen))
        if run.cluster and len(text) > 1:
            before, after = (Segment(codes, None, _NO_CELLS) for codes in _guards(run, end, width, column))
            segments += before, segment, after
        else:
            segments.append(segment)
        used = end
    return [*segments, Segment(" " * (width - used), look.style(PLAIN))]
