"""Keeps a signal that a program ignores from cutting its syscalls short.

The kernel throws such a signal away, unless the thread is traced. Then it wakes the thread, so that the
tracer can see it. SIGCHLD and SIGWINCH are the common ones. Most calls start again by themselves, but
`epoll_wait` and a few others fail with EINTR, and a large `write` returns having written a part.

Here such a call is started again, for the time or the bytes that are left. That changes its argument
registers, so the call is watched until it returns, and they are put back. The program must never run an
instruction, or a signal handler, while they are changed.

This works on x86-64 only. On arm64 the kernel shows a tracer neither the call nor its first argument.
"""

import ctypes
import errno
import math
import signal
import struct
import time
from collections.abc import Callable

from msgspec import Struct

from agentdeck.system.linux import procfs, ptrace
from agentdeck.system.linux.libc import MACHINE, NUMBER
from agentdeck.system.linux.memory import Memory
from agentdeck.system.linux.ptrace import Registers

# Nothing tells when a wait began, only that it was after the thread's last stop. If starting it afresh
# could end it later than this, it keeps its EINTR: its caller knows how much time is left.
_MAX_LATENESS_SECONDS = 1.0

_WRITES = {NUMBER["write"], NUMBER["sendto"]}
_PAUSED_BY_OUR_FILTER = {NUMBER["ptrace"], NUMBER["clone"], NUMBER["unshare"]}
_TIMEOUT_IN_MILLISECONDS = {NUMBER[name] for name in ("epoll_wait", "epoll_pwait") if name in NUMBER}
_TIMESPEC_ARGUMENT = {
    NUMBER["epoll_pwait2"]: "argument3",
    NUMBER["semtimedop"]: "argument3",
    NUMBER["rt_sigtimedwait"]: "argument2",
    NUMBER["io_getevents"]: "argument4",
}
_TIMESPEC = struct.Struct("qq")
_UNUSED_STACK = 256  # this far below the stack pointer, as for a signal frame
_RAISED_BY_THE_CALL = (signal.SIGPIPE, signal.SIGXFSZ)


class _Retry(Struct):
    original: Registers  # as the interrupted call left them
    deadline: float | None
    entered: bool = False


class Interruptions:
    def __init__(self) -> None:
        self._retries: dict[int, _Retry] = {}
        self._deadlines: dict[int, float] = {}  # of retries that were interrupted in turn

    def resume(self, thread: int, number: int, last_stop: float) -> None:
        """Lets a thread go on that stopped for a signal, or with number 0 for a mere wake-up."""
        if MACHINE != "x86_64":
            return ptrace.resume(thread, number)
        self.abandon(thread)
        deadline = self._deadlines.pop(thread, None)
        call = ptrace.registers(thread)
        if call.code_segment != Registers.NATIVE_CODE_SEGMENT:
            return ptrace.resume(thread, number)
        if call.number in _PAUSED_BY_OUR_FILTER and call.result == -ptrace.RESTART_IF_HANDLER_ALLOWS:
            call.result = -ptrace.RESTART_ALWAYS  # without the filter it would not have waited at all
            ptrace.set_registers(thread, call)
        is_needless = _was_cut_short(call) and _has_no_effect(thread, number)
        if is_needless and self._retry(thread, call, deadline, last_stop):
            return ptrace.resume_until_syscall(thread, 0)
        return ptrace.resume(thread, number)

    def enters_retry(self, thread: int) -> bool:
        """Call at a syscall stop. If this is false, the call has returned, and is as the program made it."""
        retry = self._retries[thread]
        if not retry.entered:
            retry.entered = True
            return True
        del self._retries[thread]
        result, restored = ptrace.registers(thread).result, retry.original
        restored.result = restored.result + max(result, 0) if restored.result > 0 else result
        ptrace.set_registers(thread, restored)
        if result == -errno.EINTR and retry.deadline:
            self._deadlines[thread] = retry.deadline
        return False

    def abandon(self, thread: int) -> None:
        """Call at any other stop: one has come before the retry could begin."""
        if retry := self._retries.pop(thread, None):
            ptrace.set_registers(thread, retry.original)
            if retry.deadline:
                self._deadlines[thread] = retry.deadline

    def leave_interrupted(self, thread: int) -> None:
        """Call when job control stops a thread, which interrupts these calls without a tracer too."""
        self.abandon(thread)
        self.forget(thread)
        if MACHINE == "x86_64" and _was_cut_short(call := ptrace.registers(thread)):
            call.number = -1
            ptrace.set_registers(thread, call)

    def forget(self, thread: int) -> None:
        self._retries.pop(thread, None)
        self._deadlines.pop(thread, None)

    def _retry(self, thread: int, call: Registers, deadline: float | None, last_stop: float) -> bool:
        again, now = Registers.from_buffer_copy(call), time.monotonic()
        if call.result > 0:
            again.argument1 += call.result
            again.argument2 -= call.result
        elif timeout := _timeout_of(thread, again):
            seconds, shorten = timeout
            if deadline:
                shorten(max(deadline - now, 0))
            elif min(seconds, now - last_stop) <= _MAX_LATENESS_SECONDS:
                deadline = now + seconds
            else:
                return False
        again.result = -ptrace.RESTART_UNLESS_HANDLED
        ptrace.set_registers(thread, again)
        self._retries[thread] = _Retry(call, deadline)
        return True


def _was_cut_short(call: Registers) -> bool:
    if call.result == -errno.EINTR:
        return bool(call.number >= 0 and call.number != NUMBER["close"])  # which has closed all the same
    return bool(call.number in _WRITES and 0 < call.result < call.argument2)


def _has_no_effect(thread: int, number: int) -> bool:
    return not number or (number not in _RAISED_BY_THE_CALL and number in procfs.signals(thread).ignored)


def _timeout_of(thread: int, call: Registers) -> tuple[float, Callable[[float], None]] | None:
    """The call's timeout in seconds, and a function that sets another."""

    def set_milliseconds(seconds: float) -> None:
        call.argument3 = math.ceil(seconds * 1000)

    def set_timespec(seconds: float) -> None:
        address = call.stack - _UNUSED_STACK
        Memory(thread).write(address, _TIMESPEC.pack(*divmod(math.ceil(seconds * 1e9), 10**9)))
        setattr(call, _TIMESPEC_ARGUMENT[call.number], address)

    if call.number in _TIMEOUT_IN_MILLISECONDS:
        milliseconds = ctypes.c_int(call.argument3).value
        return (milliseconds / 1000, set_milliseconds) if milliseconds >= 0 else None
    if call.number in _TIMESPEC_ARGUMENT and (address := getattr(call, _TIMESPEC_ARGUMENT[call.number])):
        seconds, nanoseconds = _TIMESPEC.unpack(Memory(thread).read(address, _TIMESPEC.size))
        return seconds + nanoseconds / 1e9, set_timespec
    return None
