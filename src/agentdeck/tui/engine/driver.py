"""Textual's link to the outer terminal. It reads and writes on the event loop, with no thread between."""

import asyncio
import os
import select
import signal
import termios
import tty
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from textual import events
from textual.app import App
from textual.driver import Driver
from textual.geometry import Size

from agentdeck.api.errors import UserError
from agentdeck.api.screen import Cursor, Modes
from agentdeck.tui.engine.events import InputEvent
from agentdeck.tui.engine.parser import InputParser
from agentdeck.tui.engine.restorer import Restorer

STDIN, STDOUT = 0, 1
ASK_COLORS = "".join(f"\x1b]{slot};?\x1b\\" for slot in ("10", "11", *(f"4;{n}" for n in range(16))))
_OUR_MODES = (1002, 1006, 1004, 2004, 2031)  # mouse, focus, paste, light or dark
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[>0u" + "".join(f"\x1b[?{mode}h" for mode in _OUR_MODES)
_LEAVE = (
    "\x1b[?2026l\x1b[?1003l"
    + "".join(f"\x1b[?{mode}l" for mode in _OUR_MODES)
    + "\x1b[<u\x1b[>4m\x1b[?1l\x1b>\x1b[0 q\x1b[0m\x1b[?7h\x1b[?1049l\x1b[?25h"
)
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class OuterTerminal(Driver):
    def __init__(self, app: App[Any], log_path: Path | None, **options: Any) -> None:
        super().__init__(app, **options)
        self._log_path = log_path
        self.on_input: Callable[[Sequence[InputEvent]], None] = lambda _: None
        self._parser = InputParser()
        self._patience: asyncio.TimerHandle | None = None
        self._unwritten: list[str] = []
        self._original: list[Any] | None = None
        self._modes = Modes()
        self._cursor = Cursor()
        self._updating = False

    def write(self, data: str) -> None:
        self._unwritten.append(data)

    def flush(self) -> None:
        data = "".join(self._unwritten).encode(errors="replace")
        self._unwritten.clear()
        while data and self._original:
            try:
                data = data[os.write(STDOUT, data) :]
            except BlockingIOError:
                select.select([], [STDOUT], [])
            except OSError:
                return  # the terminal has closed, which reading it will find

    def put(self, data: str) -> None:
        self.write(data)
        self.flush()

    def begin_update(self) -> None:
        if not self._updating:
            self._updating = True
            self.write("\x1b[?2026h\x1b[?25l")

    def end_update(self, cursor: Cursor) -> None:
        """Even a hidden cursor is placed, since input methods open their window there."""
        if cursor.shape != self._cursor.shape:
            self.write(f"\x1b[{cursor.shape} q")
        if self._updating or cursor != self._cursor:
            self.write(f"\x1b[{cursor.y + 1};{cursor.x + 1}H\x1b[?25{'h' if cursor.visible else 'l'}")
        if self._updating:
            self.write("\x1b[?2026l")
        self._cursor, self._updating = cursor, False
        self.flush()

    def mirror(self, modes: Modes) -> None:
        """Has the terminal encode keys as the focused program asked, so that they can pass on untouched."""
        old, self._modes = self._modes, modes
        if modes.kitty_keyboard != old.kitty_keyboard:
            self.write(f"\x1b[={modes.kitty_keyboard};1u")
        if modes.modify_other_keys != old.modify_other_keys:
            self.write(f"\x1b[>4;{modes.modify_other_keys}m")
        if modes.application_cursor != old.application_cursor:
            self.write("\x1b[?1h" if modes.application_cursor else "\x1b[?1l")
        if modes.application_keypad != old.application_keypad:
            self.write("\x1b=" if modes.application_keypad else "\x1b>")
        if (modes.mouse == 1003) != (old.mouse == 1003):
            self.write("\x1b[?1003h" if modes.mouse == 1003 else "\x1b[?1003l\x1b[?1002h")

    def start_application_mode(self) -> None:
        self._original = termios.tcgetattr(STDIN)
        self._restorer = Restorer(_LEAVE, self._log_path)
        tty.setraw(STDIN, termios.TCSANOW)
        self._modes, self._cursor = Modes(), Cursor()
        self.put(_ENTER + ASK_COLORS)
        for number in _ENDING_SIGNALS:
            self._loop.add_signal_handler(number, self._app.exit)
        self._loop.add_signal_handler(signal.SIGWINCH, self._report_size)
        self._loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        self._report_size()

    def listen(self, on_input: Callable[[Sequence[InputEvent]], None]) -> None:
        """Until this is called, what the user types waits in the terminal."""
        self.on_input = on_input
        self._loop.add_reader(STDIN, self._read)

    def disable_input(self) -> None:
        self._loop.remove_reader(STDIN)
        if self._patience:
            self._patience.cancel()

    def stop_application_mode(self) -> None:
        if self._original:
            self.disable_input()
            self.put(_LEAVE)
            with suppress(termios.error):
                termios.tcsetattr(STDIN, termios.TCSANOW, self._original)
                termios.tcflush(STDIN, termios.TCIFLUSH)
            self._original = None
            self._restorer.dismiss()

    def close(self) -> None:
        self.stop_application_mode()

    async def lend(self, command: Sequence[str]) -> int:
        """Nothing is read or drawn while the program runs, but the event loop goes on."""
        if not self._original:
            raise UserError("Another program has the terminal.")
        self.stop_application_mode()
        for number in (signal.SIGINT, signal.SIGQUIT):  # those keys are now meant for the program
            self._loop.add_signal_handler(number, lambda: None)
        self._loop.remove_signal_handler(signal.SIGTSTP)
        try:
            program = await asyncio.create_subprocess_exec(*command, stderr=STDOUT)
            return await program.wait()
        finally:
            if self._app.is_running:
                self._come_back()

    def _suspend(self) -> None:
        self.stop_application_mode()
        os.kill(os.getpid(), signal.SIGSTOP)
        self._come_back()

    def _come_back(self) -> None:
        modes = self._modes
        self.start_application_mode()
        self.listen(self.on_input)
        self.mirror(modes)
        self._app.screen.refresh()

    def _report_size(self) -> None:
        with suppress(OSError):
            columns, lines = os.get_terminal_size(STDOUT)
            # Until the event arrives, Textual takes this; without it, LINES and COLUMNS, which may be stale.
            self._size = size = Size(columns or 80, lines or 24)
            self._app.post_message(events.Resize(size, size))

    def _read(self) -> None:
        try:
            data = os.read(STDIN, 1 << 16)
            # A read that ends in Esc may have been cut short by the size of the kernel's buffer.
            if len(data) > 1 and data.endswith(b"\x1b") and select.select([STDIN], [], [], 0.005)[0]:
                data += os.read(STDIN, 1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._deliver(self._parser.feed(data))
        else:
            self.disable_input()
            self._app.exit()

    def _deliver(self, found: Sequence[InputEvent]) -> None:
        if self._patience:
            self._patience.cancel()
        patience = self._parser.patience
        if patience is not None:
            self._patience = self._loop.call_later(patience, lambda: self._deliver(self._parser.give_up()))
        self.on_input(found)
