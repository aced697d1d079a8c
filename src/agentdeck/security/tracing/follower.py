"""The process that follows a sandbox's threads with ptrace, and tells the runner what they start.

The kernel stops a followed thread after each fork and each exec that succeeded, and before each signal.
A stop is never inside a call that could fail because of it. That is the reason for ptrace: a call that
seccomp pauses fails with EINTR if a signal comes meanwhile, which no program expects of `execve`.

It is a process of its own, so that programs never wait for the runner's other work. It has to keep
these true:

- Every stop is answered, and every signal that has an effect is delivered.
- A thread that job control stopped stays stopped until a SIGCONT.
- A program that suspends itself where no shell could continue it gets a SIGCONT.
- A program's start is in the pipe before its first instruction, so the runner can name whoever asks it
  for something.

If this process dies, the kernel detaches, and all programs go on untraced.
"""

import itertools
import os
import select
import signal
import socket
import time
from contextlib import suppress

from agentdeck.security.tracing.debuggers import Debuggers
from agentdeck.security.tracing.doorbell import Doorbell
from agentdeck.security.tracing.interruptions import Interruptions
from agentdeck.security.tracing.news import (
    TRACER_NAME,
    Debugged,
    Ended,
    News,
    TriedNamespace,
    Unfollowed,
    pack,
)
from agentdeck.security.tracing.programs import Programs
from agentdeck.system.files import write_all
from agentdeck.system.linux import namespaces, procfs, ptrace
from agentdeck.system.linux.libc import NUMBER, pidfd_open
from agentdeck.system.linux.seccomp import Listener
from agentdeck.system.pod import shares_proc

# An order comes with one descriptor. Any other order is a pid to follow, with a pipe to close when we do.
LISTEN = b"listen"

_FAIR_TURN = 64
_BIRTHS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)


class Follower:
    def __init__(self, orders: socket.socket, news: int, programs: Programs) -> None:
        self._orders = orders
        self._news = news
        self._programs = programs
        self._last_stops: dict[int, float] = {}  # of every followed thread
        self._listeners: dict[int, Listener] = {}
        self._lent: dict[int, int] = {}  # the pid for each pidfd: we hear of their ends in no other way
        self._interruptions = Interruptions()
        self._debuggers = Debuggers(self._last_stops, self._follow)
        self._doorbell = Doorbell()

    def run(self) -> None:
        """Returns when the runner has closed its end of the orders, or died."""
        os.setsid()
        namespaces.set_name(TRACER_NAME)
        self._doorbell.watch(self._orders.fileno())
        for turn in itertools.count():
            try:
                changes = self._next_changes(turn)
            except ChildProcessError:
                changes = None
            for thread, status in changes or ():
                self._answer_change(thread, status)
            if (changes is None or self._doorbell.is_ringing) and not self._answer_door(wait=changes is None):
                break
        for thread, status in ptrace.all_changes():
            self._answer_change(thread, status)

    def _next_changes(self, turn: int) -> list[tuple[int, int]]:
        if self._debuggers.have_loans:
            if not (thread := ptrace.peek()):
                return []
            self._debuggers.take_back_if_ended(thread)  # before whoever waits for the debugger goes on
            return ptrace.wait(thread)
        # `waitpid` looks at threads in a fixed order, so a few busy ones could starve the rest.
        return ptrace.all_changes() if turn % _FAIR_TURN == 0 else ptrace.wait()

    def _answer_door(self, *, wait: bool) -> bool:
        """False once the runner is gone."""
        for descriptor, events in self._doorbell.ready(wait=wait):
            if descriptor in self._listeners:
                self._answer_call(self._listeners[descriptor], events)
            elif descriptor in self._lent:
                self._end(self._lent[descriptor], procfs.exit_code_of(descriptor, self._lent[descriptor]))
            elif not self._take_order():
                return False
        self._doorbell.answered()
        return True

    def _take_order(self) -> bool:
        order, descriptors, _, _ = socket.recv_fds(self._orders, 32, 1)
        for descriptor in descriptors:
            if order == LISTEN:
                self._listeners[descriptor] = Listener(descriptor)
                self._doorbell.watch(descriptor)
                continue
            try:
                self._follow(int(order))
            except OSError as error:
                self._tell(Unfollowed(int(order), str(error.strerror)))
            os.close(descriptor)
        return bool(order)

    def _follow(self, thread: int) -> None:
        ptrace.seize(thread, dies_with_us=shares_proc())  # as no pid namespace ends it then
        self._last_stops[thread] = 0
        self._stop_watching(thread)

    def _answer_change(self, thread: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            self._last_stops.pop(thread, None)
            self._interruptions.forget(thread)
            self._debuggers.released(thread)
            self._end(thread, procfs.exit_code(status))
            return
        event, number = status >> 16, os.WSTOPSIG(status)
        try:
            self._answer_stop(thread, event, number)
        except OSError:  # it was killed meanwhile, or hides its memory
            with suppress(OSError):
                ptrace.resume(thread, 0 if event else number)

    def _answer_stop(self, thread: int, event: int, number: int) -> None:
        last_stop = self._last_stops.get(thread)
        self._last_stops[thread] = now = time.monotonic()
        if event in _BIRTHS:
            self._last_stops.setdefault(ptrace.other_thread(thread), now)
        elif event == ptrace.EVENT_EXEC:
            self._begin(thread)
        elif number == ptrace.SYSCALL_STOP and self._interruptions.enters_retry(thread):
            if self._debuggers.wants(thread):
                ptrace.interrupt(thread)  # this stop has used up the last one
            ptrace.resume_until_syscall(thread, 0)
            return

        is_signal = not event and number != ptrace.SYSCALL_STOP
        if self._debuggers.wants(thread):
            self._release(thread, number if is_signal else 0)
        elif is_signal:
            self._interruptions.resume(thread, number, last_stop or 0)
            if number == signal.SIGTSTP:
                _continue_if_no_shell_can(thread)
        elif event != ptrace.EVENT_STOP:
            ptrace.resume(thread, 0)
        elif number == signal.SIGTRAP:  # a new thread, or one that a SIGCONT has woken
            self._interruptions.resume(thread, 0, last_stop or 0)
        else:
            self._interruptions.leave_interrupted(thread)
            ptrace.stay_stopped(thread)

    def _begin(self, pid: int) -> None:
        if (former := ptrace.other_thread(pid)) != pid:  # a thread that executes takes its process's id
            self._last_stops.pop(former, None)
            self._interruptions.forget(pid)
            self._debuggers.released(former)
        self._tell(self._programs.begin(pid))

    def _end(self, pid: int, exit_code: int | None) -> None:
        self._stop_watching(pid)
        if self._programs.end(pid):
            self._tell(Ended(pid, exit_code, time.monotonic()))

    def _release(self, thread: int, number: int) -> None:
        self._interruptions.abandon(thread)
        self._interruptions.forget(thread)
        if program := self._programs.nearest(thread):
            self._tell(Debugged(program))
        if thread == program:
            with suppress(OSError):
                self._lent[pidfd := pidfd_open(thread)] = thread
                self._doorbell.watch(pidfd)
        ptrace.detach(thread, number)
        del self._last_stops[thread]
        self._debuggers.released(thread)

    def _stop_watching(self, pid: int) -> None:
        for pidfd in [pidfd for pidfd, lent in self._lent.items() if lent == pid]:
            del self._lent[pidfd]
            self._doorbell.unwatch(pidfd)
            os.close(pidfd)

    def _answer_call(self, listener: Listener, events: int) -> None:
        if events & select.EPOLLIN:
            if not (call := listener.receive()):
                return
            if call.number == NUMBER["ptrace"]:
                self._debuggers.ask(listener, call)
                return
            if program := self._programs.nearest(call.thread):
                self._tell(TriedNamespace(program))
            listener.resume(call)
        elif events & select.EPOLLHUP:  # EPOLLERR alone is a wait that a signal cut short
            self._doorbell.unwatch(listener.descriptor)
            self._listeners.pop(listener.descriptor).close()

    def _tell(self, news: News) -> None:
        write_all(self._news, pack(news))


def _continue_if_no_shell_can(thread: int) -> None:
    """At ctrl+z an agent gives up its terminal, sends itself SIGTSTP, and takes it back at SIGCONT.

    In the first process group of a session the kernel drops that SIGTSTP, and nobody is there to type `fg`.
    """
    if os.getpgid(thread) == os.getsid(thread):
        os.kill(thread, signal.SIGCONT)
