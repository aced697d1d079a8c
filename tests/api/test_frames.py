import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.api.protocol import frames
from agentdeck.api.protocol.base import Unknown
from agentdeck.api.protocol.control import Answer, SendText, Stop

MESSAGES = [(1, SendText("héllo", enter=True)), (0, Stop()), (2, Answer("abc", allow=False))]
STREAM = b"".join(frames.encode(message, call) for call, message in MESSAGES)


def framed(body):
    return struct.pack(">I", len(body)) + body


@pytest.mark.parametrize("step", [1, 7, len(STREAM)])
def test_messages_survive_any_split(step):
    reader = frames.FrameReader()
    pieces = [STREAM[start : start + step] for start in range(0, len(STREAM), step)]
    assert [pair for piece in pieces for pair in reader.feed(piece)] == MESSAGES


def test_an_oversized_frame_is_refused_from_its_header_alone():
    with pytest.raises(frames.ProtocolError, match="limit"):
        list(frames.FrameReader().feed(struct.pack(">I", frames.MAX_FRAME_BYTES + 1)))


def test_messages_and_fields_of_a_later_release_are_tolerated():
    later = [(3, {"type": "Teleport"}), (4, {"type": "Stop", "gently": True})]
    data = b"".join(framed(msgspec.msgpack.encode(pair)) for pair in later)
    assert list(frames.FrameReader().feed(data)) == [(3, Unknown("Teleport")), (4, Stop())]


@given(st.binary(max_size=64))
def test_garbage_is_a_protocol_error(body):
    with pytest.raises(frames.ProtocolError):
        list(frames.FrameReader().feed(framed(body)))
