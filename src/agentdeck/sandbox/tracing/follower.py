"""The process that follows a sandbox's threads with ptrace, and tells the runner what they start.

The kernel stops a followed thread after each fork and each exec that succeeded, and before each signal.
A stop is never inside a call that could fail because of it. That is the reason for ptrace: a call that
seccomp pauses fails with EINTR if a signal comes meanwhile, which no program expects of `execve`.

It is a process of its own, so that programs never wait for the runner's other work. It has to keep
these true:

- Every stop is answered, and every signal that has an effect is delivered.
- A thread that job control stopped stays stopped until a SIGCONT.
- A program's start is in the pipe before its first instruction, so the runner can name whoever asks it
  for something.

If this process dies, the kernel detaches, and all programs go on untraced.
"""

import os
import select
import signal
import socket
import time
from contextlib import suppress

from agentdeck.model.trace import TRACER_NAME
from agentdeck.sandbox.tracing.debuggers import Debuggers
from agentdeck.sandbox.tracing.interruptions import Interruptions
from agentdeck.sandbox.tracing.news import Debugged, Ended, News, TriedNamespace, Unfollowed, pack
from agentdeck.sandbox.tracing.programs import Programs
from agentdeck.system import namespaces, procfs, ptrace
from agentdeck.system.descriptors import SIGNAL_INFO_BYTES, pidfd_open, signalfd
from agentdeck.system.libc import NUMBER
from agentdeck.system.seccomp import Listener

# An order comes with one descriptor. Any other order is a pid to follow, with a pipe to close when we do.
LISTEN = b"listen"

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
        self._poll = select.poll()

    def run(self) -> None:
        """Returns when the runner has closed its end of the orders, or died."""
        os.setsid()
        namespaces.set_name(TRACER_NAME)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # at a shutdown, programs' last steps are traced too
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        stops = signalfd(signal.SIGCHLD)
        self._poll.register(stops, select.POLLIN)
        self._poll.register(self._orders, select.POLLIN)
        while True:
            # Stops come last: answering them opens and closes descriptors that may be in this list.
            for descriptor, events in reversed(self._poll.poll()):
                if descriptor == stops:
                    os.read(stops, SIGNAL_INFO_BYTES)
                    self._answer_stops()
                elif descriptor in self._listeners:
                    self._answer_call(self._listeners[descriptor], events)
                elif descriptor in self._lent:
                    self._end(self._lent[descriptor], procfs.exit_code_of(descriptor, self._lent[descriptor]))
                elif descriptor == self._orders.fileno() and not self._take_order():
                    self._answer_stops()
                    return

    def _take_order(self) -> bool:
        order, descriptors, _, _ = socket.recv_fds(self._orders, 32, 1)
        for descriptor in descriptors:
            if order == LISTEN:
                self._listeners[descriptor] = Listener(descriptor)
                self._poll.register(descriptor, select.POLLIN)
                continue
            try:
                self._follow(int(order))
            except OSError as error:
                self._tell(Unfollowed(int(order), str(error.strerror)))
            os.close(descriptor)
        return bool(order)

    def _follow(self, thread: int, *further_events: int) -> None:
        ptrace.seize(thread, *further_events)
        self._last_stops[thread] = 0
        self._stop_watching(thread)

    def _answer_stops(self) -> None:
        changes = []  # all are collected first, or a few busy threads could starve the rest
        with suppress(ChildProcessError):
            while (change := os.waitpid(-1, ptrace.ALL_CHILDREN | os.WNOHANG))[0]:
                changes.append(change)
        for thread, status in changes:
            if not os.WIFSTOPPED(status):
                self._last_stops.pop(thread, None)
                self._interruptions.forget(thread)
                self._debuggers.released(thread)
                self._debuggers.take_back_from(thread)
                self._end(thread, procfs.exit_code(status))
                continue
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
        elif event == ptrace.EVENT_EXIT:
            self._debuggers.take_back_from(thread)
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
                self._poll.register(pidfd, select.POLLIN)
        ptrace.detach(thread, number)
        del self._last_stops[thread]
        self._debuggers.released(thread)

    def _stop_watching(self, pid: int) -> None:
        for pidfd in [pidfd for pidfd, lent in self._lent.items() if lent == pid]:
            del self._lent[pidfd]
            self._poll.unregister(pidfd)
            os.close(pidfd)

    def _answer_call(self, listener: Listener, events: int) -> None:
        if events & select.POLLIN:
            if not (call := listener.receive()):
                return
            if call.number == NUMBER["ptrace"]:
                self._debuggers.ask(listener, call)
                return
            if program := self._programs.nearest(call.thread):
                self._tell(TriedNamespace(program))
            listener.resume(call)
        elif events & select.POLLHUP:  # POLLERR alone is a wait that a signal cut short
            self._poll.unregister(listener.descriptor)
            self._listeners.pop(listener.descriptor).close()

    def _tell(self, news: News) -> None:
        data = pack(news)
        while data:
            data = data[os.write(self._news, data) :]
