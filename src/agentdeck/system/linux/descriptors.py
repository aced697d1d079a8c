"""Calls that `os` and `signal` lack in a Python built for old systems, as conda's and uv's can be."""

from agentdeck.system.linux.libc import syscall

_MFD_CLOEXEC = 1


def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, None, 0)


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), _MFD_CLOEXEC)
