"""Entering another process's namespaces, and giving up the privileges that this brings."""

import copy
import errno
import fcntl
import itertools
import os
import signal
import struct
from collections.abc import Collection
from contextlib import suppress

from agentdeck.system.linux.libc import syscall

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
_CLONE_PARENT = 0x00008000
_NS_GET_USERNS = 0xB701
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NAME, _PR_CAPBSET_DROP = 1, 4, 15, 24
_PR_SET_PTRACER = 0x59616D61
_CAPABILITY_VERSION_3 = 0x20080522
CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SETFCAP = 1, 3, 31

_KINDS = ("ipc", "uts", "net", "pid", "mnt", "user")  # in the order of entry


class Namespaces:
    """Open descriptors, so that they outlive the process and its pid."""

    def __init__(self, pid: int, *, own_pids: bool = True) -> None:
        kinds = [kind for kind in _KINDS if own_pids or kind != "pid"]
        self._by_kind = {kind: os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds}
        # bubblewrap runs its program one user namespace further in than the one that owns the others.
        self._owner = fcntl.ioctl(self._by_kind["mnt"], _NS_GET_USERNS)

    @property
    def descriptors(self) -> list[int]:
        return [*self._by_kind.values(), self._owner]

    def replace_user(self, namespace: int) -> None:
        """Programs will run in this user namespace, a child of the owner."""
        os.close(self._by_kind["user"])
        self._by_kind["user"] = namespace

    def with_mounts(self, namespace: int) -> "Namespaces":
        """The same but for the mount namespace. It only borrows the descriptors."""
        other = copy.copy(self)
        other._by_kind = {**self._by_kind, "mnt": namespace}
        return other

    def become_owner(self) -> None:
        """Gains every capability over these namespaces, and none over the host."""
        enter(self._owner)

    def enter(self, kind: str) -> None:
        enter(self._by_kind[kind])

    def enter_all(self) -> None:
        """As for any pid namespace, only children are then inside that one."""
        self.become_owner()
        for kind, descriptor in self._by_kind.items():
            if kind != "user" or not os.path.sameopenfile(descriptor, self._owner):
                enter(descriptor)

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


def enter(namespace: int) -> None:
    syscall("setns", namespace, 0)


def fork_sibling() -> int:
    """Like `os.fork`, but the new process is a child of our parent. For single-threaded callers."""
    return syscall("clone", _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0)


def hide_memory() -> None:
    """Until the next exec, no process of the same user can trace this one or read its memory."""
    syscall("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def set_name(name: bytes) -> None:
    syscall("prctl", _PR_SET_NAME, name, 0, 0, 0)


def allow_tracer(pid: int) -> None:
    """Yama otherwise lets only an ancestor attach."""
    with suppress(OSError):  # a kernel without Yama
        syscall("prctl", _PR_SET_PTRACER, pid, 0, 0, 0)


def die_with_parent() -> None:
    syscall("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def drop_capabilities(keep: Collection[int] = ()) -> None:
    """Those to keep have numbers below 32."""
    for capability in (number for number in itertools.count() if number not in keep):
        try:
            syscall("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
        except OSError as error:
            if error.errno != errno.EINVAL:  # past the last one
                raise
            break
    mask = sum(1 << capability for capability in keep)
    syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("II16x", mask, mask))
