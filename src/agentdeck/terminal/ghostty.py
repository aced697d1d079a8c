"""The part of libghostty-vt's C interface that we use.

The library comes from the pyghostty wheel. That package is not imported: parsing its declarations would
add a quarter of a second to every agent's start.
"""

import ctypes
import importlib.util
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from typing import Any

import msgspec

from agentdeck.api.errors import UserError

_REINSTALL = "Reinstall agentdeck, which pins the version of pyghostty that it needs."


class Option(IntEnum):
    WRITE_PTY = 1
    TITLE_CHANGED = 5
    SIZE = 6
    COLOR_SCHEME = 7
    COLOR_FOREGROUND = 11
    COLOR_BACKGROUND = 12
    COLOR_PALETTE = 14
    KITTY_IMAGE_STORAGE_LIMIT = 15
    APC_MAX_BYTES = 19
    DEFAULT_CURSOR_STYLE = 22
    GLYPH_PROTOCOL = 24
    CLIPBOARD_WRITE = 26
    SCROLLBACK_MAX_BYTES = 27
    SCROLLBACK_MAX_LINES = 28
    PROGRESS_REPORT = 30
    MODE_DEFAULT = 33
    MODE = 34
    UNKNOWN_SEQUENCE = 35
    UNKNOWN_MAX_BYTES = 36
    CLIPBOARD_WRITE_MAX_BYTES = 39
    RENDER_HOLD = 41


class Data(IntEnum):
    COLS = 1
    ROWS = 2
    ACTIVE_SCREEN = 6
    KITTY_KEYBOARD_FLAGS = 8
    MOUSE_TRACKING = 11
    TITLE = 12
    SCROLLBACK_ROWS = 15
    MODE = 37


RENDER_ROW_ITERATOR, RENDER_CURSOR = 4, 18
RENDER_ROW_RAW, RENDER_ROW_CELLS, RENDER_ROW_CELLS_RAW = 2, 3, 5
CELLS_STYLE, CELLS_GRAPHEMES_LEN, CELLS_GRAPHEMES_BUF = 2, 3, 4
ROW_WRAP = 1
POINT_VIEWPORT, POINT_SCREEN = 1, 2
SCROLL_BOTTOM, SCROLL_ROW = 1, 3
COLOR_PALETTE, COLOR_RGB = 1, 2
CURSOR_BAR, CURSOR_BLOCK, CURSOR_UNDERLINE, CURSOR_HOLLOW = range(4)
UNKNOWN_OSC = 1
PROGRESS_REMOVED = 0
COMPRESS_INCREMENTAL, COMPRESSION_PENDING = 0, 1

# A cell is 64 packed bits.
TAG_MASK, CONTENT_SHIFT, STYLE_SHIFT, WIDE_SHIFT, LINK_SHIFT = 3, 2, 26, 42, 45
TAG_CODEPOINT, TAG_GRAPHEME, TAG_BACKGROUND_PALETTE, TAG_BACKGROUND_RGB = range(4)
NARROW, WIDE, SPACER_TAIL, SPACER_HEAD = range(4)


class Slice(Structure):
    _fields_ = (("ptr", c_void_p), ("len", c_size_t))

    def read(self, item_size: int = 1) -> bytes:
        return ctypes.string_at(self.ptr, self.len * item_size) if self.len else b""


class StyleColor(Structure):
    _fields_ = (("tag", c_int), ("value", c_uint64))


class Style(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("foreground", StyleColor),
        ("background", StyleColor),
        ("underline_color", StyleColor),
        ("attributes", c_bool * 8),
        ("underline", c_int),
    )


class RenderCursor(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("in_viewport", c_bool),
        ("x", c_uint16),
        ("y", c_uint16),
        ("wide_tail", c_bool),
        ("visible", c_bool),
        ("blinking", c_bool),
        ("password_input", c_bool),
        ("style", c_int),
    )


class GridRef(Structure):
    _fields_ = (("size", c_size_t), ("node", c_void_p), ("x", c_uint16), ("y", c_uint16))


class Coordinate(Structure):
    _fields_ = (("x", c_uint16), ("y", c_uint32))


# ctypes cannot pass a union by value. These two structs have the layout of the real, tagged unions.
class Point(Structure):
    _fields_ = (("tag", c_int), ("_align", c_uint32), ("x", c_uint16), ("y", c_uint32), ("_pad", c_uint64))


class Scroll(Structure):
    _fields_ = (("tag", c_int), ("row", c_size_t), ("_pad", c_uint64))


class ModeConfig(Structure):
    _fields_ = (("mode", c_uint16), ("value", c_bool))


class SizeReport(Structure):
    _fields_ = (("rows", c_uint16), ("cols", c_uint16), ("cell_width", c_uint32), ("cell_height", c_uint32))


class UnknownSequence(Structure):
    _fields_ = (("tag", c_int), ("_align", c_uint32), ("truncated", c_bool), ("content", Slice))


class ClipboardContent(Structure):
    _fields_ = (("mime", Slice), ("data", Slice))


class ClipboardWrite(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("location", c_int),
        ("contents", POINTER(ClipboardContent)),
        ("count", c_size_t),
    )


class ProgressReport(Structure):
    _fields_ = (("size", c_size_t), ("state", c_int))


# Each callback begins with the terminal and a pointer of the embedder's.
CALLBACKS: dict[Option, Any] = {
    Option.WRITE_PTY: CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_size_t),
    Option.TITLE_CHANGED: CFUNCTYPE(None, c_void_p, c_void_p),
    Option.SIZE: CFUNCTYPE(c_bool, c_void_p, c_void_p, POINTER(SizeReport)),
    Option.COLOR_SCHEME: CFUNCTYPE(c_bool, c_void_p, c_void_p, POINTER(c_int)),
    Option.CLIPBOARD_WRITE: CFUNCTYPE(None, c_void_p, c_void_p, POINTER(ClipboardWrite)),
    Option.PROGRESS_REPORT: CFUNCTYPE(None, c_void_p, c_void_p, POINTER(ProgressReport)),
    Option.UNKNOWN_SEQUENCE: CFUNCTYPE(None, c_void_p, c_void_p, POINTER(UnknownSequence)),
    Option.RENDER_HOLD: CFUNCTYPE(None, c_void_p, c_void_p, c_bool),
}


def _load() -> ctypes.CDLL:
    spec = importlib.util.find_spec("pyghostty")
    if spec is None or spec.origin is None:
        raise UserError(f"pyghostty is not installed. {_REINSTALL}")
    return ctypes.CDLL(os.path.join(os.path.dirname(spec.origin), "_lib", "libghostty-vt.so"))


_library = _load()


def _declare(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, f"ghostty_{name}")
    function.restype, function.argtypes = result, arguments
    return function


_P = c_void_p
type_json = _declare("type_json", c_char_p)
palette_default = _declare("color_palette_default", None, _P)
terminal_new = _declare("terminal_new", c_int, _P, _P, c_uint16, c_uint16)
terminal_free = _declare("terminal_free", None, _P)
terminal_resize = _declare("terminal_resize", c_int, _P, c_uint16, c_uint16, c_uint32, c_uint32)
terminal_set = _declare("terminal_set", c_int, _P, c_int, _P)
terminal_get = _declare("terminal_get", c_int, _P, c_int, _P)
terminal_write = _declare("terminal_vt_write", None, _P, c_char_p, c_size_t)
terminal_scroll = _declare("terminal_scroll_viewport", None, _P, Scroll)
terminal_compress = _declare("terminal_compress", c_int, _P, c_int, _P)
grid_ref = _declare("terminal_grid_ref", c_int, _P, Point, _P)
grid_ref_link = _declare("grid_ref_hyperlink_uri", c_int, _P, _P, c_size_t, _P)
track = _declare("terminal_grid_ref_track", c_int, _P, Point, _P)
tracked_point = _declare("tracked_grid_ref_point", c_int, _P, c_int, _P)
tracked_free = _declare("tracked_grid_ref_free", None, _P)
render_new = _declare("render_state_new", c_int, _P, _P)
render_free = _declare("render_state_free", None, _P)
render_update = _declare("render_state_update", c_int, _P, _P)
render_clean = _declare("render_state_clean", c_int, _P)
render_get = _declare("render_state_get", c_int, _P, c_int, _P)
rows_new = _declare("render_state_row_iterator_new", c_int, _P, _P)
rows_free = _declare("render_state_row_iterator_free", None, _P)
rows_next = _declare("render_state_row_iterator_next", c_bool, _P)
rows_next_dirty = _declare("render_state_row_iterator_next_dirty", c_bool, _P, _P)
rows_get = _declare("render_state_row_get", c_int, _P, c_int, _P)
row_get = _declare("row_get", c_int, c_uint64, c_int, _P)
cells_new = _declare("render_state_row_cells_new", c_int, _P, _P)
cells_free = _declare("render_state_row_cells_free", None, _P)
cells_select = _declare("render_state_row_cells_select", c_int, _P, c_uint16)
cells_get = _declare("render_state_row_cells_get", c_int, _P, c_int, _P)
Palette = c_uint8 * (256 * 3)


def create(constructor: Any, *arguments: int) -> c_void_p:
    handle = c_void_p()
    if constructor(None, ctypes.byref(handle), *arguments):
        raise MemoryError(constructor.__name__)
    return handle


def _check_layout() -> None:
    """The interface is unstable, and reading it wrongly would corrupt memory rather than fail."""
    types = msgspec.json.decode(type_json())["types"]
    bits = types["GhosttyCell"]["bits"]
    shifts = [bits[name]["lsb"] for name in ("content", "style_id", "wide", "hyperlink")]
    structs = {
        "GhosttyStyle": Style,
        "GhosttyRenderStateCursor": RenderCursor,
        "GhosttyGridRef": GridRef,
        "GhosttyPoint": Point,
        "GhosttyTerminalScrollViewport": Scroll,
    }
    if shifts != [CONTENT_SHIFT, STYLE_SHIFT, WIDE_SHIFT, LINK_SHIFT] or any(
        types[name]["size"] != ctypes.sizeof(struct) for name, struct in structs.items()
    ):
        raise UserError(f"The installed libghostty has an unexpected layout. {_REINSTALL}")


_check_layout()
