"""Compares two large texts in little memory. Git needs about fifty times their size if lines are short.

Both are cut into chunks after each line whose checksum is a multiple of 256. An edit therefore moves no
cut but its own, and the rest of the two texts falls into equal chunks. Only what lies between equal
chunks is compared line by line. If that is large too, all of it shows as removed and added: a longer
patch than git's, but a true one.
"""

import difflib
import hashlib
import io
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

_LINES_IN_A_CHUNK = 256
_PIECE = 1 << 16
_COMPARED_BYTES = 1 << 17
_CONTEXT = 3


class _Place(NamedTuple):
    offset: int
    line: int  # how many lie before it


def write_hunks(old: IO[bytes], new: IO[bytes], patch: IO[bytes]) -> None:
    before, after = _Text(old), _Text(new)
    for removed, added in _unequal_chunks(before.digests, after.digests):
        (old_start, old_end), (new_start, new_end) = before.span(removed), after.span(added)
        if max(old_end.offset - old_start.offset, new_end.offset - new_start.offset) <= _COMPARED_BYTES:
            _compare_lines(before.lines(removed), after.lines(added), old_start.line, new_start.line, patch)
        else:
            patch.write(_header(range(old_start.line, old_end.line), range(new_start.line, new_end.line)))
            _write(patch, b"-", before.pieces(removed))
            _write(patch, b"+", after.pieces(added))


def _header(old: range, new: range) -> bytes:
    """The lines count from 0. A side with none names the line before it."""
    return b"@@ -%d,%d +%d,%d @@\n" % (old.start + bool(old), len(old), new.start + bool(new), len(new))


class _Text:
    def __init__(self, file: IO[bytes]) -> None:
        self.digests: list[bytes] = []
        self._file, self._cuts = file, [_Place(0, 0)]
        file.seek(0)
        digest, last = hashlib.sha256(), b"\n"
        offset = count = 0  # of the bytes and the lines so far
        while piece := file.read(_PIECE) + file.readline(_PIECE):
            start = end = 0
            for line in io.BytesIO(piece):
                end += len(line)
                if not zlib.crc32(line) % _LINES_IN_A_CHUNK and line.endswith(b"\n"):
                    digest.update(piece[start:end])
                    count += piece.count(b"\n", start, end)
                    self._cut(digest.digest(), offset + end, count)
                    digest, start = hashlib.sha256(), end
            digest.update(piece[start:])
            offset += len(piece)
            count += piece.count(b"\n", start)
            last = piece[-1:]
        self._cut(digest.digest(), offset, count + (last != b"\n"))

    def span(self, chunks: range) -> tuple[_Place, _Place]:
        return self._cuts[chunks.start], self._cuts[chunks.stop]

    def pieces(self, chunks: range) -> Iterator[bytes]:
        start, end = self.span(chunks)
        self._file.seek(start.offset)
        for offset in range(start.offset, end.offset, _PIECE):
            yield self._file.read(min(_PIECE, end.offset - offset))

    def lines(self, chunks: range) -> list[bytes]:
        return io.BytesIO(b"".join(self.pieces(chunks))).readlines()

    def _cut(self, digest: bytes, offset: int, count: int) -> None:
        self.digests.append(digest)
        self._cuts.append(_Place(offset, count))


def _unequal_chunks(old: list[bytes], new: list[bytes]) -> Iterator[tuple[range, range]]:
    places: dict[bytes, list[int]] = {}
    for index, digest in enumerate(old):
        places.setdefault(digest, []).append(index)
    old_start = new_start = 0
    for index, digest in enumerate(new):
        equal = places.get(digest, [])
        if (first := bisect_left(equal, old_start)) < len(equal):
            if equal[first] > old_start or index > new_start:
                yield range(old_start, equal[first]), range(new_start, index)
            old_start, new_start = equal[first] + 1, index + 1
    if old_start < len(old) or new_start < len(new):
        yield range(old_start, len(old)), range(new_start, len(new))


def _compare_lines(
    old: list[bytes], new: list[bytes], old_line: int, new_line: int, patch: IO[bytes]
) -> None:
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        removed = range(old_line + old_start, old_line + old_end)
        patch.write(_header(removed, range(new_line + new_start, new_line + new_end)))
        for kind, old_start, old_end, new_start, new_end in hunk:
            _write(patch, b" " if kind == "equal" else b"-", old[old_start:old_end])
            if kind != "equal":
                _write(patch, b"+", new[new_start:new_end])


def _write(patch: IO[bytes], sign: bytes, pieces: Iterable[bytes]) -> None:
    at_line_start = True
    for piece in pieces:
        start = sign if at_line_start else b""
        patch.write(start + piece[:-1].replace(b"\n", b"\n" + sign) + piece[-1:])
        at_line_start = piece.endswith(b"\n")
    if not at_line_start:
        patch.write(b"\n\\ No newline at end of file\n")
