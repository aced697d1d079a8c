"""A pane shows what a plain terminal shows. tmux is the oracle."""

import os
import signal
import termios

import psutil
import pytest

from agentdeck.api.screen import RGB, Cursor, Modes, Pen, Run
from agentdeck.terminal.emulator import Emulator
from agentdeck.tui.panes.terminal.scrollback import characters
from tests.support.outer_terminal import PlainTerminal
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, git, is_running

SAMPLE = "".join(
    f"{n} \x1b[1;3{n % 8}mbold\x1b[0m \x1b[38;2;{n};99;200;48;5;{n}mtrue\x1b[0m"
    " AXあYb e\u0301 \x1b[4;7mboth\x1b[0m"
    f"{' and so on' * (n % 11)}\n"
    for n in range(120)
)
# The command, then keys to press, each with a text that shows when it has had its effect.
PROGRAMS = {
    "reflow": ("cat sample; read", [((), "119 bold")]),
    "less": (
        "less -R sample",
        [((), "0 bold"), (("Space", "/100", "Enter"), "100 bold"), (("Up",), "99 bold")],
    ),
    "vim": (
        "vim -n -u NONE -i NONE -N -c 'syntax on' -c 'set number background=dark' -c vsplit code.py",
        [((), "import"), (("40G", "oあ typed", "Escape", "C-e", "C-e"), "typed")],
    ),
    "htop": ("htop -p $$", [((), "F10"), (("h",), "select sort column")]),
}


def cells(tmux, left, top, width, height):
    """Each character that shows, with its place and pen. tmux does not report the pens of blank cells."""
    emulator = Emulator(300, 100, None)
    emulator.feed(tmux.screen(styled=True).replace("\n", "\r\n").encode())
    found = set()
    for y, row in enumerate(emulator.screen()[0][top : top + height]):
        x = -left
        for character in characters(row):
            if 0 <= x < width and character.text != " ":
                found.add((y, x, character))
            x += character.width
    return found


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_looks_and_acts_as_in_tmux(world, program):
    command, steps = PROGRAMS[program]
    (world.repo / "sample").write_text(SAMPLE)
    (world.repo / "code.py").write_text("import os  # あ\nif os:\n\tprint('x', 12)\n" * 30)
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Add samples")
    world.new("a", f"read; exec {command}" if program != "reflow" else f"read; {command}")
    plain_command = ["env", "TERM=xterm-256color", "bash", "-c", f"read; {command}"]
    with Tmux.dashboard(world, size=(90, 34)) as ours, Tmux(plain_command, world.repo, (88, 30)) as plain:

        def agree(width, height):
            if cells(ours, 1, 2, width, height) != cells(plain, 0, 0, width, height):
                return False
            visible = plain.ask("cursor_flag")
            place = [int(plain.ask("cursor_x")) + 1, int(plain.ask("cursor_y")) + 2]
            ours_at = [int(ours.ask("cursor_x")), int(ours.ask("cursor_y"))]
            return ours.ask("cursor_flag") == visible and (visible == "0" or ours_at == place)

        for number, (keys, effect) in enumerate(steps):
            for tmux in (ours, plain):
                for key in keys if number else ("Enter",):
                    tmux.press(key)
                tmux.see(effect)
        eventually(lambda: agree(88, 30), lambda: f"the same picture:\n{ours.screen()}\n{plain.screen()}")
        if program != "htop":  # it leaves its help at a resize
            ours.resize(62, 34)
            plain.resize(60, 30)
            eventually(lambda: agree(60, 30), lambda: f"the same after:\n{ours.screen()}\n{plain.screen()}")


def test_what_tmux_cannot_show_arrives_too(world, recorder, dashboard):
    link = "\x1b]8;;https://example.test/\x1b\\link\x1b]8;;\x1b\\"
    recording = recorder(output=f"|\r\n\x1b[4:3;58;2;1;2;3mcurl\x1b[0m{link}👩‍💻❤️🇸🇪end\x1b[5 q\x1b]11;?\x07")
    terminal = dashboard(size=(80, 24))
    terminal.see("READY")
    eventually((world.home / ".local/state/agentdeck/pane-colors.json").exists)
    terminal.send("|")
    terminal.see("end")
    runs = terminal.rows()[3].runs
    assert Run("curl", Pen(underline=3, underline_color=RGB | 0x010203)) in runs
    assert Run("link", Pen(link="https://example.test/")) in runs
    assert [run.text for run in runs if run.cluster] == ["👩‍💻", "❤️", "🇸🇪"]
    assert (sum(run.width for run in runs), runs[-1].text) == (80, "│")
    terminal.until(lambda: terminal.cursor() == Cursor(18, 3, True, 5))
    terminal.until(lambda: b"]11;rgb:1111/1515/1f1f" in recording.read(), "the outer terminal's background")


PRINTS_UNTIL_ENTER = r"""
import itertools, select
for n in itertools.takewhile(lambda _: not select.select([0], [], [], 0.005)[0], itertools.count()):
    print(f"\x1b[3{n % 8}m{n * n} あい long enough to lie under what floats over this pane あいうえお\x1b[0m")
input(); input("END")
"""


@pytest.mark.full
def test_after_dialogs_toasts_and_resizes_it_shows_what_a_fresh_dashboard_does(world, dashboard):
    world.ok("new", "a", "--", "python3", "-c", PRINTS_UNTIL_ENTER)
    terminal = dashboard(size=(110, 30))

    def stays_whole(text):
        """While output goes on underneath."""
        terminal.see(text)
        pictures = set()
        terminal.until(lambda: pictures.add(terminal.screen()) or len(pictures) == 10, "more output")
        assert all(text in picture for picture in pictures)

    terminal.command("?")
    stays_whole("Go back to where you were")
    terminal.command("y")
    terminal.see("No agent has offered")
    terminal.send("\x02")
    stays_whole("scroll, copy")
    terminal.send("b")
    terminal.resize(95, 26)
    terminal.command(":")
    stays_whole("Start a new task")
    terminal.send("\x03\r")
    terminal.see("END")
    terminal.see_no("No agent has offered")
    fresh = dashboard(size=(95, 26))

    def picture(window):
        return [characters(row) for row in window.rows()[2:-2]]

    terminal.until(lambda: picture(terminal) == picture(fresh), "the picture that a full redraw gives")


CRASHING = (
    "import agentdeck.tui.commands.general as c, agentdeck.cli.main as m; c.Commands.do_zoom = None; m.main()"
)


@pytest.mark.parametrize("way", ["detach", "crash", "SIGTERM", "SIGINT", "SIGHUP", "SIGKILL", "SIGTSTP"])
def test_the_outer_terminal_is_restored(world, recorder, way):
    recorder(output="\x1b[>1u\x1b[>4;2m\x1b[?1;1003h\x1b=\x1b[5 q")
    command = [*AGENTDECK[:2], "-c", CRASHING] if way == "crash" else AGENTDECK
    script = '"$@" <&0 & echo $! > ~/pid; wait $!; echo status $?; exec sleep 600'
    with PlainTerminal(["bash", "-c", script, "-", *command], world.repo) as terminal:
        terminal.until(lambda: terminal.modes().kitty_keyboard and terminal.cursor().shape)
        pid = int((world.home / "pid").read_text())
        if way.startswith("SIG"):
            os.kill(pid, getattr(signal, way))
        else:
            terminal.command("d" if way == "detach" else "z")
        terminal.until(lambda: terminal.modes() == Modes() and terminal.cursor().visible, "plain modes")
        assert not any(map(terminal.mode, (1004, 1006, 2004, 2026, 2031))) and terminal.mode(7)
        assert terminal.cursor().shape == 0
        wanted = termios.ECHO | termios.ICANON | termios.ISIG
        terminal.until(lambda: termios.tcgetattr(terminal.slave)[3] & wanted == wanted, "cooked input")
        if way == "crash":
            terminal.see("The dashboard crashed", "status 1")
        if way == "SIGTSTP":
            terminal.until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
            os.kill(pid, signal.SIGCONT)
            terminal.see("READY")
            terminal.command("d")
        if way in ("detach", "SIGTSTP"):
            terminal.see("status 0")
    assert world.agent("rec")["runner_pid"]


def test_agents_go_on_when_the_terminal_closes(world):
    world.new("a", "read; echo still here; read")
    with Tmux.dashboard(world) as tmux:
        dashboard = int(tmux.ask("pane_pid"))
    eventually(lambda: not is_running(dashboard))
    world.ok("send", "a", "", "--enter")
    world.see("a", "still here")
