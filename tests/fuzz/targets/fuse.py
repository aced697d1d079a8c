"""The kernel's requests to the file gate."""

import os
import struct

from agentdeck.security.gate import wire
from agentdeck.security.gate.wire import Op

# The first byte is the operation, and the rest its body.
SEEDS = [
    bytes([Op.LOOKUP]) + b"notes.txt\0",
    bytes([Op.SYMLINK]) + b"link\0../place\0",
    bytes([Op.RENAME2]) + bytes(16) + b"old\0new\0",
    bytes([Op.WRITE]) + bytes(40) + b"data\0",
    bytes([Op.CREATE]) + bytes(16) + b"..\0",
]
WORDS = [b"\0", b"/", b".\0", b"..\0", bytes(8)]


def parse(message: bytes) -> wire.Request | None:
    try:
        return wire.parse(message)
    except wire.MalformedRequest:
        return None


def check(data: bytes) -> None:
    parse(data)
    body = data[1:]
    message = struct.pack("IIQQIII4x", 40 + len(body), int.from_bytes(data[:1]), 7, 3, 0, 0, 99) + body
    assert parse(message[:-1]) is None and parse(message + b"\0") is None
    if not (request := parse(message)):
        return
    assert (request.unique, request.node, request.thread) == (7, 3, 99)
    names = [argument for argument in request.arguments if isinstance(argument, str)]
    assert body.endswith(b"".join(os.fsencode(name) + b"\0" for name in names) + request.data)
    for name in names[:1] if request.op == Op.SYMLINK else names:
        assert os.path.split(os.path.normpath(os.path.join("/directory", name))) == ("/directory", name)
        assert len(wire.listing([(name, 1, 0)])[0]) % 8 == 0
