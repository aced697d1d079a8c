"""Frames between a runner and its clients."""

import msgspec

from agentdeck.api.agent import State, Status
from agentdeck.api.protocol import control, frames, terminal
from agentdeck.api.requests import AccessKind, Request
from agentdeck.api.screen import Cursor, Modes, Pen, Row, Run
from tests.fuzz.splits import splits

_REQUEST = Request(id="a1", kind=AccessKind.NETWORK, target="example.test:443", since=1.5)
_MESSAGES = [
    control.Hello(1),
    control.Answer("a1", allow=True),
    control.Execute(("ls", "-l"), (80, 24)),
    control.StatusChanged(Status(state=State.WAITING, since=1.5, requests=(_REQUEST,))),
    terminal.Keys(b"\x1b[A"),
    terminal.Frame(80, 24, {0: Row((Run("hi", Pen(1)),))}, Cursor(), Modes(mouse=1000)),
]
SEEDS = [
    *(frames.encode(message, 1)[4:] for message in _MESSAGES),
    frames.encode(control.Stop()) * 2,
    b"\xff" * 5,
]
WORDS = [
    msgspec.msgpack.encode(word)
    for module in (control, terminal)
    for name, value in vars(module).items()
    for word in (name, *getattr(value, "__struct_fields__", ()))
]


def read(pieces: list[bytes]) -> list[bytes | None]:
    """Each message, encoded again, since a NaN equals nothing. None for the refusal that ends a stream."""
    reader = frames.FrameReader()
    found: list[bytes | None] = []
    try:
        for piece in pieces:
            for call, message in reader.feed(piece):
                found.append(frames.encode(message, call))
            waiting = reader._buffer
            assert (
                len(waiting) < 4 or len(waiting) - 4 < int.from_bytes(waiting[:4]) <= frames.MAX_FRAME_BYTES
            )
    except frames.ProtocolError:
        found.append(None)
    return found


def check(data: bytes) -> None:
    for stream in (data, len(data).to_bytes(4) + data):  # as a stream, and as the body of one frame
        whole = read([stream])
        assert all(read(pieces) == whole for pieces in splits(stream))
        for frame in filter(None, whole):
            assert b"Unknown" in frame or read([frame]) == [frame]
