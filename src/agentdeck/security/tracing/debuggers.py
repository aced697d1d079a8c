"""Lends threads to debuggers, since a thread can have only one tracer.

A seccomp filter pauses each `ptrace` call that would attach: gdb's, strace's, or LeakSanitizer's as a
program exits. We stop the thread in question, detach from it, and let the call go on. When the debugger
ends, we attach again to whatever is left of what it borrowed.
"""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from agentdeck.system.linux import procfs, ptrace
from agentdeck.system.linux.seccomp import Listener, Notification


class Debuggers:
    def __init__(self, followed: Collection[int], follow: Callable[[int], None]) -> None:
        self._followed = followed
        self._follow = follow
        self._wanted: dict[int, list[tuple[Listener, Notification]]] = {}  # by the thread that is to stop
        self._loans: dict[int, set[int]] = {}  # by the debugger's thread

    def ask(self, listener: Listener, call: Notification) -> None:
        """Takes a paused call, and lets it go on as soon as it can succeed."""
        try:
            if call.arguments[0] == ptrace.TRACEME:
                self._lend(call.thread, procfs.identity(call.thread).parent)
                listener.fail(call, ptrace.RESTART_ALWAYS)  # it cannot stop while its call is paused
            else:
                thread = self._find(call.thread, call.arguments[1] & 0xFFFFFFFF)
                self._lend(thread, call.thread)
                self._wanted[thread].append((listener, call))
        except OSError:  # it is not ours to lend
            listener.resume(call)

    def wants(self, thread: int) -> bool:
        return thread in self._wanted

    def released(self, thread: int) -> None:
        """Call when we have detached from a thread, or it has ended."""
        for listener, call in self._wanted.pop(thread, ()):
            listener.resume(call)

    @property
    def have_loans(self) -> bool:
        return bool(self._loans)

    def take_back_if_ended(self, debugger: int) -> None:
        if debugger not in self._loans or procfs.start_time(debugger) is not None:
            return
        pending = list(self._loans.pop(debugger))
        seen = set[int]().union(*self._loans.values())  # other debuggers may be about to attach to these
        while pending:
            if (thread := pending.pop()) not in seen:
                seen.add(thread)
                with suppress(OSError):
                    self._follow(thread)
                pending += [*procfs.threads(thread), *procfs.children(thread)]

    def _lend(self, thread: int, debugger: int) -> None:
        ptrace.interrupt(thread)
        self._wanted.setdefault(thread, [])
        # We have to hear of the debugger's end, and LeakSanitizer's helper starts out untraced.
        if not any(debugger in loan for loan in self._loans.values()):
            with suppress(OSError):
                self._follow(debugger)
        if debugger in self._followed:
            self._loans.setdefault(debugger, set()).add(thread)

    def _find(self, debugger: int, number: int) -> int:
        """The live thread of another process that the debugger knows by this number."""
        own = procfs.identity(debugger)
        depth = len(own.pids_by_depth) - 1
        for thread in reversed(list(self._followed)):
            with suppress(OSError):
                numbers = procfs.thread_ids_by_depth(thread)
                if numbers[depth : depth + 1] != (number,) or procfs.identity(thread).pid == own.pid:
                    continue
                in_sight = len(numbers) > depth + 1 or _same_pid_namespace(thread, debugger)
                if in_sight and procfs.start_time(thread) is not None:
                    return thread
        raise ProcessLookupError(number)


def _same_pid_namespace(one: int, other: int) -> bool:
    return os.path.samefile(f"/proc/{one}/ns/pid", f"/proc/{other}/ns/pid")
