"""Lines of styled text. Whatever passes through `fit` is made printable, so no caller can forget to."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace
from rich.cells import cell_len, chop_cells, set_cell_size

from agentdeck.api.screen import DEFAULT_COLOR, PLAIN, Pen
from agentdeck.api.text import printable

Span = tuple[str, Pen]
Line = Sequence[Span]


def width_of(line: Line) -> int:
    return sum(cell_len(printable(text)) for text, _ in line)


def clip(line: Line, width: int) -> list[Span]:
    """At most `width` cells, with an ellipsis where something was cut."""
    spans = [(printable(text[: width * 8 + 8]), pen) for text, pen in line if text]
    sizes = [cell_len(text) for text, _ in spans]
    if sum(sizes) <= width:
        return spans
    kept: list[Span] = []
    for (text, pen), size in zip(spans, sizes, strict=True):
        if size >= width:
            return [*kept, (set_cell_size(text, width - 1) + "…", pen)] if width > 0 else kept
        kept.append((text, pen))
        width -= size
    return kept


def fit(left: Line, width: int, right: Line = (), fill: Span = (" ", PLAIN)) -> list[Span]:
    """Exactly `width` cells. `left` gives way first."""
    right = clip(right, width)
    room = width - width_of(right)
    left = clip(left, room)
    return [*left, (fill[0] * (room - width_of(left)), fill[1]), *right]


def padded(lines: Sequence[Line], height: int) -> list[Line]:
    """With empty lines below, if there are fewer than `height`."""
    empty: list[Line] = [()]
    return [*lines, *empty * (height - len(lines))]


def centered(line: Line, width: int) -> list[Span]:
    return fit([(" " * ((width - width_of(line)) // 2), PLAIN), *line], width)


def tint(line: Line, background: int) -> list[Span]:
    return [
        (text, replace(pen, background=background) if pen.background == DEFAULT_COLOR else pen)
        for text, pen in line
    ]


def joined(parts: Iterable[Line], separator: Span) -> list[Span]:
    line: list[Span] = []
    for part in filter(None, parts):
        line += [separator, *part] if line else part
    return line


def flow(parts: Iterable[Line], width: int, gap: int = 3) -> list[list[Span]]:
    """Fills lines with whole parts."""
    lines: list[list[Span]] = []
    for part in filter(None, parts):
        if lines and width_of(lines[-1]) + gap + width_of(part) <= width:
            lines[-1] += [(" " * gap, PLAIN), *part]
        else:
            lines.append(list(part))
    return lines


def wrap(text: str, pen: Pen, width: int) -> list[list[Span]]:
    """Breaks between words, and within one that is longer than a line."""
    width = max(width, 2)
    words = [piece for word in printable(text).split(" ") for piece in chop_cells(word, width) or [""]]
    lines: list[str] = []
    for word in words:
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return [[(line, pen)] for line in lines]


def edge(corners: str, left: Line, right: Line, width: int, pen: Pen) -> list[Span]:
    """The top or bottom of a box, with labels in it. Where both do not fit, `left` keeps most of the room."""
    space = (" ", PLAIN)
    room = width - 4
    if right and room - width_of(right) - 2 < min(width_of(left) + 3, 28):
        right = ()
    right = [space, *right, space] if right else []
    room -= width_of(right)
    left = [space, *clip(left, room - 2), space] if left and room > 2 else []
    inner = fit([("─", pen), *left], width - 2, [*right, ("─", pen)], ("─", pen))
    return [(corners[0], pen), *inner, (corners[1], pen)]


def box(
    body: Sequence[Line],
    width: int,
    height: int,
    pen: Pen,
    top: tuple[Line, Line] = ((), ()),
    bottom: tuple[Line, Line] = ((), ()),
) -> list[Line]:
    rows = padded(body[: max(height - 2, 0)], height - 2)
    sides = [[("│", pen), *fit(row, width - 2), ("│", pen)] for row in rows]
    return [edge("╭╮", *top, width, pen), *sides, edge("╰╯", *bottom, width, pen)]


def scrolled(top: int, selected: int, height: int, count: int) -> int:
    """The first line to show: as near to `top` as keeps `selected` in view."""
    return max(0, min(max(min(top, selected), selected - height + 1), count - height))
