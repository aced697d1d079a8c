"""A terminal with no window: bytes in; rows, replies and reports out."""

import re
from collections.abc import Callable
from ctypes import byref, c_bool, c_int, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p, string_at
from typing import Any, Protocol

from agentdeck.api.screen import Colors, Cursor, Modes, Row
from agentdeck.terminal import ghostty as g
from agentdeck.terminal.cells import CellReader

SCROLLBACK_LINES = 10_000
MAX_CLIPBOARD_BYTES = 1 << 20
CELL_PIXELS = (8, 16)
_MAX_SEQUENCE_BYTES = 4096

APPLICATION_CURSOR, APPLICATION_KEYPAD = 1, 66
FOCUS_EVENTS, ALTERNATE_SCROLL, BRACKETED_PASTE = 1004, 1007, 2004
SYNCHRONIZED_OUTPUT, GRAPHEME_CLUSTERS, COLOR_SCHEME_REPORTS = 2026, 2027, 2031
_MOUSE_MODES = (1003, 1002, 1000, 9)

# libghostty reports neither a full reset nor the level of modifyOtherKeys. An ESC ends whatever
# sequence came before it, so these can be found without parsing the rest.
_UNREPORTED = re.compile(rb"\x1b(?:(c)|\[>4(?:;([0-2]?))?[mn])")
_LONGEST_UNREPORTED = len(b"\x1b[>4;2m")


class EmulatorListener(Protocol):
    """Called from within `Emulator.feed`, in the order of the output."""

    def on_reply(self, data: bytes) -> None: ...
    def on_status_report(self, body: bytes) -> None: ...
    def on_reset(self) -> None: ...
    def on_title(self, title: str) -> None: ...
    def on_progress(self, shown: bool) -> None: ...
    def on_clipboard_write(self, text: str) -> None: ...
    def on_hold(self) -> None:
        """A synchronized update begins: the screen is whole now, and will not be until it ends."""


class Mark:
    """A row that can be found again after the screen has scrolled. Free it before its emulator."""

    def __init__(self, terminal: c_void_p, row: int) -> None:
        self._handle = c_void_p()
        g.track(terminal, g.Point(tag=g.POINT_SCREEN, y=row), byref(self._handle))

    @property
    def row(self) -> int:
        """Counted from the top of the scrollback; 0 if it has dropped out."""
        point = g.Coordinate()
        return 0 if g.tracked_point(self._handle, g.POINT_SCREEN, byref(point)) else int(point.y)

    def free(self) -> None:
        g.tracked_free(self._handle)


class Emulator:
    def __init__(self, cols: int, rows: int, listener: EmulatorListener) -> None:
        self._terminal = g.create(g.terminal_new, cols, rows)
        self._listener = listener
        self._reader = CellReader(self._terminal)
        self._callbacks: list[object] = []
        self._screen: list[Row] = []
        self._colors = Colors()
        self._tail = b""
        self._modify_other_keys = 0
        self._widest = 0
        self.held = False

        self._set(g.Option.KITTY_IMAGE_STORAGE_LIMIT, c_uint64(0))
        self._set(g.Option.GLYPH_PROTOCOL, c_bool(False))
        self._set(g.Option.APC_MAX_BYTES, c_size_t(_MAX_SEQUENCE_BYTES))
        self._set(g.Option.UNKNOWN_MAX_BYTES, c_size_t(_MAX_SEQUENCE_BYTES + len("7501;")))
        self._set(g.Option.CLIPBOARD_WRITE_MAX_BYTES, c_size_t(MAX_CLIPBOARD_BYTES))
        self._set(g.Option.MODE_DEFAULT, g.ModeConfig(GRAPHEME_CLUSTERS, True))
        # No program can ask for a hollow cursor, so it stands for the user's own shape.
        self._set(g.Option.DEFAULT_CURSOR_STYLE, c_int(g.CURSOR_HOLLOW))
        g.terminal_set(self._terminal, g.Option.SCROLLBACK_MAX_LINES, None)
        self._fit_scrollback(cols)
        self.set_colors(self._colors)

        self._listen(g.Option.WRITE_PTY, lambda data, length: listener.on_reply(string_at(data, length)))
        self._listen(g.Option.TITLE_CHANGED, self._title_changed)
        self._listen(g.Option.PROGRESS_REPORT, self._progress_reported)
        self._listen(g.Option.SIZE, self._report_size)
        self._listen(g.Option.COLOR_SCHEME, self._report_scheme)
        self._listen(g.Option.CLIPBOARD_WRITE, self._clipboard_written)
        self._listen(g.Option.UNKNOWN_SEQUENCE, self._unknown_sequence)
        self._listen(g.Option.RENDER_HOLD, self._hold_changed)

    def __del__(self) -> None:
        self._reader.close()
        g.terminal_free(self._terminal)

    def feed(self, data: bytes) -> None:
        carried = len(self._tail)
        recent = self._tail + data
        self._tail = recent[1 - _LONGEST_UNREPORTED :]
        done = 0
        if b"\x1bc" in recent or b"[>4" in recent:
            for match in _UNREPORTED.finditer(recent):
                if (end := match.end() - carried) > 0:
                    g.terminal_write(self._terminal, data[done:end], end - done)
                    done = end
                    self._modify_other_keys = int(match[2] or 0)
                    if match[1]:
                        self._listener.on_reset()
        g.terminal_write(self._terminal, data[done:], len(data) - done)

    @property
    def size(self) -> tuple[int, int]:
        return self._get(g.Data.COLS, c_uint16()), self._get(g.Data.ROWS, c_uint16())

    def resize(self, cols: int, rows: int) -> None:
        self._fit_scrollback(cols)
        g.terminal_resize(self._terminal, cols, rows, *CELL_PIXELS)

    def set_colors(self, colors: Colors) -> None:
        was_dark, self._colors = self._colors.dark, colors
        self._set(g.Option.COLOR_FOREGROUND, (c_uint8 * 3)(*colors.foreground.to_bytes(3)))
        self._set(g.Option.COLOR_BACKGROUND, (c_uint8 * 3)(*colors.background.to_bytes(3)))
        palette = g.Palette()
        g.palette_default(palette)
        for index, color in enumerate(colors.palette[:16]):
            palette[index * 3 : index * 3 + 3] = list(color.to_bytes(3))
        self._set(g.Option.COLOR_PALETTE, palette)
        if colors.dark != was_dark and self.mode(COLOR_SCHEME_REPORTS):
            self._listener.on_reply(b"\x1b[?997;1n" if colors.dark else b"\x1b[?997;2n")

    def mode(self, number: int) -> bool:
        """Whether a DEC private mode is set."""
        return bool(self._get(g.Data.MODE, g.ModeConfig(number)))

    def modes(self) -> Modes:
        tracking = self._get(g.Data.MOUSE_TRACKING, c_bool())
        return Modes(
            kitty_keyboard=self._get(g.Data.KITTY_KEYBOARD_FLAGS, c_uint8()),
            modify_other_keys=self._modify_other_keys,
            application_cursor=self.mode(APPLICATION_CURSOR),
            application_keypad=self.mode(APPLICATION_KEYPAD),
            mouse=next(filter(self.mode, _MOUSE_MODES), 0) if tracking else 0,
            alternate_screen=bool(self._get(g.Data.ACTIVE_SCREEN, c_int())),
        )

    def release_hold(self) -> None:
        """Ends a synchronized update that the program never ended."""
        self._set(g.Option.MODE, g.ModeConfig(SYNCHRONIZED_OUTPUT, False))
        self.held = False

    def screen(self) -> tuple[list[Row], Cursor]:
        """Rows that have not changed since the last call are the same objects."""
        if len(self._screen) != self._get(g.Data.ROWS, c_uint16()):
            self._screen = list(self._reader.read(everything=True).values())
        else:
            for y, row in self._reader.read(everything=False).items():
                self._screen[y] = row
        return self._screen.copy(), self._reader.cursor()

    @property
    def scrollback_rows(self) -> int:
        return self._get(g.Data.SCROLLBACK_ROWS, c_size_t())

    def scrollback(self, start: int, end: int) -> list[Row]:
        """Rows from `start` up to `end`, counted from the top of the scrollback."""
        end = min(end, self.scrollback_rows)
        rows: list[Row] = []
        while start + len(rows) < end:
            g.terminal_scroll(self._terminal, g.Scroll(g.SCROLL_ROW, start + len(rows)))
            rows += self._reader.read(everything=True).values()
        g.terminal_scroll(self._terminal, g.Scroll(g.SCROLL_BOTTOM))
        self._screen = []
        return rows[: end - start]

    def mark(self, row: int) -> Mark:
        return Mark(self._terminal, row)

    def compress(self) -> bool:
        """Packs a little of the scrollback, to give memory back. True if there is more to do."""
        result = c_int()
        g.terminal_compress(self._terminal, g.COMPRESS_INCREMENTAL, byref(result))
        return result.value == g.COMPRESSION_PENDING

    def _fit_scrollback(self, cols: int) -> None:
        # A limit in lines slows floods tenfold, so it is set in bytes. It never shrinks, or a
        # moment in a narrow pane would cost history.
        self._widest = max(self._widest, cols)
        page_slack = 1 << 20
        limit = SCROLLBACK_LINES * (self._widest * 9 + 32) + page_slack
        self._set(g.Option.SCROLLBACK_MAX_BYTES, c_size_t(limit))

    def _set(self, option: g.Option, value: Any) -> None:
        if g.terminal_set(self._terminal, option, byref(value)):
            raise RuntimeError(f"libghostty refused {option.name}")

    def _get(self, data: g.Data, into: Any) -> int:
        g.terminal_get(self._terminal, data, byref(into))
        return int(into.value)

    def _listen(self, option: g.Option, handler: Callable[..., object]) -> None:
        callback = g.CALLBACKS[option](lambda _terminal, _userdata, *arguments: handler(*arguments))
        self._callbacks.append(callback)
        g.terminal_set(self._terminal, option, callback)

    def _title_changed(self) -> None:
        title = g.Slice()
        g.terminal_get(self._terminal, g.Data.TITLE, byref(title))
        self._listener.on_title(title.read().decode(errors="replace"))

    def _progress_reported(self, report: Any) -> None:
        self._listener.on_progress(report[0].state != g.PROGRESS_REMOVED)

    def _report_size(self, report: Any) -> bool:
        cols, rows = self.size
        report[0] = g.SizeReport(rows, cols, *CELL_PIXELS)
        return True

    def _report_scheme(self, scheme: Any) -> bool:
        scheme[0] = int(self._colors.dark)
        return True

    def _clipboard_written(self, write: Any) -> None:
        for content in write[0].contents[: write[0].count]:
            if content.mime.read().startswith(b"text/plain") and 0 < content.data.len <= MAX_CLIPBOARD_BYTES:
                self._listener.on_clipboard_write(content.data.read().decode(errors="replace"))
                return

    def _unknown_sequence(self, pointer: Any) -> None:
        sequence = pointer[0]
        if sequence.tag != g.UNKNOWN_OSC or sequence.truncated:
            return
        number, _, body = sequence.content.read().partition(b";")
        if number == b"7501" and body == b"?":
            self._listener.on_reply(b"\x1b]7501;?\x1b\\")
        elif number == b"7501":
            self._listener.on_status_report(body)

    def _hold_changed(self, held: bool) -> None:
        if held and not self.held:
            self._listener.on_hold()
        self.held = held
