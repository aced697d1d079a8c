"""The ptrace requests that a tracer needs. All are for the thread that attached, and raise OSError."""

import ctypes
import errno
import os
import struct
from contextlib import suppress
from functools import partial

from agentdeck.system.linux.libc import last_error

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_STOP = 1, 2, 3, 4, 128
SYSCALL_STOP = 0x85  # the stop signal of a thread that enters or leaves a syscall

# Requests that attach a debugger.
TRACEME, ATTACH, SEIZE = 0, 16, 0x4206
_CONTINUE, _GET_REGISTERS, _SET_REGISTERS, _DETACH, _SYSCALL = 7, 12, 13, 17, 24
_GET_EVENT_MESSAGE, _INTERRUPT, _LISTEN = 0x4201, 0x4207, 0x4208
_MARK_SYSCALL_STOPS, _KILL_AT_EXIT = 1, 1 << 20
_THREADS_TOO = 0x40000000
_SIGNAL_INFO = struct.Struct("16xi108x")  # only the pid

# Results that the kernel keeps from programs: it runs the call again instead.
RESTART_IF_HANDLER_ALLOWS, RESTART_ALWAYS, RESTART_UNLESS_HANDLED = 512, 513, 514

_libc = ctypes.CDLL(None, use_errno=True)
_status = ctypes.c_int()
_status_pointer = ctypes.byref(_status)
_ptrace = _libc.ptrace
_ptrace.argtypes = [ctypes.c_long] * 4
_ptrace.restype = ctypes.c_long


class Registers(ctypes.Structure):
    """Of x86-64. `number` is the syscall that the thread is in, or -1."""

    _NAMES = (
        "r15 r14 r13 r12 rbp rbx r11 argument3 argument5 argument4 result rcx argument2 argument1 argument0"
        " number rip code_segment flags stack ss fs_base gs_base ds es fs gs"
    )
    _fields_ = [(name, ctypes.c_long) for name in _NAMES.split()]
    NATIVE_CODE_SEGMENT = 0x33  # a 32-bit program has another, and other syscall numbers


def _request(request: int, thread: int, data: int = 0) -> None:
    if _ptrace(request, thread, 0, data) < 0:
        raise last_error()


def wait(which: int = -1) -> list[tuple[int, int]]:
    """The next thread that stops or ends, with its wait status. Unlike `os.waitpid`, a signal ends it."""
    thread = _libc.waitpid(which, _status_pointer, _THREADS_TOO)
    if thread < 0:
        _raise_if_childless()
        return []
    return [(thread, _status.value)]


def peek() -> int:
    """The same thread, or 0. It stays to be waited for, so its parent does not yet hear of an end."""
    info = ctypes.create_string_buffer(_SIGNAL_INFO.size)
    if _libc.waitid(os.P_ALL, 0, info, os.WEXITED | os.WNOWAIT | _THREADS_TOO) < 0:
        _raise_if_childless()
    thread: int = _SIGNAL_INFO.unpack(info)[0]
    return thread


def _raise_if_childless() -> None:
    if ctypes.get_errno() == errno.ECHILD:
        raise ChildProcessError


def all_changes() -> list[tuple[int, int]]:
    """All threads that have stopped or ended by now, with their wait statuses."""
    changes = []
    with suppress(ChildProcessError):
        while (change := os.waitpid(-1, _THREADS_TOO | os.WNOHANG))[0]:
            changes.append(change)
    return changes


def seize(thread: int, *, dies_with_us: bool = False) -> None:
    """Follows it and all that it starts from now on, without stopping it."""
    events = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC)
    options = _MARK_SYSCALL_STOPS | (_KILL_AT_EXIT if dies_with_us else 0)
    _request(SEIZE, thread, options | sum(1 << event for event in events))


# These three take the thread, and a signal to deliver to it.
resume = partial(_request, _CONTINUE)
resume_until_syscall = partial(_request, _SYSCALL)
detach = partial(_request, _DETACH)


def interrupt(thread: int) -> None:
    """Makes it stop soon."""
    _request(_INTERRUPT, thread)


def stay_stopped(thread: int) -> None:
    """Leaves it as job control stopped it, until a SIGCONT."""
    _request(_LISTEN, thread)


def other_thread(thread: int) -> int:
    """The thread that it has just started. After an exec, the id that it had before."""
    message = ctypes.c_long()
    _request(_GET_EVENT_MESSAGE, thread, ctypes.addressof(message))
    return message.value


def registers(thread: int) -> Registers:
    values = Registers()
    _request(_GET_REGISTERS, thread, ctypes.addressof(values))
    return values


def set_registers(thread: int, values: Registers) -> None:
    _request(_SET_REGISTERS, thread, ctypes.addressof(values))
