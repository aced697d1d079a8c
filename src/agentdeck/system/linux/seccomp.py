"""Seccomp filters and their user notifications."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentdeck.system.linux.libc import MACHINE, NUMBER, syscall

ALLOW = 0x7FFF0000
NOTIFY = 0x7FC00000
_ERRNO = 0x00050000

_ARCHITECTURE = 0xC00000B7 if MACHINE == "aarch64" else 0xC000003E
_X32_BIT = 0x40000000

_LOAD, _RETURN = 0x20, 0x06
EQUALS, _AT_LEAST, HAS_BITS = 0x15, 0x35, 0x45
_INSTRUCTION = struct.Struct("HBBI")  # operation, skip if true, skip if false, operand
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16

_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 2, 1 << 3, 1 << 5
_PR_SET_NO_NEW_PRIVS = 38

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, number, architecture, address, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags


def refuse(code: int) -> int:
    return _ERRNO | code


class Rule(NamedTuple):
    """The first rule that matches decides. `when` is (argument, comparison, value), on its low 32 bits."""

    syscall: str
    action: int
    when: tuple[int, int, int] | None = None


def compile_filter(rules: Sequence[Rule], *, foreign_abi: int) -> bytes:
    """All else is allowed. Calls of another ABI have other numbers, so they get one action for all."""
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (EQUALS, 1, 0, _ARCHITECTURE),
        (_RETURN, 0, 0, foreign_abi),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_AT_LEAST, 0, 1, _X32_BIT),
        (_RETURN, 0, 0, foreign_abi),
    ]
    for rule in rules:
        body = [(_RETURN, 0, 0, rule.action)]
        if rule.when:
            argument, comparison, value = rule.when
            test = [(_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument), (comparison, 0, 1, value)]
            body = [*test, *body, (_LOAD, 0, 0, _NUMBER_OFFSET)]
        program += [(EQUALS, 0, len(body), NUMBER[rule.syscall]), *body]
    program.append((_RETURN, 0, 0, ALLOW))
    return b"".join(_INSTRUCTION.pack(*instruction) for instruction in program)


def install_filter(program: bytes, *, listen: bool = True) -> int:
    """Applies it to this thread and all its descendants, and returns the listener."""
    syscall("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(code))
    if not listen:
        return syscall("seccomp", _SET_MODE_FILTER, _SPEC_ALLOW, header)
    flags = _NEW_LISTENER | _SPEC_ALLOW  # without SPEC_ALLOW, kernels before 5.16 slow every filtered program
    try:
        return syscall("seccomp", _SET_MODE_FILTER, flags | _WAIT_KILLABLE_RECV, header)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return syscall("seccomp", _SET_MODE_FILTER, flags, header)  # before Linux 5.19


class Notification(NamedTuple):
    id: int
    thread: int
    number: int
    arguments: tuple[int, ...]


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def receive(self) -> Notification | None:
        """Call when readable. None if the caller was interrupted or killed meanwhile."""
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        fields = _NOTIFICATION.unpack(buffer)
        return Notification(fields[0], fields[1], fields[3], fields[6:])

    def resume(self, notification: Notification) -> None:
        self._respond(_RESPONSE.pack(notification.id, 0, 0, _CONTINUE))

    def fail(self, notification: Notification, code: int) -> None:
        self._respond(_RESPONSE.pack(notification.id, 0, -code, 0))

    def _respond(self, response: bytes) -> None:
        with suppress(OSError):  # nobody waits for it any more
            fcntl.ioctl(self.descriptor, _SEND, bytearray(response))

    def close(self) -> None:
        os.close(self.descriptor)
