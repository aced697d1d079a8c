"""Quick looks at single processes. psutil reads too much for code that runs on every exec."""

import fcntl
import os
import re
import signal
import struct
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from agentdeck.system.linux.libc import NUMBER

_IDENTITY = re.compile(rb"Name:\t([^\n]*).*?\nTgid:\t(\d+).*?\nPPid:\t(\d+).*?\nNStgid:\t([^\n]+)", re.DOTALL)
_THREAD_IDS = re.compile(rb"\nNSpid:\t([^\n]+)")
_SIGNAL_MASKS = re.compile(rb"\n(?:SigPnd|ShdPnd|SigBlk|SigIgn|SigCgt):\t(\w+)")
_IGNORED_BY_DEFAULT = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}

_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")  # mask, and the wait status

# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _START_TIME, _WAIT_STATUS = 0, 19, 49


class Identity(NamedTuple):
    name: bytes
    pid: int
    parent: int
    pids_by_depth: tuple[int, ...]  # its number in our pid namespace, then in each one further in


class Signals(NamedTuple):
    pending: set[int]  # and not blocked
    ignored: set[int]  # by choice, or by default
    handled: set[int]


def read(pid: int, name: str, limit: int = 1 << 16) -> bytes:
    descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, limit)
    finally:
        os.close(descriptor)


def identity(thread: int) -> Identity:
    """Of the process that the thread belongs to."""
    match = _IDENTITY.match(read(thread, "status"))
    if not match:
        raise ProcessLookupError(thread)
    return Identity(match[1], int(match[2]), int(match[3]), tuple(map(int, match[4].split())))


def thread_ids_by_depth(thread: int) -> tuple[int, ...]:
    match = _THREAD_IDS.search(read(thread, "status"))
    return tuple(map(int, match[1].split())) if match else ()


def _stat(pid: int) -> list[bytes]:
    return read(pid, "stat").rpartition(b") ")[2].split()


def start_time(pid: int) -> int | None:
    """Tells a process from a later one of the same pid. None once it has ended."""
    with suppress(OSError, IndexError):
        fields = _stat(pid)
        return None if fields[_STATE] in b"ZX" else int(fields[_START_TIME])
    return None


def threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in threads(pid):
        with suppress(OSError):
            found += map(int, read(pid, f"task/{thread}/children").split())
    return found


def reads_stdin(pid: int) -> bool:
    """Whether it is blocked reading a terminal on its standard input."""
    with suppress(OSError):
        blocked = read(pid, "syscall").startswith(b"%d 0x0 " % NUMBER["read"])
        return blocked and os.readlink(f"/proc/{pid}/fd/0").startswith(("/dev/pts/", "/dev/tty"))
    return False


def signals(thread: int) -> Signals:
    masks = [int(mask, 16) for mask in _SIGNAL_MASKS.findall(read(thread, "status"))]
    own, shared, blocked, ignored, handled = (
        {number for number in range(1, 65) if mask >> (number - 1) & 1} for mask in masks
    )
    return Signals((own | shared) - blocked, ignored | (_IGNORED_BY_DEFAULT - handled), handled)


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def exit_code(wait_status: int) -> int:
    return 128 + os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def exit_code_of(pidfd: int, pid: int) -> int | None:
    """Of another's child that has ended. Before Linux 6.15 it is unknown once the parent has reaped it."""
    code = _exit_code_of_reaped(pidfd)
    if code is None:
        code = _exit_code_of_zombie(pid)
    if code is None:  # reaped between the two looks
        code = _exit_code_of_reaped(pidfd)
    return code


def _exit_code_of_reaped(pidfd: int) -> int | None:
    info = bytearray(_PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    with suppress(OSError):
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
        mask, status = _PIDFD_INFO.unpack(info)
        return exit_code(status) if mask & _PIDFD_INFO_EXIT else None
    return None


def _exit_code_of_zombie(pid: int) -> int | None:
    with suppress(OSError, IndexError):
        fields = _stat(pid)
        return exit_code(int(fields[_WAIT_STATUS])) if fields[_STATE] in b"ZX" else None
    return None
