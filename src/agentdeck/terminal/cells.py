"""Turns libghostty's packed cells into rows of styled text."""

from ctypes import (
    byref,
    c_bool,
    c_size_t,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    create_string_buffer,
    sizeof,
)
from functools import lru_cache
from itertools import groupby

from msgspec.structs import replace

from agentdeck.api.screen import DEFAULT_COLOR, PLAIN, RGB, Cursor, Pen, Row, Run
from agentdeck.terminal import ghostty as g

MAX_LINK_BYTES = 2048
_MAX_LINK_BYTES_IN_A_ROW = 8192
MAX_CLUSTER_CODEPOINTS = 32
_CELL_BYTES = 8
# Cells that agree in these bits are drawn alike.
_LOOK = g.TAG_MASK | 0xFFFF << g.STYLE_SHIFT | 3 << g.WIDE_SHIFT | 1 << g.LINK_SHIFT
_SPECIAL = g.TAG_MASK | 3 << g.WIDE_SHIFT | 1 << g.LINK_SHIFT
_STEADY_SHAPES = {g.CURSOR_BLOCK: 2, g.CURSOR_UNDERLINE: 4, g.CURSOR_BAR: 6}


def _rgb(packed: int) -> int:
    return RGB | int.from_bytes((packed & 0xFFFFFF).to_bytes(3, "little"))


def _color(color: g.StyleColor) -> int:
    if color.tag == g.COLOR_PALETTE:
        return int(color.value & 0xFF)
    return _rgb(color.value) if color.tag == g.COLOR_RGB else DEFAULT_COLOR


@lru_cache(maxsize=4096)
def _pen(packed: bytes) -> Pen:
    style = g.Style.from_buffer_copy(packed)
    attributes = sum(flag << bit for bit, flag in enumerate(style.attributes))
    return Pen(
        _color(style.foreground),
        _color(style.background),
        attributes,
        style.underline,
        _color(style.underline_color),
    )


class CellReader:
    """Reads the viewport of one terminal."""

    def __init__(self, terminal: c_void_p) -> None:
        self._terminal = terminal
        self._state = g.create(g.render_new)
        self._rows = g.create(g.rows_new)
        self._cells = g.create(g.cells_new)
        self._style = g.Style(size=sizeof(g.Style))
        self._style_pointer = byref(self._style)
        self._view, self._packed_row, self._wrapped = g.Slice(), c_uint64(), c_bool()
        self._cursor = g.RenderCursor(size=sizeof(g.RenderCursor))

    def close(self) -> None:
        g.cells_free(self._cells)
        g.rows_free(self._rows)
        g.render_free(self._state)

    def read(self, *, everything: bool) -> dict[int, Row]:
        """The rows that changed since the last call, or all of them."""
        g.render_update(self._state, self._terminal)
        g.render_get(self._state, g.RENDER_ROW_ITERATOR, byref(self._rows))
        rows: dict[int, Row] = {}
        if everything:
            while g.rows_next(self._rows):
                rows[len(rows)] = self._row(len(rows))
        else:
            y = c_uint16()
            while g.rows_next_dirty(self._rows, byref(y)):
                rows[y.value] = self._row(y.value)
        g.render_clean(self._state)
        return rows

    def cursor(self) -> Cursor:
        """As of the last `read`."""
        cursor = self._cursor
        g.render_get(self._state, g.RENDER_CURSOR, byref(cursor))
        steady = _STEADY_SHAPES.get(cursor.style)
        shape = steady - cursor.blinking if steady else 0
        return Cursor(cursor.x, cursor.y, cursor.visible and cursor.in_viewport, shape)

    def _row(self, y: int) -> Row:
        view, packed_row, wrapped = self._view, self._packed_row, self._wrapped
        g.rows_get(self._rows, g.RENDER_ROW_CELLS_RAW, byref(view))
        g.rows_get(self._rows, g.RENDER_ROW_RAW, byref(packed_row))
        g.rows_get(self._rows, g.RENDER_ROW_CELLS, byref(self._cells))
        g.row_get(packed_row, g.ROW_WRAP, byref(wrapped))
        packed = view.read(_CELL_BYTES)
        used = view.len if wrapped else -(-len(packed.rstrip(b"\0")) // _CELL_BYTES)
        runs: list[Run] = []
        x = linked = 0
        for look, group in groupby(memoryview(packed).cast("Q")[:used], _LOOK.__and__):
            pen = self._pen_at(x) if look >> g.STYLE_SHIFT & 0xFFFF else PLAIN
            if look & _SPECIAL:
                linked |= look >> g.LINK_SHIFT
                for cell in group:
                    self._add_special(runs, cell, pen, x, y)
                    x += 1
            else:
                text = "".join([chr(cell >> g.CONTENT_SHIFT & 0x1FFFFF or 32) for cell in group])
                runs.append(Run(text, pen))
                x += len(text)
        if linked and sum(len(run.pen.link) for run in runs) > _MAX_LINK_BYTES_IN_A_ROW:
            runs = [replace(run, pen=replace(run.pen, link="")) for run in runs]
        return Row(tuple(runs), wrapped.value)

    def _add_special(self, runs: list[Run], cell: int, pen: Pen, x: int, y: int) -> None:
        tag, content, wide = cell & g.TAG_MASK, cell >> g.CONTENT_SHIFT & 0xFFFFFF, cell >> g.WIDE_SHIFT & 3
        if wide in (g.SPACER_TAIL, g.SPACER_HEAD):
            return
        if tag == g.TAG_BACKGROUND_PALETTE:
            text, pen = " ", Pen(background=content & 0xFF)
        elif tag == g.TAG_BACKGROUND_RGB:
            text, pen = " ", Pen(background=_rgb(content))
        else:
            text = self._cluster_at(x) if tag == g.TAG_GRAPHEME else chr(content & 0x1FFFFF or 32)
        if cell >> g.LINK_SHIFT & 1:
            pen = replace(pen, link=self._link_at(x, y))
        if wide == g.WIDE or tag == g.TAG_GRAPHEME:
            runs.append(Run(text, pen, 2 if wide == g.WIDE else 1))
        elif runs and not runs[-1].cluster and runs[-1].pen == pen:
            runs[-1] = Run(runs[-1].text + text, pen)
        else:
            runs.append(Run(text, pen))

    def _pen_at(self, x: int) -> Pen:
        g.cells_select(self._cells, x)
        g.cells_get(self._cells, g.CELLS_STYLE, self._style_pointer)
        return _pen(bytes(self._style))

    def _cluster_at(self, x: int) -> str:
        length = c_uint32()
        g.cells_select(self._cells, x)
        g.cells_get(self._cells, g.CELLS_GRAPHEMES_LEN, byref(length))
        codepoints = (c_uint32 * length.value)()
        g.cells_get(self._cells, g.CELLS_GRAPHEMES_BUF, codepoints)
        return "".join(map(chr, codepoints[:MAX_CLUSTER_CODEPOINTS])) or " "

    def _link_at(self, x: int, y: int) -> str:
        ref, length = g.GridRef(size=sizeof(g.GridRef)), c_size_t()
        uri = create_string_buffer(MAX_LINK_BYTES)
        if g.grid_ref(self._terminal, g.Point(tag=g.POINT_VIEWPORT, x=x, y=y), byref(ref)):
            return ""
        if g.grid_ref_link(byref(ref), uri, MAX_LINK_BYTES, byref(length)):
            return ""
        return uri.raw[: length.value].decode(errors="replace")
