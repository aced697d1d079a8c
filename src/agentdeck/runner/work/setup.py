"""Runs each repository's `worktree.setup` on the agent's terminal, until it succeeds or the user skips it."""

import os
import shlex
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import AgentRecord, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.load import load_config
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.security.sandbox.backend import Process, ProgramNotStarted, Sandbox

_SKIP = 3
# A program, so that it ends with the sandbox as any other does.
_ASK = ("/bin/sh", "-c", f'read -r answer; [ "$answer" != skip ] || exit {_SKIP}', "agentdeck-retry")


class Setup:
    """Stands in for the agent's program, and owns `slave` until it hands that to `start_agent`."""

    def __init__(
        self,
        steps: Sequence[tuple[AgentRecord, Workspace]],
        sandbox: Sandbox,
        terminal: TerminalSession,
        slave: int,
        spawn: Callable[[int, Sequence[str]], Process],
        start_agent: Callable[[int], Process],
        changed: Callable[[], None],
    ) -> None:
        """Each step is a repository that has yet to be set up."""
        self._steps = steps
        self._sandbox = sandbox
        self._terminal = terminal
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
            for part, workspace in self._steps:
                code = await self._set_up(part)
                if self._sandbox.ended:
                    os.close(self._slave)
                    return code
                with suppress(OSError):  # then it is set up once more at its next start
                    workspace.setup_due.replace(workspace.setup_done).touch()
            agent = self._start_agent(self._slave)
        except ProgramNotStarted as error:
            self._terminal.show(f"{error}\n")
            return error.exit_code
        self._changed()
        return await agent.wait()

    async def _set_up(self, part: AgentRecord) -> int:
        where = f" {printable(part.repo_name)}" if len(self._steps) > 1 else ""
        while True:
            try:  # read anew each time, as the user may have mended it
                command = load_config(Path(part.repo)).worktree.setup
            except UserError as error:
                self._terminal.show(f"{printable(str(error))}\n")
                self._failure = "the configuration is broken"
            else:
                if not command:
                    return 0
                self._terminal.show(f"\x1b[2mSetting up{where}: {printable(command)}\x1b[0m\n")
                if Path(part.worktree) != self._sandbox.spec.workdir:
                    command = f"cd {shlex.quote(part.inside)} || exit\n{command}"
                code = await self._run(("/bin/sh", "-c", command))
                if not code or self._sandbox.ended:
                    return code
                self._failure = f"set-up exited with status {code}"
            self._terminal.show(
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
            self._terminal.drain()
            termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)
            termios.tcflush(self._slave, termios.TCIFLUSH)  # what was typed at it is for no one else
        return code
