"""Holds an agent back until another has finished its turn, and then gives it that one's work.

The waiting agent's own runner does this, so it needs no dashboard, and goes on after a resume.
"""

import asyncio
import os
import select
import termios
from collections.abc import Callable
from contextlib import suppress

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.api.work import name_list
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.checkpoints import save_checkpoint
from agentdeck.git.snapshots.handover import hand_over
from agentdeck.runner.session import Ending
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.runner.workspaces import open_workspaces
from agentdeck.security.sandbox.backend import ProgramNotStarted, Sandbox
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.predecessor import Predecessor, predecessor_file
from agentdeck.system.causes import cause_of

_LOOK_SECONDS = 0.5


def why_not_done(status: Status) -> str | None:
    """None once its turn has ended well, and otherwise what is amiss, if anything. A guess does not count."""
    if status.blocked:
        return "is blocked"
    if status.state is State.EXITED:
        return f"exited with status {status.exit_code}" if status.exit_code else None
    if status.state is State.ERROR:
        return "has failed"
    is_busy = status.state in (State.STARTING, State.WORKING, State.WAITING)
    if is_busy or status.queued or not status.turn_finished:
        return "is stopped" if status.state is State.STOPPED else ""
    return None


class After:
    """Stands in for the agent's program, and owns `slave` until it hands that to `go_on`."""

    def __init__(
        self,
        directory: AgentDir,
        predecessor: Predecessor,
        sandbox: Sandbox,
        terminal: TerminalSession,
        slave: int,
        go_on: Callable[[int], Ending],
        changed: Callable[[], None],
    ) -> None:
        self._directory = directory
        self._predecessor = predecessor
        self._sandbox = sandbox
        self._terminal = terminal
        self._slave = slave
        self._go_on = go_on
        self._changed = changed
        self._state, self._message = State.STARTING, f"after {predecessor.name}"

    def observe(self, *, held: bool) -> Status:
        return Status(state=State.WAITING if held else self._state, since=0, message=self._message)

    async def wait(self) -> int:
        name = self._predecessor.name
        self._terminal.show(
            f"This agent starts from the work of {name}, once that has finished its turn.\n"
            "To start now, with that work as it is, type start: "
        )
        while not self._sandbox.ended and not await self._try_to_start(self._typed()):
            await asyncio.sleep(_LOOK_SECONDS)
        if self._sandbox.ended:
            os.close(self._slave)
            return 0
        with suppress(OSError):
            predecessor_file(self._directory).unlink()
        termios.tcflush(self._slave, termios.TCIFLUSH)
        try:
            program = self._go_on(self._slave)
        except ProgramNotStarted as error:
            self._terminal.show(f"{error}\n")
            return error.exit_code
        self._changed()
        return await program.wait()

    async def _try_to_start(self, typed: str | None) -> bool:
        name = self._predecessor.name
        if self._state is State.ERROR and typed in (None, "skip"):
            return typed == "skip"
        try:
            other = self._find()
            why = why_not_done(other.status)
            if why is not None and typed != "start":
                self._become(State.STARTING, f"after {name}, which {why}" if why else f"after {name}")
                return False
            left_out = await asyncio.to_thread(self._take_work, other)
        except (UserError, OSError) as error:
            cause = printable(str(error) if isinstance(error, UserError) else cause_of(error))
            self._terminal.show(
                f"\n\x1b[0;1;31mNot started: {cause}\x1b[0m\n"
                f"Press Enter to try again, or type skip to start without the work of {name}: "
            )
            self._become(State.ERROR, f"not started after {name}: {cause}")
            return False
        remark = f", but for {name_list(left_out)}" if left_out else ""
        self._terminal.show(f"\nIt has the work of {name} now{remark}.\n")
        return True

    def _find(self) -> Agent:
        with suppress(FileNotFoundError):
            other = AgentDir.for_key(self._predecessor.key).read()
            if other.record.created == self._predecessor.created:
                return other
        raise UserError(f"{self._predecessor.name} was removed.")

    def _take_work(self, other: Agent) -> list[str]:
        """Returns what it could not be given."""
        record, left_out = self._directory.read_record(), []
        own = {
            part.repo: each
            for part, each in zip(record.parts, open_workspaces(self._directory, record), strict=True)
        }
        theirs = open_workspaces(AgentDir.for_key(other.key), other.record)
        for part, source in zip(other.record.parts, theirs, strict=True):
            if target := own.get(part.repo):
                left_out += [source.prefix + path for path in hand_over(source, target)]
            else:
                left_out.append(part.repo)
        reviewer = Reviewer(*own.values())
        first, *others = (each.snapshots() for each in reviewer.parts)
        save_checkpoint(reviewer, first, f"the work of {other.record.name}", *others)
        return left_out

    def _typed(self) -> str | None:
        """A whole line, since the terminal is still in canonical mode."""
        waiting = select.poll()
        waiting.register(self._slave, select.POLLIN)
        return os.read(self._slave, 4096).decode(errors="replace").strip() if waiting.poll(0) else None

    def _become(self, state: State, message: str) -> None:
        if (state, message) != (self._state, self._message):
            self._state, self._message = state, message
            self._changed()
