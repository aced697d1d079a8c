"""A modern terminal for a program to run in: a real pty, with an emulator that keeps all it was sent."""

import fcntl
import os
import struct
import subprocess
import termios
import threading
import time

from agentdeck.api.screen import Colors, rows_as_text
from agentdeck.terminal.emulator import Emulator
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK

PREFIX = b"\x02"
_SYNCHRONIZED_UPDATE, _LONGEST_UPDATE_SECONDS = 2026, 2
DARK = Colors(
    0xD5DCEC,
    0x11151F,
    tuple(
        int(color, 16)
        for half in (
            "232c42 ff7a85 86d993 f5bd5c 7fb0ff c79bf5 5fd0d8 c3cbdd",
            "66728f ff9ba3 a5e8af ffd287 a3c6ff dab8ff 8be4ea f2f5fc",
        )
        for color in half.split()
    ),
)


class PlainTerminal:
    def __init__(self, command, cwd, size=(120, 36), colors=DARK):
        self.master, self.slave = os.openpty()
        self.received = bytearray()
        self.clipboard = []
        self._lock = threading.RLock()
        self._emulator = Emulator(*size, self)
        self._emulator.set_colors(colors)
        self.resize(*size)
        self.original_settings = termios.tcgetattr(self.slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *map(str, command)], cwd=cwd, **streams)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @classmethod
    def dashboard(cls, world, *arguments, **options):
        terminal = cls([*AGENTDECK, *arguments], world.repo, **options)
        try:
            terminal.see("╭")
        except BaseException:
            terminal.close()
            raise
        return terminal

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.process.terminate()
        self.process.wait(DEADLINE)
        os.close(self.slave)
        self._reader.join(DEADLINE)
        os.close(self.master)

    def _read(self):
        try:
            while data := os.read(self.master, 1 << 16):
                with self._lock:
                    self.received += data
                    self._emulator.feed(data)
        except OSError:
            pass  # the other end has closed

    def on_reply(self, data):
        os.write(self.master, data)

    def on_clipboard_write(self, text):
        self.clipboard.append(text)

    def _ignore(self, *_):
        pass

    on_status_report = on_reset = on_title = on_progress = on_hold = _ignore

    def send(self, data):
        data = data.encode() if isinstance(data, str) else data
        while data:
            data = data[os.write(self.master, data) :]

    def command(self, keys):
        """The prefix, then these keys."""
        self.send(PREFIX + keys.encode())

    def mouse(self, code, x, y, released=False):
        self.send(f"\x1b[<{code};{x + 1};{y + 1}{'m' if released else 'M'}")

    def click(self, x, y):
        self.mouse(0, x, y)
        self.mouse(0, x, y, released=True)

    def drag(self, start, end):
        self.mouse(0, *start)
        self.mouse(32, *end)
        self.mouse(0, *end, released=True)

    def resize(self, columns, lines):
        with self._lock:
            self._emulator.resize(columns, lines)
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def _picture(self):
        """Like a real terminal, it shows half of an update only if the rest does not come."""
        deadline = time.monotonic() + _LONGEST_UPDATE_SECONDS
        while True:
            with self._lock:
                if not self._emulator.mode(_SYNCHRONIZED_UPDATE) or time.monotonic() > deadline:
                    return self._emulator.screen()
            time.sleep(0.002)

    def rows(self):
        return self._picture()[0]

    def cursor(self):
        return self._picture()[1]

    def modes(self):
        with self._lock:
            return self._emulator.modes()

    def mode(self, number):
        with self._lock:
            return self._emulator.mode(number)

    def screen(self):
        return rows_as_text(self.rows(), unwrap=False)

    def until(self, check, what="the condition"):
        return eventually(check, lambda: f"{what}, on:\n{self.screen()}")

    def see(self, *texts):
        self.until(lambda: all(text in screen for screen in [self.screen()] for text in texts), texts)

    def see_no(self, text):
        self.until(lambda: text not in self.screen(), f"{text!r} to go")

    def find(self, text):
        """Column and line of its first appearance, on a line that has no wide character before it."""

        def place():
            return next(
                ((row.text.find(text), y) for y, row in enumerate(self.rows()) if text in row.text), None
            )

        return self.until(place, text)
