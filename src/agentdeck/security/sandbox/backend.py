"""What every kind of sandbox offers the runner."""

import asyncio
import os
import resource
import signal
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import CommandMounts
from agentdeck.api.requests import AccessKind, Grant
from agentdeck.api.text import printable
from agentdeck.api.trace import Event
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.gate.access import Keeper
from agentdeck.security.sandbox.linux.launch import Child, Program, launch
from agentdeck.security.sandbox.linux.processes import ProcessTable
from agentdeck.security.sandbox.linux.syscall_filter import filter_for_programs
from agentdeck.security.sandbox.spec import SandboxSpec
from agentdeck.security.tracing.tracer import Tracer
from agentdeck.system.linux import procfs
from agentdeck.system.linux.cgroups import Cgroup
from agentdeck.system.linux.namespaces import Namespaces

STOP_GRACE_SECONDS = 3.0


class ProgramNotStarted(UserError):
    def __init__(self, message: str, *, missing: bool) -> None:
        super().__init__(message)
        self.exit_code = 127 if missing else 126  # as a shell would report it


class Sandbox(ABC):
    """Call all of it from the main thread, but for `expose` and `withdraw`."""

    confined: bool
    _capabilities: Sequence[int] = ()
    _further_filters: Sequence[bytes] = ()

    def __init__(
        self,
        spec: SandboxSpec,
        record: Callable[[Event], None],
        warn: Callable[[str], None],
        redactor: Redactor,
    ) -> None:
        self.spec = spec
        self.notices: list[str] = []
        self.ended = False
        self.cgroup: Cgroup | None = None
        self.grace_seconds = STOP_GRACE_SECONDS
        depth = len(procfs.identity(os.getpid()).pids_by_depth) if self.confined else 0
        self.tracer = Tracer(record, warn, redactor, depth)
        self.processes = ProcessTable(self.tracer)
        # The runner holds a descriptor for each connection and each granted file that is open.
        # Programs get the user's own limit.
        self.rlimits = {resource.RLIMIT_NOFILE: resource.getrlimit(resource.RLIMIT_NOFILE)}
        most = self.rlimits[resource.RLIMIT_NOFILE][1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._namespaces: Namespaces | None = None

    @abstractmethod
    async def start(self, keeper: Keeper, connect: Callable[[], None]) -> None:
        """Builds it, empty of programs. Raises UserError with the cause and the fix.

        If it has a network of its own, it calls `connect` as soon as `sockets` works.
        """

    @abstractmethod
    def open_pty(self) -> tuple[int, int]:
        """(master, slave) of a terminal that has a name inside."""

    @abstractmethod
    def sockets(
        self, family: int, count: int = 1, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> list[socket.socket]:
        """Fresh sockets that belong to the sandbox's network."""

    @abstractmethod
    def expose(self, kind: AccessKind, path: str) -> None:
        """Makes a granted path reachable, if it is not yet. May block."""

    @abstractmethod
    def withdraw(self, path: str, remaining: Sequence[Grant]) -> None:
        """Takes away what grants at or below `path` had mounted, but for the remaining ones. May block."""

    @abstractmethod
    def is_split(self, directory: str) -> bool:
        """Whether it is a private directory whose entries are gated one by one."""

    def catch_up(self) -> None:  # noqa: B027
        """Gates what has appeared in the user's home since the last call. Cheap if nothing has."""

    def memory_mounts(self) -> list[Path]:
        """Its writable tmpfs mounts, whose files take up memory."""
        init = self.processes.init
        return [Path(f"/proc/{init}/root/{name}") for name in ("dev", "dev/shm", "run")] if init else []

    def spawn(
        self,
        argv: Sequence[str],
        stdio: tuple[int, int, int],
        *,
        terminal: int | None,
        environment: Mapping[str, str] | None = None,
        mounts: CommandMounts | None = None,
    ) -> Child:
        """Starts a traced program inside, as the leader of a new session."""
        if self.ended:
            raise UserError("The agent has ended.")
        self.catch_up()
        workdir = str(self.spec.workdir)
        program = Program(
            argv=argv,
            cwd=workdir,
            environment={**self.spec.environment, **(environment or {})},
            stdio=stdio,
            terminal=terminal,
            limits=self.rlimits,
            cgroup=self.cgroup.path if self.cgroup else None,
            capabilities=self._capabilities,
            further_filters=self._further_filters,
        )
        seccomp = filter_for_programs(confined=self.confined, nested=self.spec.config.nested)
        try:
            with self._namespaces_with(mounts) as namespaces:
                child = Child(launch(program, seccomp, self.tracer.adopt, namespaces, self.tracer))
        except OSError as error:
            name = printable(argv[0])
            missing = isinstance(error, FileNotFoundError) and error.filename != workdir
            fix = f" {self._advice_on_missing(name)}" if missing else ""
            raise ProgramNotStarted(
                f"Cannot run {name}: {error.strerror or error}.{fix}", missing=missing
            ) from None
        self.processes.add(child)
        return child

    @contextmanager
    def _namespaces_with(self, mounts: CommandMounts | None) -> Iterator[Namespaces | None]:
        yield self._namespaces

    def _advice_on_missing(self, program: str) -> str:
        return "Check that it, and its interpreter, are installed and on PATH."

    async def stop(self, *, asked_already: bool = False) -> None:
        """Asks all its programs to end, as a closing terminal would, then kills what is left."""
        self.ended = True
        if asked_already:  # a second signal would cut short the cleaning up that the first began
            await self._until_empty(self.grace_seconds)
        self._signal_all(signal.SIGHUP, signal.SIGTERM, signal.SIGCONT)
        await self._until_empty(self.grace_seconds)
        await self._destroy()
        self.tracer.close()

    @abstractmethod
    async def _destroy(self) -> None:
        """Returns once nothing runs inside any more."""

    def _signal_all(self, *numbers: int) -> None:
        for pid in self.processes.pids():
            for number in numbers:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    async def _until_empty(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while any(procfs.start_time(pid) is not None for pid in self.processes.pids()):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.01)
        return True
