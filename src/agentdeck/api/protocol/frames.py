"""The wire format: a 4-byte big-endian length, then the MessagePack array `[call, message]`.

A client that wants a reply numbers its call, and the reply carries that number. Call 0 expects no
reply, and marks what the runner sends unasked. The client begins with `Hello`, and gets one back.

Within one VERSION, messages and fields may be added, never changed: unknown fields are ignored,
and an unknown message arrives as `Unknown`.
"""

import struct
from collections.abc import Iterator

import msgspec

from agentdeck.api.protocol import control, events, terminal
from agentdeck.api.protocol.base import Message, Unknown

VERSION = 1
MAX_FRAME_BYTES = 32 << 20
_LENGTH = struct.Struct(">I")


class ProtocolError(Exception):
    pass


class _Tagged(msgspec.Struct):
    type: str


_encode = msgspec.msgpack.Encoder().encode
_decode_envelope = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw]).decode
_decode_tag = msgspec.msgpack.Decoder(_Tagged).decode
_TYPES = {
    name: value
    for module in (control, events, terminal)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, Message)
}


def encode(message: Message, call: int = 0) -> bytes:
    body = _encode((call, message))
    if len(body) > MAX_FRAME_BYTES:
        raise ProtocolError(f"a message of {len(body)} bytes is over the limit of {MAX_FRAME_BYTES}")
    return _LENGTH.pack(len(body)) + body


def _decode(body: bytes) -> tuple[int, Message]:
    try:
        call, raw = _decode_envelope(body)
        name = _decode_tag(raw).type
        return call, msgspec.msgpack.decode(raw, type=_TYPES[name]) if name in _TYPES else Unknown(name)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"malformed message: {error}") from None


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[int, Message]]:
        """The `(call, message)` pairs that `data` completes."""
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(self._buffer)
            if length > MAX_FRAME_BYTES:
                raise ProtocolError(f"a frame of {length} bytes is over the limit of {MAX_FRAME_BYTES}")
            end = _LENGTH.size + length
            if len(self._buffer) < end:
                return
            body = bytes(self._buffer[_LENGTH.size : end])
            del self._buffer[:end]
            yield _decode(body)
