"""One call of a `Machine` method, over a socket that serves no other.

The caller sends the method's name and arguments. The other side answers with any number of `progress` and
`item` frames, then one `result` or `failure`. If the method returns a socket, nothing is answered: the
channel becomes that socket. The types in `api.machine` say how each value is read back.
"""

import inspect
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.machine import Machine
from agentdeck.link.values import convert, not_understood, pack, unpack
from agentdeck.system.failures import describe_failure

MAX_FRAME_BYTES = 256 << 20  # the largest file that can be pasted fits, as base64
# An answer may come from a machine that is not trusted, and a value takes far more room in memory than here.
MAX_ANSWER_BYTES, _MAX_ANSWER_VALUES = 64 << 20, 3_000_000
_LENGTH = struct.Struct(">I")
_METHODS = frozenset(name for name in vars(Machine) if not name.startswith("_"))


class _Frame(StrEnum):
    PROGRESS = "progress"
    ITEM = "item"
    RESULT = "result"
    FAILURE = "failure"


def call(channel: socket.socket, method: str, *arguments: object, **options: object) -> Any:
    """Takes over the channel, and returns what the method does."""
    named = name_arguments(method, *arguments, **options)
    progress, returns = named.pop("progress", None), types_of(method)["return"]
    with suppress(ConnectionError):  # reading tells of it
        _send(channel, (method, named))
    if returns is socket.socket:
        return channel
    if get_origin(returns) is Iterator:
        return _read_answers(channel, get_args(returns)[0], _Frame.ITEM, progress)
    (result,) = _read_answers(channel, returns, _Frame.RESULT, progress)
    return result


def name_arguments(method: str, *arguments: object, **options: object) -> dict[str, Any]:
    named = _signature(method).bind(None, *arguments, **options).arguments
    del named["self"]
    return named


def is_typing(method: str, named: dict[str, Any]) -> bool:
    """Whether the call carries keys. Those must not arrive late, when the screen may ask something else."""
    return method == "send_text" or bool(named.get("for_typing"))


@cache
def _signature(method: str) -> inspect.Signature:
    return inspect.signature(getattr(Machine, method))


def answer(channel: socket.socket, machine: Machine, begun: Callable[[str], None] = lambda _: None) -> None:
    """Takes over the channel. Work that has begun is finished even if the caller goes."""

    def tell(kind: _Frame, value: object) -> bool:
        try:
            _send(channel, (kind, value))
        except ConnectionError:
            return False
        return True

    with channel:
        wants_socket = False
        try:
            method, named = unpack(_receive(channel, MAX_FRAME_BYTES), tuple[str, dict[str, Any]])
            begun(method)
            types = types_of(method)
            wants_socket = types["return"] is socket.socket
            arguments = {name: convert(value, types[name]) for name, value in named.items()}
            if "progress" in types:
                arguments["progress"] = lambda line: tell(_Frame.PROGRESS, line)
            result = getattr(machine, method)(**arguments)
            if wants_socket:
                _splice(channel, result)
            elif get_origin(types["return"]) is not Iterator:
                tell(_Frame.RESULT, result)
            elif all(tell(_Frame.ITEM, item) for item in result):
                tell(_Frame.RESULT, None)
        except Exception as error:
            code = error.code if isinstance(error, UserError) else ErrorCode.REFUSED
            problem = Problem(code, describe_failure(error))
            if not wants_socket:
                tell(_Frame.FAILURE, problem)


def _read_answers(
    channel: socket.socket, shape: Any, wanted: _Frame, progress: Callable[[str], None] | None
) -> Iterator[Any]:
    with channel:
        kind, said = None, 0
        while kind is not _Frame.RESULT:
            body = _receive(channel, MAX_ANSWER_BYTES)
            if sum(map(body.count, b",[{")) > _MAX_ANSWER_VALUES:
                raise not_understood(f"an answer is over the limit of {_MAX_ANSWER_VALUES} values")
            kind, value = unpack(body, tuple[_Frame, Any])
            if kind is _Frame.FAILURE:
                raise convert(value, Problem).as_error()
            if kind is _Frame.PROGRESS and progress:
                said += len(body)
                if said <= MAX_ANSWER_BYTES:  # some callers keep it all
                    progress(convert(value, str))
            elif kind is wanted:
                yield convert(value, shape)


@cache
def types_of(method: str) -> dict[str, Any]:
    if method not in _METHODS:
        raise not_understood(f"it has no {method[:40]!r}")
    return get_type_hints(getattr(Machine, method), include_extras=True)


def _send(channel: socket.socket, value: object) -> None:
    body = pack(value)
    channel.sendall(_LENGTH.pack(len(body)) + body)


def _receive(channel: socket.socket, limit: int) -> bytes:
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    if length > limit:
        raise not_understood(f"a frame of {length} bytes is over the limit of {limit}")
    return _read(channel, length)


def _read(channel: socket.socket, size: int) -> bytes:
    """Never reads ahead, since what follows may belong to another protocol."""
    data = bytearray()
    with suppress(ConnectionError):
        while len(data) < size and (piece := channel.recv(min(size - len(data), 1 << 20))):
            data += piece
    if len(data) < size:
        raise Problem(ErrorCode.UNREACHABLE, "The connection to the machine was lost.").as_error()
    return bytes(data)


def _splice(channel: socket.socket, other: socket.socket) -> None:
    def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        for end, direction in ((source, socket.SHUT_RD), (sink, socket.SHUT_WR)):
            with suppress(OSError):
                end.shutdown(direction)

    with other:
        other.settimeout(None)
        inward = threading.Thread(target=copy, args=(channel, other), daemon=True)
        inward.start()
        copy(other, channel)
        inward.join()
