"""A pty, its emulator, and the panes that show it."""

import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

from agentdeck.api.errors import UserError
from agentdeck.api.protocol import terminal as messages
from agentdeck.api.protocol.base import Message
from agentdeck.api.screen import LastScreen, Row, rows_as_text
from agentdeck.link.peer import Peer
from agentdeck.runner.terminal.input import InputQueue
from agentdeck.runner.terminal.output import OutputReader
from agentdeck.runner.terminal.viewer import Viewer
from agentdeck.store import last_screen
from agentdeck.store.pane_colors import recall_colors
from agentdeck.system import tty
from agentdeck.system.throttle import RateLimit, Throttle
from agentdeck.terminal.emulator import BRACKETED_PASTE, CELL_PIXELS, FOCUS_EVENTS, Emulator
from agentdeck.terminal.encoding import encode_mouse, encode_paste

MAX_COLS, MAX_ROWS = 1000, 500
_MAX_HOLD_SECONDS = 1.0
_PAGE_ROWS = 500


class TerminalObserver(Protocol):
    def on_output(self) -> None: ...
    def on_input(self, data: bytes) -> None:
        """Typed or pasted input; not replies, focus or mouse reports."""

    def on_status_report(self, body: bytes) -> None:
        """What follows `7501;`."""

    def on_reset(self) -> None: ...
    def on_title(self, title: str) -> None: ...
    def on_progress(self, shown: bool) -> None:
        """The terminal's progress bar (OSC 9;4) is shown or taken away."""


class TerminalSession:
    """Owns `master` from here on. Its screen stays readable after `close`."""

    def __init__(
        self, terminal_id: int, master: int, cols: int, rows: int, observer: TerminalObserver | None
    ) -> None:
        self._id = terminal_id
        self._master = master
        self._observer = observer
        self._input = InputQueue(master)
        self._emulator = Emulator(cols, rows, self)
        self._colors = recall_colors()
        self._emulator.set_colors(self._colors)
        self._viewers: dict[Peer, Viewer] = {}
        self._alert_peers: list[Peer] = []
        self._size = (0, 0)
        self._focused = False
        self._closed = False
        self._held_since = 0.0
        self._next_frames = Throttle(self._send_frames)
        self._clipboard = ""
        self._offering = Throttle(self._offer_clipboard, RateLimit(burst=5, gap=1))
        os.set_blocking(master, False)
        self._resize(cols, rows)
        self._output = OutputReader(
            master, self._emulator, is_shown=lambda: bool(self._viewers), on_output=self._output_came
        )

    @property
    def watched(self) -> bool:
        return any(viewer.view.in_view for viewer in self._viewers.values())

    @property
    def full_screen(self) -> bool:
        return self._emulator.modes().alternate_screen

    @property
    def takes_pastes(self) -> bool:
        return self._emulator.mode(BRACKETED_PASTE)

    @property
    def has_unread_input(self) -> bool:
        return not self._closed and tty.has_unread_input(self._master)

    @property
    def scrollback_rows(self) -> int:
        return self._emulator.scrollback_rows

    def handle(self, peer: Peer, message: messages.TerminalMessage) -> Message | None:
        if isinstance(message, messages.ReadScreen):
            return messages.ScreenText(self.text(message.history), terminal=self._id)
        self._require_open()
        viewer = self._viewers.get(peer)
        match message:
            case messages.Keys(data):
                self._type(data, viewer)
            case messages.FrameShown() if viewer:
                viewer.owed_acks = max(viewer.owed_acks - 1, 0)
                self._send_frames()
            case messages.Paste(data):
                self._type(encode_paste(self._emulator, data), viewer)
            case messages.Mouse(code, x, y, released):
                self._input.write(encode_mouse(self._emulator, code & 0xFF, x, y, released))
            case messages.View():
                self._view(peer, message)
            case messages.ReadHistory(older) if viewer:
                return viewer.read_history(older)
            case messages.WatchAlerts():
                self._alert_peers = [*(other for other in self._alert_peers if other is not peer), peer]
            case messages.Hangup() if self._id != messages.AGENT_TERMINAL:
                self.close()
            case _:
                raise UserError(f"This terminal does not take {type(message).__name__} now.")
        return None

    def drop(self, peer: Peer) -> None:
        if peer in self._alert_peers:
            self._alert_peers.remove(peer)
        if viewer := self._viewers.pop(peer, None):
            viewer.close()
            self._report_focus()
            if self._viewers:
                self._follow(max(self._viewers.values(), key=lambda other: other.view.focused))

    def paste(self, data: bytes) -> None:
        self._require_open()
        self._type(encode_paste(self._emulator, data))

    def type_text(self, text: str, enter: bool) -> None:
        """As keys, whatever the program shows. Messages go through the `Messenger`."""
        self._require_open()
        data = text.encode(errors="surrogateescape")
        if data:
            self._type(data)
        if enter:
            if data:
                self._input.pause()
            self._type(b"\r")

    def show(self, text: str) -> None:
        self._emulator.feed(text.replace("\n", "\r\n").encode(errors="replace"))
        self._screen_changed()

    def alert(self, title: str, body: str) -> bool:
        """Passes a notification to one dashboard. False if there is none."""
        if not self._alert_peers:
            return False
        peer = self._alert_peers[-1]
        peer.when_ready(messages.Alert, lambda: peer.send(messages.Alert(title, body)))
        return True

    def text(self, history: bool) -> str:
        rows = self._emulator.screen()[0]
        return rows_as_text(chain(self._scrollback(), rows) if history else rows, unwrap=history)

    def text_from(self, top: int) -> str:
        """The scrollback from that row on, and the screen."""
        return rows_as_text(chain(self._scrollback(top), self._emulator.screen()[0]), unwrap=True)

    def text_before_cursor(self) -> str:
        rows, cursor = self._emulator.screen()
        above, own = rows[: cursor.y], rows[cursor.y : cursor.y + 1]
        return f"{rows_as_text(above, unwrap=False)}\n{rows_as_text(own, unwrap=False)[: cursor.x]}"

    def drain(self) -> None:
        if not self._closed:
            self._output.drain()

    def save(self, path: Path, *, history: bool = True) -> None:
        screen, scrollback = tuple(self._emulator.screen()[0]), tuple(self._scrollback() if history else ())
        last_screen.write(path, LastScreen(self._emulator.size[0], screen, scrollback))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._next_frames.cancel()
        self._offering.cancel()
        for viewer in self._viewers.values():
            viewer.send_frame()
            viewer.peer.send(messages.TerminalClosed(terminal=self._id))
            viewer.close()
        self._viewers.clear()
        self._input.close()
        self._output.close()
        os.close(self._master)

    # What the emulator finds in the output.

    def on_reply(self, data: bytes) -> None:
        if not self._closed:
            self._input.reply(data)

    def on_status_report(self, body: bytes) -> None:
        if self._observer:
            self._observer.on_status_report(body)

    def on_reset(self) -> None:
        if self._observer:
            self._observer.on_reset()

    def on_title(self, title: str) -> None:
        if self._observer:
            self._observer.on_title(title)

    def on_progress(self, shown: bool) -> None:
        if self._observer:
            self._observer.on_progress(shown)

    def on_clipboard_write(self, text: str) -> None:
        """Of a flood, the latest is offered."""
        self._clipboard = text
        if self._offering.limit.delay():
            self._offering.request()
        else:
            self._offer_clipboard()

    def on_hold(self) -> None:
        self._held_since = time.monotonic()
        self._screen_changed()

    def _require_open(self) -> None:
        if self._closed:
            raise UserError("This terminal has closed.")

    def _offer_clipboard(self) -> None:
        self._offering.cancel()
        self._offering.limit.take_turn()
        offer = messages.ClipboardOffer(self._clipboard, terminal=self._id)
        for peer in self._viewers:
            peer.when_ready(messages.ClipboardOffer, partial(peer.send, offer))

    def _scrollback(self, start: int = 0) -> Iterator[Row]:
        """By pages: as rows, all of it can take ten times the emulator's memory."""
        for top in range(start, self._emulator.scrollback_rows, _PAGE_ROWS):
            yield from self._emulator.scrollback(top, top + _PAGE_ROWS)

    def _output_came(self) -> None:
        self._screen_changed()
        if self._observer:
            self._observer.on_output()

    def _type(self, data: bytes, viewer: Viewer | None = None) -> None:
        if viewer:
            self._follow(viewer)
            viewer.next_frame_at, viewer.expects_echo = 0, True  # an echo never waits its turn
        self._output.expect_echo()
        if self._observer:
            self._observer.on_input(data)
        self._input.write(data)

    def _view(self, peer: Peer, view: messages.View) -> None:
        self._output.wake()
        if peer not in self._viewers:
            self._viewers[peer] = Viewer(peer, view, self._emulator)
        viewer = self._viewers[peer]
        viewer.view = view
        if view.focused or not any(other.view.focused for other in self._viewers.values()):
            self._follow(viewer)
        self._report_focus()
        self._send_frames()

    def _follow(self, viewer: Viewer) -> None:
        """Takes on the size and colours of this pane."""
        view = viewer.view
        self._resize(min(max(view.cols, 2), MAX_COLS), min(max(view.rows, 1), MAX_ROWS))
        if view.colors and view.colors != self._colors:
            self._colors = view.colors
            self._emulator.set_colors(view.colors)

    def _resize(self, cols: int, rows: int) -> None:
        if (cols, rows) != self._size:
            self._size = cols, rows
            tty.set_size(self._master, cols, rows, CELL_PIXELS)
            self._emulator.resize(cols, rows)
            self._screen_changed()

    def _report_focus(self) -> None:
        focused = any(viewer.view.focused for viewer in self._viewers.values())
        if focused != self._focused and self._emulator.mode(FOCUS_EVENTS):
            self._input.reply(b"\x1b[I" if focused else b"\x1b[O")
        self._focused = focused

    def _screen_changed(self) -> None:
        for viewer in self._viewers.values():
            viewer.stale = True
        self._send_frames()

    def _send_frames(self) -> None:
        now = time.monotonic()
        hold_ends = self._held_since + _MAX_HOLD_SECONDS if self._emulator.held else 0.0
        for viewer in self._viewers.values():
            if viewer.stale and not viewer.awaiting_ack:
                due = max(viewer.next_frame_at, hold_ends)
                if due > now:
                    self._next_frames.request(due - now)
                    continue
                if self._emulator.held:
                    self._emulator.release_hold()
                viewer.send_frame()
