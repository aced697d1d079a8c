"""A pipe on which an agent's plugin or status line tells the runner things, one JSON object a line."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from agentdeck.api.mounts import Bind
from agentdeck.config.profile import Profile
from agentdeck.profiles.catalog import plugin_file
from agentdeck.profiles.command import FEED_INSIDE, FEED_PIPE
from agentdeck.profiles.conversations import parse_lines
from agentdeck.system.files import make_private_dir

_MAX_BYTES = 1 << 16  # of a line, and of one read
_MAX_LINES = 100  # of one read; the latest count
_PAUSE_SECONDS = 0.05  # after each read, so that a flood costs little


class Feed:
    def __init__(self, directory: Path, profile: Profile) -> None:
        self.directory = directory
        make_private_dir(directory)
        (directory / FEED_PIPE).unlink(missing_ok=True)
        os.mkfifo(directory / FEED_PIPE, 0o600)
        if plugin := plugin_file(profile):
            shutil.copyfile(plugin, directory / plugin.name)
        self._unfinished = b""

    @property
    def bind(self) -> Bind:
        """Read-only, which leaves the pipe writable but not replaceable."""
        return Bind(self.directory, FEED_INSIDE)

    def listen(self, on_record: Callable[[object], None]) -> None:
        """For the rest of the process's life. Being a writer too, it never sees the pipe end."""
        loop = asyncio.get_running_loop()
        pipe = os.open(self.directory / FEED_PIPE, os.O_RDWR | os.O_NONBLOCK)

        def read() -> None:
            loop.remove_reader(pipe)
            loop.call_later(_PAUSE_SECONDS, loop.add_reader, pipe, read)
            try:
                *lines, rest = (self._unfinished + os.read(pipe, _MAX_BYTES)).split(b"\n")
            except BlockingIOError:
                return
            self._unfinished = rest[:_MAX_BYTES]
            for record in parse_lines(b"\n".join(lines[-_MAX_LINES:])):
                on_record(record)

        loop.add_reader(pipe, read)
