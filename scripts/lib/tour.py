"""Walks through the demo and the getting-started page in a real pty, and saves what it sees."""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from picture import save_png
from recording import Recording

from tests.support import getting_started
from tests.support.outer_terminal import DARK, PlainTerminal
from tests.support.world import AGENTDECK, World

SIZE, LARGE, RECORDED = (144, 30), (200, 44), (124, 26)
ESCAPE = "\x1b[27u"


def tour(terminal: PlainTerminal, directory: Path) -> None:
    def save(name: str, *awaited: str, columns: int = SIZE[0]) -> None:
        terminal.see(*awaited)
        time.sleep(0.8)  # for the programs to redraw at their new size
        save_png(directory / f"{name}.png", terminal.rows(), terminal.cursor(), columns, DARK)

    terminal.see("2 waiting", "✓ readme")
    terminal.command("a\x02t\x02i")
    save("dashboard", "Inbox 2", "◆ held")

    terminal.see("3 waiting")
    terminal.send("y")
    terminal.see("reach localhost")
    terminal.command("1\x02i")
    terminal.see("a service on your own machine")
    terminal.send("y")
    terminal.see("✓ refunds", "Inbox 2")
    terminal.resize(*LARGE)
    terminal.command("=")
    save("grid", "╭─ readme", columns=LARGE[0])
    terminal.resize(*SIZE)
    terminal.command("=\x02g")
    save("review", "Review", "@@")
    terminal.command("g\x02Tlight\r\x02a\x02a")
    save("file-request", "style.md", "directory")

    terminal.command("Tember\r\x02t")
    terminal.send("a")
    terminal.command("z")
    terminal.see("all agents")
    terminal.click(*terminal.find("Say how to run"))
    terminal.click(*terminal.find("compileall"))
    save("trace", "zoom")
    terminal.command("z\x02Tdusk\r\x02:pane")
    save("palette", "Commands")

    terminal.send(ESCAPE)
    terminal.command("Tterminal\r\x02t\x02x\x02i\x02i")
    terminal.resize(80, 24)
    terminal.command("a\x02a")
    save("small", "wants to read", columns=80)

    terminal.resize(*SIZE)
    terminal.command("4\x02X")
    terminal.see("Remove readme")
    terminal.send("\r")
    terminal.see("3 agents")
    terminal.command("U")
    save("trash", "Restore readme")
    terminal.send(ESCAPE)
    terminal.command("d")
    terminal.process.wait()


def record(terminal: PlainTerminal, path: Path) -> None:
    """The README's recording: one task, from a held connection to its landing."""

    def allow_and_stay(host: str) -> None:
        terminal.send("y")
        terminal.see(f"allowed {host}")
        terminal.command("x\x021")  # an open inbox would go on to the next agent that asks

    recording = Recording(terminal, RECORDED[0], DARK)
    terminal.see("1 waiting", "✓ readme")
    recording.film("Four agents, each in its own worktree and sandbox", 3)
    terminal.command("a")
    terminal.see("wants to reach")
    recording.film("ctrl+b a   goes to the agent that waits: its connection is paused", 4)
    allow_and_stay("docs.example.test")
    recording.film("y   allows it, and the same connection goes on. Your token stays outside.", 3)
    terminal.see("reach localhost")
    terminal.command("1\x02i")
    terminal.see("a service on your own machine")
    recording.film("A service on your own machine is held too", 3)
    allow_and_stay("localhost")
    recording.film("y   allows it", 3)
    terminal.see("ready for your review", "+7 ↑1")
    terminal.command("1\x02g")
    terminal.see("Review", "@@")
    recording.film("ctrl+b g   reviews the work, with the tests that it ran", 4)
    terminal.send("m")
    terminal.see("Squash into main")
    recording.film("m   lands it on your branch", 2)
    terminal.send("\r")
    terminal.see("Merge into main?")
    recording.film("m   lands it on your branch", 1.5)
    terminal.send("\r")
    terminal.see("✓ landed")
    recording.film("m   lands it on your branch", 3)
    terminal.command("d")
    terminal.process.wait()
    recording.save_gif(path)


def illustrate_getting_started(directory: Path) -> None:
    def save(name: str, terminal: PlainTerminal) -> None:
        time.sleep(0.8)  # for the programs to redraw at their new size
        save_png(directory / f"{name}.png", terminal.rows(), terminal.cursor(), getting_started.SIZE[0], DARK)

    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(
            HOME=home, PATH="/usr/local/bin:/usr/bin:/bin", SHELL="/bin/bash", TERM="xterm", LANG="C.UTF-8"
        )
        Path(home, ".gitconfig").write_text("[user]\nname = You\nemail = you@example.test\n")
        Path(home, ".bashrc").write_text("PS1='$ '\n")
        with closing(World(Path(home))):
            getting_started.practise(getting_started.Reader(save))


def main(directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for name in ("TMUX", "NO_COLOR"):
        os.environ.pop(name, None)
    with PlainTerminal([*AGENTDECK, "demo"], "/", SIZE) as terminal:
        tour(terminal, directory)
    with PlainTerminal([*AGENTDECK, "demo"], "/", RECORDED) as terminal:
        record(terminal, directory / "demo.gif")
    illustrate_getting_started(directory)  # last, since it replaces the environment


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
