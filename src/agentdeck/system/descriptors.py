"""Calls that `os` and `signal` lack, at least in a Python built for old systems, as conda's can be."""

import signal
import struct

from agentdeck.system.libc import syscall

SIGNAL_INFO_BYTES = 128
_MFD_CLOEXEC = 1


def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, None, 0)


def signalfd(number: int) -> int:
    """From now on the signal is read from this descriptor, instead of being delivered."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    mask = struct.pack("Q", 1 << (number - 1))
    return syscall("signalfd4", -1, mask, len(mask), 0)


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), _MFD_CLOEXEC)
