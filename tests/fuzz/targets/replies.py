"""What a token's host sends back: as a body, compressed, and as a websocket's frames."""

import gzip
import zlib
from collections.abc import Iterable

from agentdeck.security.credentials.replies import Mask, Unpacker, Unreadable, WebSocketMask
from tests.fuzz.splits import splits

_SECRETS = ("Secret-0123", "Secret-0123/more")
_TEXT = b"a Secret-0123/more b U2VjcmV0LTAxMjM= Secret-0123%2Fmore Secret-012"
SEEDS = [
    _TEXT,
    gzip.compress(_TEXT, mtime=0) * 2,
    zlib.compress(_TEXT),
    b"\x01\x04Secr\x89\x00\x80\x7e\x00\x07et-0123\x88\x02\x03\xe8",
]
WORDS = [b"Secret-", b"0123", b"/more", b"\x1f\x8b\x08", b"\x81\x7f", b"\x00\x7e"]


def body(pieces: Iterable[bytes], encoding: bytes) -> bytes | None:
    mask, unpacker, passed = Mask(_SECRETS), Unpacker(encoding), b""
    try:
        for piece in pieces:
            passed += b"".join(map(mask.feed, unpacker.feed(piece)))
        unpacker.finish()
    except Unreadable:
        return None
    return passed + mask.finish()


def frames(pieces: Iterable[bytes]) -> list[bytes]:
    """Those that are passed on before the end, or before a fault."""
    mask, passed = WebSocketMask(Mask(_SECRETS)), []
    try:
        for piece in pieces:
            for frame in mask.feed(piece):
                passed.append(frame)
    except Unreadable:
        pass
    return passed


def check(data: bytes) -> None:
    plain, unpacked, messages = body([data], b""), body([data], b"gzip"), frames([data])
    assert plain == Mask(_SECRETS).whole(data) and len(plain) == len(data)
    for pieces in splits(data):
        assert (body(pieces, b""), body(pieces, b"gzip"), frames(pieces)) == (plain, unpacked, messages)
    assert not any(
        b"Secret-0123" in passed for passed in (plain, unpacked or b"", *(m[2:] for m in messages))
    )
    assert frames(messages) == messages
