"""Draws rows of a terminal as a PNG, cell by cell."""

import subprocess
from html import escape
from pathlib import Path

from agentdeck.api.screen import RGB, Attribute, Colors, Cursor, Row

CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 9, 19, 15, 14
# Fonts leave gaps between box characters, so these are drawn as paths from the cell's centre.
_X, _Y = CELL_WIDTH / 2, CELL_HEIGHT / 2
_BOX = {
    "─": f"m{-_X} 0h{CELL_WIDTH}",
    "│": f"m0 {-_Y}v{CELL_HEIGHT}",
    "╭": f"m{_X} 0q{-_X} 0 {-_X} {_X}v{_Y - _X}",
    "╮": f"m{-_X} 0q{_X} 0 {_X} {_X}v{_Y - _X}",
    "╰": f"m{_X} 0q{-_X} 0 {-_X} {-_X}v{_X - _Y}",
    "╯": f"m{-_X} 0q{_X} 0 {_X} {-_X}v{_X - _Y}",
}


def _color(color: int, default: int, colors: Colors) -> str:
    if color < 0:
        color = default
    elif color < 16:
        color = colors.palette[color]
    elif color < 232:
        levels = ((color - 16) // 36, (color - 16) // 6 % 6, (color - 16) % 6)
        color = int.from_bytes(bytes(55 + 40 * level if level else 0 for level in levels))
    elif color < RGB:
        color = (8 + 10 * (color - 232)) * 0x010101
    return f"#{color & 0xFFFFFF:06x}"


def save_png(path: Path, rows: list[Row], cursor: Cursor, columns: int, colors: Colors) -> None:
    backgrounds, glyphs = [], []
    for line, row in enumerate(rows):
        x, y = 0, line * CELL_HEIGHT
        for run in row.runs:
            attributes = Attribute(run.pen.attributes)
            ink = _color(run.pen.foreground, colors.foreground, colors)
            paper = _color(run.pen.background, colors.background, colors)
            if Attribute.INVERSE in attributes:
                ink, paper = paper, ink
            size = f'width="{run.width * CELL_WIDTH}" height="{CELL_HEIGHT}"'
            backgrounds.append(f'<rect x="{x}" y="{y}" {size} fill="{paper}"/>')
            style = ' font-weight="bold"' * (Attribute.BOLD in attributes)
            style += ' font-style="italic"' * (Attribute.ITALIC in attributes)
            style += ' opacity=".6"' * (Attribute.FAINT in attributes)
            style += ' text-decoration="underline"' * bool(run.pen.underline)
            for character in [run.text] if run.cluster else run.text:
                if character in _BOX:
                    glyphs.append(
                        f'<path d="M{x + _X} {y + _Y}{_BOX[character]}" stroke="{ink}" fill="none"/>'
                    )
                elif character == "▌":
                    glyphs.append(f'<rect x="{x}" y="{y}" width="4" height="{CELL_HEIGHT}" fill="{ink}"/>')
                elif character != " ":
                    glyphs.append(
                        f'<text x="{x}" y="{y + 14.5}" fill="{ink}"{style}>{escape(character)}</text>'
                    )
                x += (run.cluster or 1) * CELL_WIDTH
    if cursor.visible:
        place = f'x="{cursor.x * CELL_WIDTH}" y="{cursor.y * CELL_HEIGHT + 1}"'
        glyphs.append(f'<rect {place} width="2" height="{CELL_HEIGHT - 2}" fill="#{colors.foreground:06x}"/>')
    width, height = columns * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' font-family="DejaVu Sans Mono" font-size="{FONT_SIZE}">'
        f'<rect width="{width}" height="{height}" rx="10" fill="#{colors.background:06x}"/>'
        f'<g transform="translate({MARGIN} {MARGIN})">'
        f'<g shape-rendering="crispEdges">{"".join(backgrounds)}</g>'
        f"{''.join(glyphs)}</g></svg>"
    )
    subprocess.run(["rsvg-convert", "--zoom", "1.5", "--output", path], input=svg.encode(), check=True)
