"""The ptrace requests that a tracer needs. All are for the thread that attached, and raise OSError."""

import ctypes
import os
from functools import partial

ALL_CHILDREN = 0x40000000  # for waitpid: threads too

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_STOP = 1, 2, 3, 4, 6, 128
SYSCALL_STOP = 0x85  # the stop signal of a thread that enters or leaves a syscall

# Requests that attach a debugger.
TRACEME, ATTACH, SEIZE = 0, 16, 0x4206
_CONTINUE, _GET_REGISTERS, _SET_REGISTERS, _DETACH, _SYSCALL = 7, 12, 13, 17, 24
_GET_EVENT_MESSAGE, _INTERRUPT, _LISTEN = 0x4201, 0x4207, 0x4208
_MARK_SYSCALL_STOPS = 1

# Results that the kernel keeps from programs: it runs the call again instead.
RESTART_IF_HANDLER_ALLOWS, RESTART_ALWAYS, RESTART_UNLESS_HANDLED = 512, 513, 514

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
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
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def seize(thread: int, *further_events: int) -> None:
    """Follows it and all that it starts from now on, without stopping it."""
    events = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, *further_events)
    _request(SEIZE, thread, _MARK_SYSCALL_STOPS | sum(1 << event for event in events))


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
