"""Follows docs/getting-started.md from top to bottom. Its test and its pictures both come from this walk."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from tests.support.manual import page
from tests.support.outer_terminal import PlainTerminal
from tests.support.waiting import DEADLINE
from tests.support.world import AGENTDECK

SIZE = (110, 24)
_BLOCK = r"(?ms)^```sh\n(.*?)^```"


class Reader:
    """Takes its commands, keys and pictures from the page, in the page's order, and skips no command."""

    def __init__(self, on_picture=lambda name, terminal: None):
        self.unread = page("getting-started.md")
        self.directory = Path.home()
        self._on_picture = on_picture

    def _read_to(self, pattern):
        found = re.search(pattern, self.unread)
        assert found, f"the rest of the page lacks {pattern}"
        assert "```" not in self.unread[: found.start()], f"a command comes before {pattern}"
        self.unread = self.unread[found.end() :]
        return found

    def commands(self):
        return self._read_to(_BLOCK)[1]

    def install(self):
        """Installing takes sudo and a network, so this checkout's command goes where pipx would put it."""
        assert "pipx install .\n" in self.commands()
        command = Path.home() / ".local/bin/agentdeck"
        command.parent.mkdir(parents=True)
        command.write_text(f'#!/bin/sh\nexec {shlex.join(AGENTDECK)} "$@"\n')
        command.chmod(0o755)
        os.environ["PATH"] = f"{command.parent}:{os.environ['PATH']}"

    def run(self):
        """Runs the next commands, and stays in the directory where they end."""
        done = subprocess.run(
            ["bash", "-ec", self.commands() + "pwd"],
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        *lines, self.directory = done.stdout.splitlines()
        return "\n".join(lines)

    def run_in_terminal(self):
        return PlainTerminal(["bash", "-ec", self.commands()], self.directory, SIZE)

    def press(self, terminal, key):
        self._read_to(re.escape(f"`{key}`"))
        if key.startswith("prefix "):
            terminal.command(key.removeprefix("prefix "))
        else:
            terminal.send("\r" if key == "enter" else key)

    def look(self, terminal, *texts):
        """Waits for what the next picture shows."""
        name = self._read_to(r"screenshots/([\w-]+)\.png")[1]
        terminal.see(*texts)
        self._on_picture(name, terminal)


def practise(reader):
    """Steps 1 to 6. Returns what the last commands print."""
    reader.install()
    reader.run()  # doctor
    reader.run()  # the repository
    reader.run()  # the agent
    with reader.run_in_terminal() as terminal:
        reader.look(terminal, "agentdeck/refunds", "idle")

        terminal.send(reader.commands())
        terminal.see("1 waiting")
        reader.press(terminal, "prefix a")
        reader.look(terminal, "wants to read", "y allow")
        reader.press(terminal, "y")
        terminal.see_no("1 waiting")
        reader.press(terminal, "prefix ;")
        terminal.see_no("Inbox")
        terminal.send(reader.commands())
        terminal.see("1 file changed", "↑1")

        reader.press(terminal, "prefix g")
        reader.look(terminal, "Review", "Refunds take 14 days.")
        reader.press(terminal, "m")
        reader.look(terminal, "Merge into main", "Squash into main")
        reader.press(terminal, "enter")
        terminal.see("Merge into main?")
        reader.press(terminal, "enter")
        terminal.see("✓ landed")

        reader.press(terminal, "prefix g")
        terminal.see_no("Review")
        reader.press(terminal, "prefix d")
        assert terminal.process.wait(DEADLINE) == 0
    return reader.run()
