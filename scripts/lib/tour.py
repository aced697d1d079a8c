"""Walks through the demo in a real pty, and saves a picture at each stop."""

import os
import sys
import time
from pathlib import Path

from picture import save_png

from tests.support.outer_terminal import DARK, PlainTerminal
from tests.support.world import AGENTDECK

SIZE, LARGE = (144, 30), (200, 44)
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
    terminal.see("the very same connection", "Inbox 2")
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
    terminal.command("d")
    terminal.process.wait()


def main(directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for name in ("TMUX", "NO_COLOR"):
        os.environ.pop(name, None)
    with PlainTerminal([*AGENTDECK, "demo"], "/", SIZE) as terminal:
        tour(terminal, directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
