"""What all sandboxes on Linux share, confined or not: the trace, the limits, starting and stopping."""

import asyncio
import os
import resource
import signal
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.api.agent import NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import CommandMounts
from agentdeck.api.text import printable
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.sandbox.backend import ProgramNotStarted, Sandbox
from agentdeck.security.sandbox.linux.launch import Child, Program, launch
from agentdeck.security.sandbox.linux.limits import Watchdog
from agentdeck.security.sandbox.linux.processes import ProcessTable
from agentdeck.security.sandbox.linux.syscall_filter import filter_for_programs
from agentdeck.security.spec import Observer, SandboxSpec
from agentdeck.security.tracing.tracer import Tracer
from agentdeck.system.linux import procfs
from agentdeck.system.linux.namespaces import Namespaces
from agentdeck.system.nofollow import closing_fd, open_nofollow

STOP_GRACE_SECONDS = 3.0


class LinuxSandbox(Sandbox):
    own_pids = True  # whether it has a pid namespace, if it is confined
    _table = ProcessTable
    _capabilities: Sequence[int] = ()
    _further_filters: Sequence[bytes] = ()

    def __init__(self, spec: SandboxSpec, observer: Observer) -> None:
        self.spec = spec
        self.notices = []
        self._observer = observer
        self.ended = False
        loop = asyncio.get_running_loop()

        def warn(sentence: str) -> None:
            loop.call_soon_threadsafe(observer.notice, NoticeCode.TRACE, sentence)

        depth = len(procfs.identity(os.getpid()).pids_by_depth) if self.confined and self.own_pids else 0
        self._tracer = Tracer(observer.record, warn, spec.redactor, depth, spec.outside)
        self._processes = self._table(self._tracer)
        self._watchdog = Watchdog(spec, self._processes, observer, confined=self.confined)
        self._namespaces: Namespaces | None = None
        # The runner holds a descriptor for each connection and each granted file that is open.
        # Programs get the user's own limit.
        self._users_file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = self._users_file_limit[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    @property
    def processes(self) -> ProcessTable:
        return self._processes

    async def start(self, gate_policy: GatePolicy, connect: Callable[[], None]) -> None:
        """A back end that confines goes on from here."""
        self._tracer.start()
        self._watchdog.start(self._tracer.pid)

    def spawn(
        self,
        argv: Sequence[str],
        stdio: tuple[int, int, int],
        *,
        terminal: int | None,
        environment: Mapping[str, str] | None = None,
        mounts: CommandMounts | None = None,
        may_ask: bool = True,
        at_top: bool = False,
    ) -> Child:
        if self.ended:
            raise UserError("The agent has ended.")
        self.catch_up()
        argv, cgroup = self._command_for(argv), self._watchdog.cgroup
        workdir = str(self.spec.top if at_top or mounts else self._start_directory())
        program = Program(
            argv=argv,
            cwd=workdir,
            environment={**self.spec.environment, "PWD": workdir, **(environment or {})},
            stdio=stdio,
            terminal=terminal,
            limits={resource.RLIMIT_NOFILE: self._users_file_limit, **self._watchdog.rlimits},
            cgroup=cgroup.path if cgroup else None,
            capabilities=self._capabilities,
            further_filters=self._further_filters,
            host_sockets=self.spec.host_sockets,
        )
        seccomp = filter_for_programs(confined=self.confined, nested=self.spec.nested)
        try:
            with self._namespaces_with(mounts) as namespaces:
                child = Child(launch(program, seccomp, self._tracer.adopt, namespaces, self._tracer))
        except OSError as error:
            name = printable(argv[0])
            missing = isinstance(error, FileNotFoundError) and error.filename != workdir
            fix = f" {self._advice_on_missing(name)}" if missing else ""
            raise ProgramNotStarted(
                f"Cannot run {name}: {error.strerror or error}.{fix}", missing=missing
            ) from None
        self._processes.add(child, may_ask=may_ask)
        return child

    async def stop(self, *, asked_already: bool = False) -> None:
        self.ended = True
        grace = 0 if self._watchdog.breached else STOP_GRACE_SECONDS  # a runaway would go on growing
        if asked_already:  # a second signal would cut short the cleaning up that the first began
            await self._until_empty(grace)
        self._signal_all(signal.SIGHUP, signal.SIGTERM, signal.SIGCONT)
        await self._until_empty(grace)
        await self._destroy()
        self._tracer.close()
        self._watchdog.close()

    def exceeded_limit(self) -> str | None:
        return self._watchdog.enforced()

    def is_host_shutting_down(self) -> bool:
        return self._watchdog.is_shutting_down()

    @abstractmethod
    async def _destroy(self) -> None:
        """Returns once nothing runs inside any more."""

    def _start_directory(self) -> Path:
        """The worktree may lack the subdirectory, or the agent may have removed it. Then a parent serves."""
        directory, top = Path(self.spec.subdirectory), self.spec.workdir.resolve()
        while directory.parts:
            with suppress(OSError), closing_fd(open_nofollow(top / directory, os.O_PATH | os.O_DIRECTORY)):
                break
            directory = directory.parent
        return self.spec.top / directory

    def _command_for(self, argv: Sequence[str]) -> Sequence[str]:
        return argv

    @contextmanager
    def _namespaces_with(self, mounts: CommandMounts | None) -> Iterator[Namespaces | None]:
        yield self._namespaces

    def _advice_on_missing(self, program: str) -> str:
        return "Check that it, and its interpreter, are installed and on PATH."

    def _signal_all(self, *numbers: int) -> None:
        for pid in self._processes.pids():
            for number in numbers:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    async def _until_empty(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while any(procfs.start_time(pid) is not None for pid in self._processes.pids()):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.01)
        return True
