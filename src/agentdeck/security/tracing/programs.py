"""Reads what a process runs, while it is stopped before that program's first instruction."""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from agentdeck.security.tracing.news import Started
from agentdeck.system.linux import procfs
from agentdeck.system.linux.memory import Memory

MAX_ARGUMENT_BYTES = 128 << 10
_PATH_MAX = 4096
_NAME_BYTES = 15  # the kernel cuts a process's name to these
_MAX_INTERPRETER_WORDS = 10  # scripts nest five deep, and each interpreter may have one argument
_AT_EXECFN = 31  # in the auxiliary vector: the address of the path that was executed


class Programs:
    """Knows the live processes that have started a program. Mere forks, such as subshells, are not here."""

    def __init__(self, runner: int, pid_depth: int) -> None:
        self._runner = runner
        self._pid_depth = pid_depth
        self._inner_pids: dict[int, int] = {}

    def begin(self, pid: int) -> Started:
        identity = procfs.identity(pid)
        arguments = _as_called(pid, identity.name, procfs.read(pid, "cmdline", MAX_ARGUMENT_BYTES + 1))
        try:
            cwd = os.readlink(b"/proc/%d/cwd" % pid)
        except OSError:  # a program that we may run but not read hides it
            cwd = None
        inner_pid, parent = self._inner_pid(identity), identity.parent
        inner_ppid, ancestor = self._inner_pids.get(parent), self.nearest(parent)
        if inner_ppid is None:
            with suppress(OSError):  # a parent may exit at any moment
                inner_ppid = self._inner_pid(procfs.identity(parent))
        self._inner_pids[pid] = inner_pid
        return Started(pid, inner_pid, inner_ppid, ancestor, arguments, cwd, time.time(), time.monotonic())

    def end(self, pid: int) -> bool:
        """False if it never started a program."""
        return self._inner_pids.pop(pid, None) is not None

    def nearest(self, thread: int) -> int | None:
        """The thread's process if that has started a program, or else the nearest one above that has."""
        if thread in self._inner_pids:
            return thread
        return next((pid for pid in self._lineage(thread) if pid in self._inner_pids), None)

    def _lineage(self, thread: int) -> Iterator[int]:
        with suppress(OSError):
            while thread not in (0, 1, self._runner):
                identity = procfs.identity(thread)
                yield identity.pid
                thread = identity.parent

    def _inner_pid(self, identity: procfs.Identity) -> int:
        """0 for a process outside the sandbox."""
        pids = identity.pids_by_depth
        return pids[self._pid_depth] if len(pids) > self._pid_depth else 0


def _as_called(pid: int, name: bytes, arguments: bytes) -> bytes:
    """Takes a script's interpreter off the front, where the kernel has put it.

    The kernel also drops the name that the script was called by. One in a directory of PATH gets its
    bare name back, as it was most likely typed.
    """
    words = arguments.split(b"\0", _MAX_INTERPRETER_WORDS + 1)
    if b"/" not in words[0] or not any(_name_of(word) == name for word in words[1:-1]):
        return arguments
    with suppress(OSError, ValueError, KeyError):
        vector = dict(struct.iter_unpack("QQ", procfs.read(pid, "auxv")))
        script = Memory(pid).string(vector[_AT_EXECFN], _PATH_MAX)
        if position := words.index(script):
            directory, bare_name = os.path.split(script)
            if directory in _search_path(pid):
                words[position] = bare_name
            return b"\0".join(words[position:])
    return arguments


def _name_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[2][:_NAME_BYTES]


def _search_path(pid: int) -> list[bytes]:
    variables = b"\0" + procfs.read(pid, "environ", MAX_ARGUMENT_BYTES)
    value = variables.partition(b"\0PATH=")[2].partition(b"\0")[0]
    return [directory.rstrip(b"/") for directory in value.split(b":") if directory.startswith(b"/")]
