"""Starts an agent's runner, detached from this process and its terminal.

A runner takes longer to load than anything else takes in a start. So it is launched first of all, and only
learns at the end which agent it is for. This module imports little, for the same reason.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from agentdeck.api.errors import UserError
from agentdeck.machine.names import check_name
from agentdeck.security.credentials.secrets import CANARY_VARIABLES
from agentdeck.store.agent_dir import AgentDir


class StartingRunner:
    """The runner loads from here on. It touches nothing before `go`, and ends with a block that has none."""

    def __init__(self, name: str) -> None:
        self.may_be_running = False  # stays true if we are interrupted while it starts
        self._has_agent = False
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(self._channel)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-m", "agentdeck.runner", name, str(theirs.fileno())],
                cwd="/",
                env={**os.environ, **CANARY_VARIABLES},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,  # until it has a log
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process, self._channel:
            if not self._has_agent:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._channel.recv(1)  # returns once it has gone

    def go(self, directory: AgentDir, lock: int) -> None:
        """Returns once the agent runs. The runner gets a copy of `lock`."""
        self._has_agent = self.may_be_running = True
        try:
            socket.send_fds(self._channel, [bytes(directory.path)], [lock])
            with self._channel.makefile("rb") as answers:
                outcome = answers.read().decode()
        except ConnectionError:
            outcome = ""
        if outcome != "\0":
            self.may_be_running = False
            raise UserError(outcome or self._describe_death(directory))

    def _describe_death(self, directory: AgentDir) -> str:
        from agentdeck.system.log_file import save_crash

        assert self._process.stderr
        said = b""
        with suppress(FileNotFoundError):
            said = directory.log.read_bytes()  # a failed `new` deletes the file
        logged = (said + self._process.stderr.read()).decode(errors="replace").strip()
        last_words = logged.rpartition("\n")[2]
        return f"The runner died while starting. {last_words}\n{save_crash(logged)}"


@contextmanager
def starting_runners(names: Sequence[str]) -> Iterator[list[StartingRunner]]:
    """One for each new agent."""
    for name in names:
        check_name(name)
    with ExitStack() as stack:
        yield [stack.enter_context(StartingRunner(name)) for name in names]
