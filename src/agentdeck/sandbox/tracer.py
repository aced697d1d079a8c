"""Records every program that starts, by pausing each `execve` for a moment."""

import logging
import os
import select
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from agentdeck.model.hints import NESTED_NAMESPACE_HINT, hint_for_failure
from agentdeck.model.secrets import Redactor
from agentdeck.model.trace import Event, EventType
from agentdeck.sandbox.exec_call import ExecCall, read_exec_call
from agentdeck.system import procfs
from agentdeck.system.descriptors import pidfd_open
from agentdeck.system.libc import NUMBER
from agentdeck.system.memory import Memory
from agentdeck.system.seccomp import Listener, Notification

_EXECS = (NUMBER["execve"], NUMBER["execveat"])
_SA_RESTART = 0x10000000
_SIGACTION = struct.Struct("QQ")  # handler, flags
_SIG_IGN = 1
_MAX_EXECS_KEPT_OPEN = 32  # for a process that executes itself in a loop

log = logging.getLogger(__name__)


class _Process(Struct):
    pid: int
    pidfd: int
    # A program that executes another keeps its pid, so all of these end together.
    programs: list[tuple[Event, float]] = []
    declared_exit_code: int | None = None


class Tracer:
    """Runs on a thread of its own, and calls `record` from there for each new or changed event."""

    def __init__(self, record: Callable[[Event], None], redactor: Redactor, *, pid_depth: int) -> None:
        self.gate_device: int | None = None
        self.redactor = redactor
        self._record = record
        self._pid_depth = pid_depth
        self._listeners: dict[int, Listener] = {}
        self._first_calls: dict[int, ExecCall] = {}
        self._by_pid: dict[int, _Process] = {}
        self._by_pidfd: dict[int, _Process] = {}
        self._starting = threading.Lock()  # a program may ask for something before it is in the table
        self._exits = select.epoll()
        self._news = os.eventfd(0)  # of another listener, or of the end
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="tracer", daemon=True)
        self._thread.start()

    def adopt(self, listener: Listener, first_call: ExecCall) -> None:
        """The launcher hides its memory, so it has to say what its own `execve` runs."""
        self._first_calls[listener.descriptor] = first_call
        self._listeners[listener.descriptor] = listener
        os.eventfd_write(self._news, 1)

    def running(self) -> list[Event]:
        """The current program of each live process, oldest first."""
        latest = [pair[0] for process in list(self._by_pid.values()) for pair in process.programs[-1:]]
        return sorted(latest, key=lambda event: event.id)

    def programs_of(self, pid: int) -> list[Event]:
        with self._starting:
            process = self._by_pid.get(pid)
            return [event for event, _ in process.programs] if process else []

    def close(self) -> None:
        """Call once all traced processes have ended."""
        self._closing = True
        os.eventfd_write(self._news, 1)
        self._thread.join()
        for process in list(self._by_pid.values()):
            self._finish(process)
        for listener in self._listeners.values():
            listener.close()
        self._exits.close()
        os.close(self._news)

    def _run(self) -> None:
        # Not epoll: only `poll` lets a paused caller hand us its own core, which spares waking another.
        poll, exits = select.poll(), self._exits.fileno()
        poll.register(exits, select.POLLIN)
        poll.register(self._news, select.POLLIN)
        while not self._closing:
            for descriptor, events in poll.poll():  # exits come first, so a reused pid is not mistaken
                if descriptor == exits:
                    for pidfd, _ in self._exits.poll(0):
                        self._finish(self._by_pidfd[pidfd])
                elif descriptor == self._news:
                    os.eventfd_read(self._news)
                    for listener in list(self._listeners):
                        poll.register(listener, select.POLLIN)
                elif events & select.POLLIN:
                    self._answer(self._listeners[descriptor])
                elif events & select.POLLHUP:  # POLLERR alone is a wait that a signal cut short
                    poll.unregister(descriptor)
                    self._first_calls.pop(descriptor, None)
                    self._listeners.pop(descriptor).close()

    def _answer(self, listener: Listener) -> None:
        if not (call := listener.receive()):
            return
        started = None
        try:
            if call.number in _EXECS:
                started = self._describe(call, self._first_calls.pop(listener.descriptor, None))
            else:
                self._observe(call)
        except OSError:
            pass  # it was killed while we looked
        except Exception:
            log.exception("could not trace a call")
        with self._starting:
            if listener.resume(call) and started:
                self._begin(*started)

    def _describe(self, call: Notification, known: ExecCall | None) -> tuple[_Process, Event] | None:
        if not (details := known or read_exec_call(call, self.gate_device)):
            return None
        identity = procfs.identity(call.thread)
        event = Event(
            type=EventType.EXEC,
            time=time.time(),
            pid=self._inner_pid(identity),
            host_pid=identity.pid,
            argv=tuple(map(self.redactor.redact, details.argv)),
            cwd=details.cwd and self.redactor.redact(details.cwd),
            hint="the arguments are cut short here" if details.truncated else None,
        )
        event.ppid, event.parent = (0, None) if known else self._parents(identity)
        if known and not self._pid_depth:
            event.ppid = identity.parent
        return self._by_pid.get(identity.pid) or self._watch(identity.pid), event

    def _inner_pid(self, identity: procfs.Identity) -> int:
        return identity.pids_by_depth[self._pid_depth] if len(identity.pids_by_depth) > self._pid_depth else 0

    def _parents(self, identity: procfs.Identity) -> tuple[int | None, int | None]:
        """The parent's pid, and the event of the nearest program above, or before in the same process."""
        if above := self.programs_of(identity.parent):
            ppid = above[-1].pid
        else:
            ppid = None
            with suppress(OSError):  # a parent may exit at any moment
                ancestor = procfs.identity(identity.parent)
                ppid = self._inner_pid(ancestor)
                while ancestor.parent > 1 and not (above := self.programs_of(ancestor.parent)):
                    ancestor = procfs.identity(ancestor.parent)
        programs = self.programs_of(identity.pid) or above
        return ppid, programs[-1].id if programs else None

    def _watch(self, pid: int) -> _Process:
        process = _Process(pid, pidfd_open(pid))
        self._by_pid[pid] = self._by_pidfd[process.pidfd] = process
        self._exits.register(process.pidfd, select.EPOLLIN)
        return process

    def _begin(self, process: _Process, event: Event) -> None:
        self._record(event)
        process.programs.append((event, time.monotonic()))
        if len(process.programs) > _MAX_EXECS_KEPT_OPEN:
            self._end(*process.programs.pop(1), None)

    def _finish(self, process: _Process) -> None:
        self._exits.unregister(process.pidfd)
        del self._by_pid[process.pid], self._by_pidfd[process.pidfd]
        code = process.declared_exit_code
        if code is None:
            code = procfs.exit_code_of_reaped(process.pidfd)
        if code is None:
            code = procfs.exit_code_of_zombie(process.pid)
        if code is None:  # reaped between the two looks
            code = procfs.exit_code_of_reaped(process.pidfd)
        os.close(process.pidfd)
        for event, started in process.programs:
            self._end(event, started, code)

    def _end(self, event: Event, started: float, code: int | None) -> None:
        event.exit_code = code
        event.duration = time.monotonic() - started
        if code and self._pid_depth:
            event.hint = event.hint or hint_for_failure(event.argv)
        self._record(event)

    def _observe(self, call: Notification) -> None:
        if call.number == NUMBER["rt_sigaction"]:
            _make_dash_restart(call)
        elif process := self._by_pid.get(procfs.identity(call.thread).pid):
            if call.number == NUMBER["exit_group"]:
                process.declared_exit_code = call.arguments[0] & 0xFF
            elif process.programs:
                event = process.programs[-1][0]
                event.hint = NESTED_NAMESPACE_HINT
                self._record(event)


def _make_dash_restart(call: Notification) -> None:
    """dash handles SIGCHLD without SA_RESTART, so a child's exit would fail a paused exec with EINTR."""
    if address := call.arguments[1]:
        memory = Memory(call.thread)
        handler, flags = _SIGACTION.unpack(memory.read(address, _SIGACTION.size))
        interrupts = handler > _SIG_IGN and not flags & _SA_RESTART
        if interrupts and os.path.basename(os.readlink(f"/proc/{call.thread}/exe")) in ("dash", "busybox"):
            memory.write(address, _SIGACTION.pack(handler, flags | _SA_RESTART))
