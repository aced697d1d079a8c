"""Drives a program in a private tmux server, as a person at a terminal would."""

import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import eventually
from tests.support.world import AGENTDECK

_CONFIG = """
set -g status off
set -g escape-time 0
set -g default-terminal tmux-256color
set -g set-clipboard on
set -g remain-on-exit on
"""


class Tmux:
    """Use it in a `with`. The program sees no TMUX variable unless `nested`, so its prefix is ctrl+b."""

    def __init__(self, command, cwd, size=(120, 36), nested=False):
        self._scratch = tempfile.TemporaryDirectory(prefix="tmux-")
        self._socket = Path(self._scratch.name, "socket")
        config = Path(self._scratch.name, "config")
        config.write_text(_CONFIG)
        line = shlex.join(map(str, command if nested else ["env", "-u", "TMUX", *command]))
        self.run("-f", config, "new-session", "-d", "-x", size[0], "-y", size[1], "-c", cwd, f"exec {line}")

    @classmethod
    def dashboard(cls, world, *arguments, **options):
        """Returns once the first frame is there."""
        tmux = cls([*AGENTDECK, *arguments], world.repo, **options)
        try:
            tmux.see("╭")
        except BaseException:
            tmux.close()
            raise
        return tmux

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Closes the terminal under the program."""
        subprocess.run(["tmux", "-S", self._socket, "kill-server"], capture_output=True)
        self._scratch.cleanup()

    def run(self, *arguments):
        command = ["tmux", "-u", "-S", self._socket, *map(str, arguments)]
        environment = {name: value for name, value in os.environ.items() if name != "TMUX"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ask(self, variable):
        """A format variable of the pane, such as `cursor_x` or `pane_dead`."""
        return self.run("display-message", "-p", f"#{{{variable}}}").strip()

    def press(self, *keys):
        """By tmux's names: `C-b`, `Enter`, `Escape`, `Up`, `a`."""
        self.run("send-keys", *(r"\;" if key == ";" else key for key in keys))

    def type(self, text):
        self.run("send-keys", "-H", *(f"{byte:02x}" for byte in text.encode()))

    def command(self, key):
        """The prefix, then this key."""
        self.press("C-b", key)

    def resize(self, columns, lines):
        self.run("resize-window", "-x", columns, "-y", lines)

    def screen(self, styled=False):
        return self.run("capture-pane", "-p", *(["-e", "-N"] if styled else []))

    def see(self, *texts):
        eventually(
            lambda: all(text in screen for screen in [self.screen()] for text in texts),
            lambda: f"{texts} in:\n{self.screen()}",
        )

    def see_no(self, text):
        eventually(lambda: text not in self.screen(), lambda: f"{text!r} to go from:\n{self.screen()}")

    def wait_for_exit(self):
        """The program's exit status."""

        def status():
            os.kill(int(self.ask("pid")), signal.SIGCHLD)  # tmux 3.3 sometimes misses the real one
            return self.ask("pane_dead_status")

        return int(eventually(status, lambda: f"an exit:\n{self.screen()}"))
