"""Runs `worktree.setup` on the agent's terminal, until it succeeds or the user skips it."""

import os
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.load import load_config
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.security.sandbox.backend import Process, ProgramNotStarted, Sandbox

_SKIP = 3
# A program, so that it ends with the sandbox as any other does.
_ASK = ("/bin/sh", "-c", f'read -r answer; [ "$answer" != skip ] || exit {_SKIP}', "agentdeck-retry")


class Setup:
    """Stands in for the agent's program, and owns `slave` until it hands that to `start_agent`."""

    def __init__(
        self,
        repo: Path,
        due: Path,
        sandbox: Sandbox,
        session: TerminalSession,
        slave: int,
        spawn: Callable[[int, Sequence[str]], Process],
        start_agent: Callable[[int], Process],
        changed: Callable[[], None],
    ) -> None:
        self._repo = repo
        self._due = due
        self._sandbox = sandbox
        self._session = session
        self._slave = slave
        self._spawn = spawn
        self._start_agent = start_agent
        self._changed = changed
        self._failure: str | None = None
        self._modes = termios.tcgetattr(slave)

    def observe(self, *, held: bool) -> Status:
        state = State.WAITING if held else State.ERROR if self._failure else State.STARTING
        return Status(state=state, since=0, message=self._failure or "setting up")

    async def wait(self) -> int:
        try:
            code = await self._set_up()
            if self._sandbox.ended:
                os.close(self._slave)
                return code
            with suppress(OSError):  # then it is set up once more at its next start
                self._due.unlink()
            agent = self._start_agent(self._slave)
        except ProgramNotStarted as error:
            self._session.show(f"{error}\n")
            return error.exit_code
        self._changed()
        return await agent.wait()

    async def _set_up(self) -> int:
        while True:
            try:  # read anew each time, as the user may have mended it
                command = load_config(self._repo).worktree.setup or ":"
            except UserError as error:
                self._session.show(f"{printable(str(error))}\n")
                self._failure = "the configuration is broken"
            else:
                self._session.show(f"\x1b[2mSetting up: {printable(command)}\x1b[0m\n")
                code = await self._run(("/bin/sh", "-c", command))
                if not code or self._sandbox.ended:
                    return code
                self._failure = f"set-up exited with status {code}"
            self._session.show(
                f"\n\x1b[0;1;31mNot started: {self._failure}.\x1b[0m\n"
                "Press Enter to try again, or type skip to start the agent anyway: "
            )
            self._changed()
            code = await self._run(_ASK)
            self._failure = None
            if code == _SKIP or self._sandbox.ended:
                return code
            self._changed()

    async def _run(self, command: Sequence[str]) -> int:
        code = await self._spawn(os.dup(self._slave), command).wait()
        if not self._sandbox.ended:
            self._session.drain()
            termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)
            termios.tcflush(self._slave, termios.TCIFLUSH)  # what was typed at it is for no one else
        return code
