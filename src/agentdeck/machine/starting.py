"""Starts an agent's runner, detached from this process and its terminal."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from agentdeck.api.errors import UserError
from agentdeck.profiles.carried import carried_variables
from agentdeck.security.credentials.secrets import CANARY_VARIABLES
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.log_file import save_crash


class StartingRunner:
    """The runner loads from here on, and gives up if the block is left without `go`. It takes over `lock`."""

    def __init__(self, directory: AgentDir, lock: int) -> None:
        self._directory = directory
        self._lock = lock
        self.may_be_running = False  # stays true if we are interrupted while it starts
        with ExitStack() as on_failure:
            on_failure.callback(os.close, lock)
            self._channel, theirs = socket.socketpair()
            on_failure.enter_context(self._channel)
            with theirs:
                self._process = _launch(directory, (lock, theirs.fileno()))
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()
        self._process.wait()
        os.close(self._lock)

    def go(self) -> None:
        """Returns once the agent runs."""
        self.may_be_running = True
        try:
            self._channel.sendall(b"!")
            with self._channel.makefile("rb") as answers:
                outcome = answers.read().decode()
        except ConnectionError:
            outcome = ""
        if outcome != "\0":
            self.may_be_running = False
            raise UserError(outcome or self._describe_death())

    def _describe_death(self) -> str:
        logged = self._directory.log.read_text(errors="replace").strip()  # a failed `new` deletes the file
        last_words = logged.rpartition("\n")[2]
        return f"The runner died while starting. {last_words}\n{save_crash(logged)}"


def _launch(directory: AgentDir, descriptors: tuple[int, int]) -> "subprocess.Popen[bytes]":
    record = directory.read_record()
    sent = carried_variables(Path(record.repo), record.agent) if record.ticket else {}
    with directory.log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-I", "-m", "agentdeck.runner", directory.path, *map(str, descriptors)],
            cwd="/",
            env={**os.environ, **sent, **CANARY_VARIABLES},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
        )
