"""What a paused `execve` is about to run."""

import errno
import os
import stat
from collections import deque
from typing import NamedTuple

from agentdeck.system.libc import AT_FDCWD, NUMBER
from agentdeck.system.memory import Memory
from agentdeck.system.nofollow import RESOLVE_IN_ROOT, closing_fd, openat2
from agentdeck.system.seccomp import Notification

MAX_ARGV_BYTES = 128 << 10
MAX_ARGUMENTS = 4096
_PATH_MAX = 4096
_MAX_INTERPRETER_DEPTH = 4

_binaries: deque[tuple[int, ...]] = deque(maxlen=32)  # lately run, so that they need not be read again


class ExecCall(NamedTuple):
    argv: tuple[str, ...]
    cwd: str | None
    truncated: bool = False


def read_exec_call(call: Notification, gate_device: int | None) -> ExecCall | None:
    """None if the call is going to fail, as most do in a search of PATH."""
    arguments, directory = call.arguments, "cwd"
    if call.number == NUMBER["execveat"]:
        descriptor, arguments = arguments[0] & 0xFFFFFFFF, arguments[1:]
        if descriptor != AT_FDCWD & 0xFFFFFFFF:
            directory = f"fd/{descriptor}"
    process = f"/proc/{call.thread}".encode()
    memory = Memory(call.thread)
    try:
        path = memory.string(arguments[0], _PATH_MAX)
        if path and not path.startswith(b"/"):
            path = os.path.join(os.readlink(b"%s/%s" % (process, directory.encode())), path)
        with closing_fd(os.open(process + b"/root", os.O_PATH)) as root:
            if path and not _can_run(root, path, gate_device):
                return None
        argv, truncated = _read_argv(memory, arguments[1])
        return ExecCall(argv or (as_text(path),), as_text(os.readlink(process + b"/cwd")), truncated)
    except PermissionError:  # Yama's strictest scope
        return ExecCall(("(unreadable)",), None)
    except OSError:
        return None


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _read_argv(memory: Memory, address: int) -> tuple[tuple[str, ...], bool]:
    argv: list[str] = []
    room = MAX_ARGV_BYTES
    while address and (pointer := memory.pointer(address + 8 * len(argv))):
        if room <= 0 or len(argv) == MAX_ARGUMENTS:
            return tuple(argv), True
        argument = memory.string(pointer, room)
        room -= len(argument) + 1
        argv.append(as_text(argument))
    return tuple(argv), room < 0


def _can_run(root: int, path: bytes, gate_device: int | None, depth: int = 0) -> bool:
    if path.startswith((b"/proc/", b"/dev/fd/")):  # these mean something else to us than to the caller
        return True
    try:
        with closing_fd(openat2(root, path, os.O_PATH, resolve=RESOLVE_IN_ROOT)) as file:
            status = os.fstat(file)
            if not (stat.S_ISREG(status.st_mode) and status.st_mode & 0o111):
                return False
            if status.st_dev == gate_device:  # reading it would be held, and every other exec with it
                return True
            if (version := (status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size)) in _binaries:
                return True
            head = _read_head(file)
            if head and head.startswith(b"\x7fELF"):
                _binaries.append(version)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG)
    if head is None or not head.startswith(b"#!"):
        return head is None or b"\0" in head  # text with no `#!` fails, and the caller then runs sh
    interpreter = next(iter(head[2:].partition(b"\n")[0].replace(b"\t", b" ").strip(b" ").split(b" ")))
    if not interpreter.startswith(b"/"):
        return bool(interpreter)
    return depth < _MAX_INTERPRETER_DEPTH and _can_run(root, interpreter, gate_device, depth + 1)


def _read_head(file: int) -> bytes | None:
    try:
        with closing_fd(os.open(f"/proc/self/fd/{file}", os.O_RDONLY)) as readable:
            return os.read(readable, 256)
    except PermissionError:  # executable, but not readable
        return None
