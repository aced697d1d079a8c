"""Runs an install command that the user accepts on the set-up card after the agent has started."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable

from agentdeck.api.agent import NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.api.trace import Event
from agentdeck.runner.session import Session
from agentdeck.system.nofollow import closing_fd

_INSTALLS = re.compile(
    r"(?:^|[ /])(?:npm|pnpm|yarn|bun|uv|pdm|poetry|pipenv|pip|composer|bundle|mix)(?:-cli)?[\d.]*(?:\.\w+)?"
    r" (?:-\S+ )*(?:pip )?(?:install|i|ci|add|sync|deps\.get)(?: |$)"
)
_TAIL_BYTES = 2000


class LateInstall:
    def __init__(self, name: str, command: str, on_settled: Callable[[], None]) -> None:
        self._name = name
        self._command = command
        self._on_settled = on_settled
        self._own_install: str | None = None
        self._task: asyncio.Task[None] | None = None

    def on_event(self, event: Event) -> None:
        """From any thread."""
        if not self._task and _INSTALLS.search(line := " ".join(event.argv[:6])):
            self._own_install = line

    def begin(self, session: Session) -> str | None:
        """Returns what to tell the user. It acts only once."""
        if self._task:
            return None
        command = printable(self._command)
        if self._own_install:  # two installs would wreck each other's files
            self._on_settled()
            own = printable(shorten(self._own_install, 60))
            return f"{self._name} has run `{own}` by itself, so `{command}` is left out. {self._how}"
        running = f"`{command}` is running in {self._name}'s worktree."
        session.notice(NoticeCode.SET_UP, running)
        self._task = asyncio.create_task(self._install(session, running))
        return running

    @property
    def _how(self) -> str:
        return f"To run it: `agentdeck shell {self._name} -- sh -c {printable(shlex.quote(self._command))}`."

    async def _install(self, session: Session, running: str) -> None:
        try:
            code, output = await self._run(session)
        except UserError as error:
            code, output = 1, str(error)
        session.retract(running)
        if session.sandbox.ended:  # it is still due at the next start
            return
        self._on_settled()
        if code:
            last = printable(shorten(output.strip().rpartition("\n")[2], 200))
            failure = f"`{printable(self._command)}` exited with status {code} in {self._name}"
            session.notice(NoticeCode.SET_UP, f"{failure} ({last or 'no output'}). {self._how}")

    async def _run(self, session: Session) -> tuple[int, str]:
        ours, theirs = os.pipe()
        loop, tail = asyncio.get_running_loop(), b""

        def read() -> None:
            nonlocal tail
            if chunk := os.read(ours, 1 << 16):
                tail = (tail + chunk)[-_TAIL_BYTES:]
            else:
                loop.remove_reader(ours)

        try:
            with closing_fd(theirs), closing_fd(os.open(os.devnull, os.O_RDONLY)) as nothing:
                argv, stdio = ("/bin/sh", "-c", self._command), (nothing, theirs, theirs)
                process = session.sandbox.spawn(argv, stdio, terminal=None, at_top=True)
            loop.add_reader(ours, read)
            return await process.wait(), tail.decode(errors="replace")
        finally:
            loop.remove_reader(ours)
            os.close(ours)
