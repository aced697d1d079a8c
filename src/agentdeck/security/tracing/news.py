"""What the following process tells the runner, through a pipe. Processes go by their host pids."""

import struct
from collections.abc import Iterator

import msgspec
from msgspec import Struct

TRACER_NAME = b"agentdeck-trace"  # of that process


class _News(Struct, array_like=True, tag=True):
    pid: int


class Started(_News):
    inner_pid: int
    inner_ppid: int | None
    ancestor: int | None  # the nearest process above that has started a program
    arguments: bytes  # each ends with a NUL
    cwd: bytes | None
    time: float
    clock: float  # monotonic


class Ended(_News):
    exit_code: int | None
    clock: float


class Debugged(_News):
    """The process, or one below it, goes to a debugger."""


class TriedNamespace(_News):
    """The process, or one below it, asks for a user namespace."""


class Unfollowed(_News):
    cause: str


News = Started | Ended | Debugged | TriedNamespace | Unfollowed

_LENGTH = struct.Struct("I")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(News).decode


def pack(news: News) -> bytes:
    body = _encode(news)
    return _LENGTH.pack(len(body)) + body


def unpack(buffer: bytearray) -> Iterator[News]:
    """Takes the complete messages out of the buffer."""
    while len(buffer) >= _LENGTH.size:
        end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
        if len(buffer) < end:
            return
        body = buffer[_LENGTH.size : end]
        del buffer[:end]
        yield _decode(body)
