"""Finds the lines of a file that look like secrets, however large it is."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from agentdeck.security.credentials import shapes
from agentdeck.security.credentials.recognition import Syntax, find_secrets

# The rules are slow, so they see only lines with a long word or a marker. Each of them needs one.
_WORD_AS_W = bytes(ord("w") if re.match(rb"[\w+/=-]", bytes([byte])) else ord(" ") for byte in range(256))
_LONG_WORD, _MARKERS = b"w" * 12, (b"PRIVATE KEY", b"://")
_LONGEST_LINE, _OVERLAP = 4000, 300  # a longer one is searched in overlapping parts
_MOST_FOUND = 1000


class Secret(NamedTuple):
    kind: str
    line: int
    text: str  # what matched, to know it again in another version of the file


class SecretSearch:
    """Takes a file's content in pieces of any size."""

    def __init__(self) -> None:
        self._found: dict[str, Secret] = {}
        self._pending, self._line = b"", 1

    def feed(self, piece: bytes) -> None:
        whole, newline, self._pending = (self._pending + piece).rpartition(b"\n")
        self._search(whole + newline)
        if len(self._pending) > _LONGEST_LINE:
            self._search(self._pending)
            self._pending = self._pending[-_OVERLAP:]

    def finish(self) -> tuple[Secret, ...]:
        self._search(self._pending)
        return tuple(self._found.values())

    def _search(self, data: bytes) -> None:
        parts, counted = [], 0
        for start, end in _candidate_lines(data):
            self._line, counted = self._line + data.count(b"\n", counted, start), start
            for offset in range(start, end, _LONGEST_LINE - _OVERLAP):
                parts.append((self._line, data[offset : min(offset + _LONGEST_LINE, end)].decode("latin-1")))
        self._line += data.count(b"\n", counted)
        # Most text has no secret. One search of all parts together shows that much faster than one of each.
        if parts and len(self._found) < _MOST_FOUND and any(_matches("\n".join(part for _, part in parts))):
            for line, part in parts:
                for kind, text in _matches(part):
                    self._found.setdefault(text, Secret(kind, line, text))


def secrets_in(text: str) -> tuple[Secret, ...]:
    search = SecretSearch()
    search.feed(os.fsencode(text))
    return search.finish()


def _candidate_lines(data: bytes) -> list[tuple[int, int]]:
    spans = set()
    for text, sign in ((data.translate(_WORD_AS_W), _LONG_WORD), *((data, marker) for marker in _MARKERS)):
        position = text.find(sign)
        while position >= 0:
            end = data.find(b"\n", position)
            end = len(data) if end < 0 else end
            spans.add((data.rfind(b"\n", 0, position) + 1, end))
            position = text.find(sign, end)
    return sorted(spans)


def _matches(text: str) -> Iterator[tuple[str, str]]:
    """A repository is full of examples and of variables, so all of it is read as prose is."""
    if shapes.begins_private_key(text):
        yield "private key", text.strip()
    for secret in find_secrets(text, syntax=Syntax.PROSE):
        token = next(shapes.tokens_in(secret.value), None)
        yield token[0] if token else secret.name, secret.value
