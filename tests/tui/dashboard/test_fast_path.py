"""While agents print, the terminal holds what an ordinary full redraw would give: each cell, with its pen."""

import json
import os
import queue
import random
import signal
import sys
import time
from itertools import zip_longest

import pytest

from agentdeck.api.screen import PLAIN, Run
from agentdeck.terminal.emulator import Emulator
from agentdeck.tui.panes.terminal.scrollback import characters
from tests.support import inspected_dashboard
from tests.support.outer_terminal import PlainTerminal
from tests.support.waiting import DEADLINE

AT_ONCE, AFTER_OUTPUT, ESCAPE = "\x1b[23~", "\x1b[24~", "\x1b[27u"

# Wide characters lie at odd and even columns, so every edge cuts some. Some rows change all the time, and
# others seldom, so that a wrong one stays long enough to be seen.
PRINTER = r"""
import os, random, signal, time, tty
tty.setraw(0)
signal.signal(signal.SIGWINCH, lambda *_: paint(1, 1, 1))
chance = random.Random(1)
PENS = "0", "31", "1;92", "7", "38;5;208", "38;2;9;99;199", "44", "48;2;70;30;90", "3;4", "4:3;58;5;9", "2;9"
PIECES = [("あ", 2)] * 9 + [("x", 1), (" ", 1), ("e\u0301", 1), ("😀", 2), ("👩‍💻", 2), ("❤️", 2)]

def line(room):
    text = ""
    while room > 0:
        piece, width = chance.choice(PIECES if room > 1 else [("x", 1)])
        text += f"\x1b[0;{chance.choice(PENS)}m" * (chance.random() < 0.2) + piece
        room -= width
    return text

def paint(*odds):
    columns, lines = os.get_terminal_size()
    text = ""
    for y in range(lines):
        if chance.random() < odds[y % 3]:
            room = columns if chance.random() < 0.7 else chance.randrange(columns)
            text += f"\x1b[{y + 1}H\x1b[0;{chance.choice(PENS)}m\x1b[2K{line(room)}"
    text += "\x1b[0m\x1b[S" * (chance.random() < 0.02)
    os.write(1, f"{text}\x1b[{chance.randint(1, lines)};{chance.randint(1, columns)}H".encode())

paint(1, 1, 1)
while True:
    paint(0.4, 0.1, 0.02)
    time.sleep(0.02)
"""

# The keys that bring each up, where ^ is the prefix, and a text that shows then.
COVERS = {
    "help": ("^?", "Every key goes"),
    "palette": ("^:", "Start a new task"),
    "palette that shrinks": ("^:zoom", "Zoom the pane"),
    "view picker": ("^w", "Show in this pane"),
    "theme being tried on": ("^Tlight", "Theme"),
    "new task": ("^cあいう", "New task"),
    "confirmation": ("^K", "Its worktree and branch stay"),
    "text question": ("^v", "Paste a file"),
    "facts": ("^t|\r", "Trace entry"),
    "key guide": ("^", "send it on"),
    "floating sidebar": ("^z^/", "name, state"),
    "scrollback": ("^[", "↑ "),
}
ARRANGEMENTS = [
    "^%",
    '^"',
    "^z",
    "^z",
    "^\x1b[1;5D",
    "^\x1b[1;5A",
    "^ ",
    "^{",
    "^b",
    "^=",
    "^=",
    "^o",
    "^x",
    "^n",
]
SIZES = [(121, 36), (100, 30), (99, 24), (80, 24), (61, 12), (150, 41), (20, 5)]


def cells(rows, columns):
    found = []
    for row in rows:
        line = [cell for each in characters(row) for cell in (each, *[None] * (each.width - 1))]
        found.append(line + [Run(" ", PLAIN)] * (columns - len(line)))
    return found


class InspectedTerminal(PlainTerminal):
    def __init__(self, world, *faults, size=(110, 30)):
        self._file = world.home / "ordinary.json"
        self._marks = queue.Queue()
        super().__init__(
            [sys.executable, "-I", inspected_dashboard.__file__, self._file, *faults], world.repo, size
        )

    def _read(self):
        try:
            while data := os.read(self.master, 1 << 16):
                with self._lock:
                    for number, part in enumerate(data.split(b"\0")):
                        if number:
                            self._marks.put(self._emulator.screen())
                        self._emulator.feed(part)
        except OSError:
            pass  # the other end has closed

    def differences(self, when):
        self.send(when)
        try:
            rows, cursor = self._marks.get(timeout=DEADLINE)
        except queue.Empty:
            pytest.fail(f"it never came to rest:\n{self.screen()}")
        self.counts = ordinary = json.loads(self._file.read_text())
        columns, lines = self._emulator.size
        emulator = Emulator(columns, lines, None)
        emulator.feed(("\x1b[?7l" + "\r\n".join(ordinary["lines"])).encode())
        pictures = zip(cells(rows, columns), cells(emulator.screen()[0], columns), strict=True)
        found = [
            f"line {y}, column {x}: {ours} in place of {wanted}"
            for y, pair in enumerate(pictures)
            for x, (ours, wanted) in enumerate(zip_longest(*pair))
            if ours != wanted
        ]
        return found + [f"the cursor: {cursor}"] * (
            [cursor.x, cursor.y, cursor.visible] != ordinary["cursor"]
        )

    def check(self, step):
        for when in (AT_ONCE, AFTER_OUTPUT):
            found = self.differences(when)
            assert not found, "\n".join(
                [f"{len(found)} cells differ:", *found[:4], self.screen(), f"after {step}"]
            )

    def press(self, keys):
        """A | waits for the trace."""
        for number, part in enumerate(keys.split("|")):
            if number:
                self.see("● running")
            self.send(part.replace("^", "\x02"))


@pytest.fixture
def printing(world):
    for name in ("one", "two"):
        world.ok("new", name, "--", "python3", "-c", PRINTER)


@pytest.mark.parametrize("theme", ["terminal", pytest.param("harbor", marks=pytest.mark.full)])
def test_under_each_dialog_overlay_and_toast_and_after_it(world, printing, theme):
    world.configure(f'theme = "{theme}"')
    with InspectedTerminal(world) as terminal:
        terminal.see("あ")
        for name, (keys, text) in COVERS.items():
            terminal.press(keys)
            terminal.see(text)
            terminal.check(name)
            terminal.press(ESCAPE + {"facts": "^x", "floating sidebar": "^z"}.get(name, ""))
            terminal.see_no(text)
            terminal.check(f"closing the {name}")
        terminal.press("^a")
        terminal.see("Nobody is waiting")
        terminal.check("a toast")
        terminal.press("^%^i^[^?")  # only a complaint stays when a dialog opens
        terminal.see("Every key goes", "This works in")
        terminal.check("a toast over a dialog over two panes")
        terminal.press(ESCAPE)
        terminal.click(106, 3)
        terminal.see_no("This works in")
        terminal.check("closing the toast")
        world.configure("[keys")
        terminal.see("config.toml:1")
        terminal.check("a banner")
        assert terminal.counts["fast"] > 50 and terminal.counts["under_cover"] > 40


def test_across_splits_zoom_and_resizes(world, printing):
    with InspectedTerminal(world) as terminal:
        terminal.see("あ")
        for keys in ARRANGEMENTS:
            terminal.press(keys)
            terminal.check(keys)
        terminal.press("^:")
        for size in SIZES:
            terminal.resize(*size)
            terminal.check(size)
        assert terminal.counts["fast"] > 40


def test_after_the_window_shrank_and_grew_back_unnoticed(world, printing):
    with InspectedTerminal(world) as terminal:
        terminal.see("あ")
        terminal.check("the start")
        os.kill(terminal.process.pid, signal.SIGSTOP)
        terminal.resize(50, 10)
        terminal.resize(110, 30)
        os.kill(terminal.process.pid, signal.SIGCONT)
        terminal.see("? help")
        terminal.check("two resizes")


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 7))])
def test_after_any_run_of_such_steps(world, printing, seed):
    """Most steps are not waited for, so they also overtake one another's drawing."""
    world.configure(f"theme = '{('harbor', 'terminal')[seed % 2]}'")
    chance = random.Random(seed)
    covers = [keys for name, (keys, _) in COVERS.items() if name not in ("facts", "key guide", "scrollback")]
    with InspectedTerminal(world) as terminal:
        terminal.see("あ")
        size, steps = (110, 30), []
        for _ in range(60 if seed == 1 else 150):
            if (roll := chance.random()) < 0.2:
                step = size = chance.choice(SIZES)
                terminal.resize(*size)
            elif roll < 0.3:
                step = [(chance.randrange(size[0]), chance.randrange(size[1] - 1)) for _ in range(2)]
                terminal.drag(*step)
            else:
                step = chance.choice(
                    chance.choice([covers, ARRANGEMENTS, [ESCAPE, ESCAPE, "^a", "^t", "^i"]])
                )
                terminal.press(step)
            steps.append(step)
            time.sleep(chance.choice([0, 0.003, 0.02]))
            if chance.random() < 0.35:
                terminal.check(steps)
        assert terminal.counts["fast"]


@pytest.mark.parametrize(
    "fault",
    [
        "draw_over_covers",
        *(pytest.param(each, marks=pytest.mark.full) for each in ("lose_colours", "keep_stale_lines")),
    ],
)
def test_the_comparison_catches_a_wrong_picture(world, printing, fault):
    with InspectedTerminal(world, fault) as terminal:
        terminal.see("あ")
        terminal.press("^K")
        terminal.until(lambda: terminal.differences(AFTER_OUTPUT), "a difference")
