"""The runner's end of the trace: turns what the following process reports into events."""

import logging
import os
import select
import threading
import time
from collections.abc import Callable

from agentdeck.api.trace import Event, EventType
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.tracing import news
from agentdeck.security.tracing.follower import LISTEN
from agentdeck.security.tracing.follower_process import take_follower
from agentdeck.security.tracing.programs import MAX_ARGUMENT_BYTES
from agentdeck.system.linux import namespaces
from agentdeck.system.linux.forking import reap_later
from agentdeck.system.linux.seccomp import Listener

MAX_ARGUMENTS = 4096
_MAX_EXECS_KEPT_OPEN = 32  # for a process that executes itself in a loop
_PIPE_BYTES = 1 << 16
_GATHER_SECONDS = 0.02  # waking for each program would take a core from the programs themselves

# Explanations for programs that fail because of the sandbox.
_NESTED_NAMESPACE_HINT = (
    "It tried to create a user namespace, which the sandbox refuses."
    " To allow that, set `nested = true` under [sandbox]."
)
_DEBUGGER_HINT = (
    "A debugger, a tracer or a leak check took over here."
    " Programs that started under it are not in this trace."
)
_CONTAINER_HINT = (
    "No container engine can be reached from the sandbox. Run the stack outside,"
    " then allow its ports: agentdeck allow NAME --host localhost:PORT"
)
_HINT_BY_PROGRAM = {
    "docker": _CONTAINER_HINT,
    "docker-compose": _CONTAINER_HINT,
    "podman": _CONTAINER_HINT,
    "sudo": "Nothing can gain privileges in the sandbox. Install system packages outside.",
}

log = logging.getLogger(__name__)


class Tracer:
    """Calls `record` for each new or changed event, and `warn` with a sentence, both from any thread."""

    def __init__(
        self,
        record: Callable[[Event], None],
        warn: Callable[[str], None],
        redactor: Redactor,
        pid_depth: int,
        on_host: Callable[[str], str],
    ) -> None:
        """`on_host` turns a program's directory into a path that works outside."""
        self._on_host = on_host
        self._redactor = redactor
        self._record = record
        self._warn = warn
        self._pid_depth = pid_depth
        # A program that executes another keeps its pid, so all in one list end together.
        self._programs: dict[int, list[tuple[Event, float]]] = {}
        self._unread = bytearray()
        self._reading = threading.Lock()
        self._news: int | None = None  # while the following process runs
        self._reader: threading.Thread | None = None
        self._closing = threading.Event()

    def start(self) -> None:
        self._follower = take_follower()
        self._follower.begin(self._pid_depth)
        self.orders, self._news = self._follower.orders, self._follower.news
        self.pid = self._follower.pid
        self._reader = threading.Thread(target=self._read_on, args=[self._news], name="tracer", daemon=True)
        self._reader.start()

    def follow_me(self) -> None:
        """For a fork of the runner that has kept `orders`. Returns once it is followed, or cannot be."""
        namespaces.allow_tracer(self.pid)
        done, theirs = os.pipe()
        self._follower.order(b"%d" % os.getpid(), theirs)
        os.read(done, 1)
        os.close(done)

    def adopt(self, listener: Listener) -> None:
        """Takes over the listener of a program's seccomp filter."""
        self._follower.order(LISTEN, listener.descriptor)

    def running(self) -> list[Event]:
        """The current program of each live process, oldest first."""
        with self._reading:
            self._catch_up()
            return sorted((programs[-1][0] for programs in self._programs.values()), key=lambda each: each.id)

    def programs_of(self, pid: int) -> list[Event]:
        with self._reading:
            self._catch_up()
            return [event for event, _ in self._programs.get(pid, ())]

    def close(self) -> None:
        """Call once all traced processes have ended."""
        if self._reader:
            self._closing.set()
            self.orders.close()
            self._reader.join()

    def _read_on(self, pipe: int) -> None:
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        while self._news is not None:
            poll.poll()
            with self._reading:
                size = self._catch_up()
            if size < _PIPE_BYTES / 2:
                self._closing.wait(_GATHER_SECONDS)
        os.close(pipe)
        reap_later(self.pid)
        with self._reading:
            for pid in list(self._programs):
                self._finish(pid, None, time.monotonic())
        if not self._closing.is_set():
            self._warn("Its tracer has died, so programs are no longer traced. Stop and resume it.")

    def _catch_up(self) -> int:
        """Returns how many bytes were waiting."""
        try:
            data = b"" if self._news is None else os.read(self._news, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self._news = None
        self._unread += data
        for each in news.unpack(self._unread):
            try:
                self._take(each)
            except Exception:
                log.exception("could not trace a program")
        return len(data)

    def _take(self, report: news.News) -> None:
        match report:
            case news.Started():
                self._begin(report)
            case news.Ended():
                self._finish(report.pid, report.exit_code, report.clock)
            case news.Debugged():
                self._explain(report.pid, _DEBUGGER_HINT)
            case news.TriedNamespace():
                self._explain(report.pid, _NESTED_NAMESPACE_HINT)
            case news.Unfollowed():
                self._warn(f"Its programs cannot be traced ({report.cause}). Run `agentdeck doctor`.")

    def _begin(self, started: news.Started) -> None:
        words = started.arguments[:MAX_ARGUMENT_BYTES].removesuffix(b"\0").split(b"\0", MAX_ARGUMENTS)
        is_cut = len(words) > MAX_ARGUMENTS or len(started.arguments) > MAX_ARGUMENT_BYTES
        before = self._programs.get(started.pid) or self._programs.get(started.ancestor or 0)
        event = Event(
            type=EventType.EXEC,
            time=started.time,
            parent=before[-1][0].id if before else None,
            pid=started.inner_pid,
            ppid=started.inner_ppid,
            host_pid=started.pid,
            argv=tuple(map(self._as_text, words[:MAX_ARGUMENTS])),
            cwd=self._on_host(self._as_text(started.cwd)) if started.cwd else None,
            hint="the arguments are cut short here" if is_cut else None,
        )
        self._record(event)
        programs = self._programs.setdefault(started.pid, [])
        programs.append((event, started.clock))
        if len(programs) > _MAX_EXECS_KEPT_OPEN:
            earlier, clock = programs.pop(1)
            self._end(earlier, None, started.clock - clock)

    def _finish(self, pid: int, exit_code: int | None, ended: float) -> None:
        for event, started in self._programs.pop(pid):
            self._end(event, exit_code, ended - started)

    def _end(self, event: Event, exit_code: int | None, duration: float) -> None:
        event.exit_code, event.duration = exit_code, duration
        if exit_code and self._pid_depth:
            event.hint = event.hint or _HINT_BY_PROGRAM.get(os.path.basename(event.argv[0]))
        self._record(event)

    def _explain(self, pid: int, hint: str) -> None:
        event = self._programs[pid][-1][0]
        event.hint = hint
        self._record(event)

    def _as_text(self, data: bytes) -> str:
        return self._redactor.redact(data.decode(errors="backslashreplace"))
