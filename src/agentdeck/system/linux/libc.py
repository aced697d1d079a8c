"""The calls that Python does not wrap. Each syscall number is named here, once."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

MACHINE = os.uname().machine

# (x86-64, arm64). Syscalls from 424 on have one number everywhere.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "capset": (126, 91),
    "chown": (92, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "close": (3, 57),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "epoll_wait": (232, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "fallocate": (285, 47),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "fstatfs": (138, 44),
    "io_getevents": (208, 4),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "lchown": (94, None),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "memfd_create": (319, 279),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_tree": (428, 428),
    "openat2": (437, 437),
    "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "read": (0, 63),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rt_sigtimedwait": (128, 137),
    "seccomp": (317, 277),
    "semtimedop": (220, 192),
    "sendto": (44, 206),
    "setns": (308, 268),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "write": (1, 64),
}
SUPPORTED_MACHINES = ("x86_64", "aarch64")
NUMBER = {
    name: number for name, pair in _NUMBERS.items() if (number := pair[MACHINE == "aarch64"]) is not None
}

AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long

_MFD_CLOEXEC = 1


def syscall(name: str, *arguments: Any) -> int:
    """Raises OSError as the `os` functions do. Integers are passed as full registers."""
    result: int = _syscall(NUMBER[name], *[ctypes.c_long(a) if isinstance(a, int) else a for a in arguments])
    if result < 0:
        raise last_error()
    return result


def prepared_syscall(name: str, first: int, *last: int | bytes) -> Callable[[bytes], int]:
    """For a frequent call in which only the second argument changes. It returns -1 on failure."""
    number, before = ctypes.c_long(NUMBER[name]), ctypes.c_long(first)
    after = [ctypes.c_long(each) if isinstance(each, int) else each for each in last]
    return lambda second: _syscall(number, before, second, *after)


def last_error() -> OSError:
    code = ctypes.get_errno()
    return OSError(code, os.strerror(code))


# `os` and `signal` lack the next three in a Python built for old systems, as conda's and uv's can be.
def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, None, 0)


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), _MFD_CLOEXEC)
