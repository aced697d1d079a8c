"""Takes tokens out of what a server sends back. No I/O.

A token is overwritten with as many asterisks, so every length that a message states stays right. It is
found as it is, escaped for a URL or for JSON, and in base64. It is found however the stream is cut:
into packets, chunks, compressed blocks or the frames of a websocket.
"""

import json
import re
import string
import zlib
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from urllib.parse import quote

LONGEST_MESSAGE = 64 << 20  # of a websocket
_PIECE = 256 << 10  # unpacked at a time
_TOKEN_CHARACTERS = (string.ascii_letters + string.digits + "-_.~+/=%\\").encode()
# Local model servers take any key, such as "lm-studio". Overwriting that would garble their answers.
_MERE_WORD = re.compile(r".{0,7}|[a-z-]{0,12}|sk-no-key-required")

_FINAL, _RESERVED, _CONTROL, _MASKED = 0x80, 0x70, 0x08, 0x80  # bits of a frame's first two bytes
_LONGER_LENGTHS = {126: 2, 127: 8}  # and how many bytes each takes


class Unreadable(Exception):
    """The reply cannot be searched, so it must not be passed on."""


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form for each in secrets if not _MERE_WORD.fullmatch(each) for form in _forms_of(each)}
        self._longest = max(map(len, self._forms), default=1)
        self._characters = bytes(set(_TOKEN_CHARACTERS).union(*self._forms))
        self._held = self._held_masked = b""

    def whole(self, data: bytes) -> bytes:
        return self._overwritten(data, data)

    def feed(self, data: bytes) -> bytes:
        """What can be passed on of a stream so far.

        The last word waits for what follows, whether or not it begins like a token. Otherwise the wait
        would tell the sandbox that it had guessed a beginning.
        """
        seen = self._held + data
        masked = self._overwritten(seen, self._held_masked + data)
        start = max(0, len(seen) - self._longest + 1)
        cut = start + len(seen[start:].rstrip(self._characters))
        self._held, self._held_masked = seen[cut:], masked[cut:]
        return masked[:cut]

    def finish(self) -> bytes:
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return rest

    def _overwritten(self, seen: bytes, shown: bytes) -> bytes:
        """Searches the untouched bytes, since one token may overlap another."""
        present = [form for form in self._forms if form in seen]
        if not present:
            return shown
        result = bytearray(shown)
        for form in present:
            at = -1
            while (at := seen.find(form, at + 1)) >= 0:
                result[at : at + len(form)] = b"*" * len(form)
        return bytes(result)


def _forms_of(secret: str) -> Iterator[bytes]:
    raw = secret.encode(errors="surrogateescape")
    escaped = json.dumps(secret)[1:-1]
    texts = (quote(raw), quote(raw, safe=""), escaped, escaped.replace("/", "\\/"))
    yield from (raw, *(text.encode() for text in texts))
    for before in range(3):  # only the characters that depend on the secret alone
        first, end = -(-before * 4 // 3), (before + len(raw)) * 4 // 3
        yield from (encode(bytes(before) + raw)[first:end] for encode in (b64encode, urlsafe_b64encode))


class Unpacker:
    """Undoes a `Content-Encoding`, in pieces of a bounded size."""

    def __init__(self, encoding: bytes) -> None:
        encoding = encoding.strip().lower()
        if encoding not in (b"", b"identity", b"gzip", b"x-gzip", b"deflate"):
            raise Unreadable("it is compressed in a way that was not asked for")
        self.is_needed = encoding not in (b"", b"identity")
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if not self.is_needed:
            yield data
            return
        more = bool(data)
        while more:
            stream = self._stream = self._stream or zlib.decompressobj(32 + zlib.MAX_WBITS)  # either header
            try:
                piece = stream.decompress(data, _PIECE)
            except zlib.error:
                raise Unreadable("its compressed data is damaged") from None
            yield piece
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
            more = bool(data) or (len(piece) == _PIECE and not stream.eof)
            if stream.eof:  # another may follow
                self._stream = None

    def finish(self) -> None:
        if self._stream:
            raise Unreadable("its compressed data ends early")


class WebSocketMask:
    """For what a server sends (RFC 6455). Each message is passed on once it is whole, as one frame."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._unread = bytearray()
        self._kind = 0  # of the message that has begun
        self._message = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._unread += data
        while frame := self._next_frame():
            first, payload = frame
            kind = first & 0x0F
            if kind & _CONTROL:
                yield _frame(first, self._mask.whole(payload))
                continue
            if bool(kind) == bool(self._kind):
                raise Unreadable("the parts of its message are out of order")
            self._kind = self._kind or kind
            self._message += payload
            if first & _FINAL:
                whole = _frame(_FINAL | self._kind, self._mask.whole(bytes(self._message)))
                self._kind, self._message = 0, bytearray()
                yield whole

    def _next_frame(self) -> tuple[int, bytes] | None:
        unread = self._unread
        if len(unread) < 2:
            return None
        first, length = unread[:2]
        if first & _RESERVED or length & _MASKED:
            raise Unreadable("its frames are compressed or masked")
        start = 2 + _LONGER_LENGTHS.get(length, 0)
        if len(unread) < start:
            return None
        if start > 2:
            length = int.from_bytes(unread[2:start])
        if len(self._message) + length > LONGEST_MESSAGE:
            raise Unreadable("its message is too long")
        if len(unread) < start + length:
            return None
        payload = bytes(unread[start : start + length])
        del unread[: start + length]
        return first, payload


def _frame(first: int, payload: bytes) -> bytes:
    if len(payload) < 126:
        return bytes([first, len(payload)]) + payload
    mark = 126 if len(payload) < 1 << 16 else 127
    return bytes([first, mark]) + len(payload).to_bytes(_LONGER_LENGTHS[mark]) + payload
