"""Quick looks at single processes. psutil reads too much for code that runs on every exec."""

import fcntl
import os
import re
import struct
from contextlib import suppress
from typing import NamedTuple

from agentdeck.system.libc import NUMBER

_IDENTITY = re.compile(rb"\nTgid:\t(\d+).*?\nPPid:\t(\d+).*?\nNStgid:\t([^\n]+)", re.DOTALL)
_PENDING = re.compile(rb"\nSigPnd:\t(\w+)\nShdPnd:\t(\w+)\nSigBlk:\t(\w+)")

_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")  # mask, and the wait status

# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _START_TIME, _WAIT_STATUS = 0, 19, 49


class Identity(NamedTuple):
    pid: int
    parent: int
    pids_by_depth: tuple[int, ...]  # its number in our pid namespace, then in each one further in


def read(pid: int, name: str) -> bytes:
    descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


def identity(thread: int) -> Identity:
    """Of the process that the thread belongs to."""
    match = _IDENTITY.search(read(thread, "status"))
    if not match:
        raise ProcessLookupError(thread)
    return Identity(int(match[1]), int(match[2]), tuple(map(int, match[3].split())))


def _stat(pid: int) -> list[bytes]:
    return read(pid, "stat").rpartition(b") ")[2].split()


def start_time(pid: int) -> int | None:
    """Tells a process from a later one of the same pid. None once it has ended."""
    with suppress(OSError, IndexError):
        fields = _stat(pid)
        return None if fields[_STATE] in b"ZX" else int(fields[_START_TIME])
    return None


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                found += map(int, read(pid, f"task/{thread}/children").split())
    return found


def reads_stdin(pid: int) -> bool:
    """Whether it is blocked reading a terminal on its standard input."""
    with suppress(OSError):
        blocked = read(pid, "syscall").startswith(b"%d 0x0 " % NUMBER["read"])
        return blocked and os.readlink(f"/proc/{pid}/fd/0").startswith(("/dev/pts/", "/dev/tty"))
    return False


def pending_signals(thread: int) -> set[int]:
    match = _PENDING.search(read(thread, "status"))
    mask = (int(match[1], 16) | int(match[2], 16)) & ~int(match[3], 16) if match else 0
    return {number for number in range(1, 65) if mask >> (number - 1) & 1}


def exit_code(wait_status: int) -> int:
    return 128 + os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def kernel_keeps_exit_status() -> bool:
    """Whether a pidfd still knows the exit status after someone else has reaped the process."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)


def exit_code_of_reaped(pidfd: int) -> int | None:
    info = bytearray(_PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    with suppress(OSError):
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
        mask, status = _PIDFD_INFO.unpack(info)
        return exit_code(status) if mask & _PIDFD_INFO_EXIT else None
    return None


def exit_code_of_zombie(pid: int) -> int | None:
    with suppress(OSError, IndexError):
        fields = _stat(pid)
        return exit_code(int(fields[_WAIT_STATUS])) if fields[_STATE] in b"ZX" else None
    return None
