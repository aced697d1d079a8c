"""One file's patch, as rows to show.

A patch may have millions of lines, so it stays in its file. One pass notes where each block of lines
begins, and a block is parsed when one of its rows is asked for.
"""

import io
import re
import weakref
from array import array
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

HUNK, NOTE = "@", "\\"
_LONGEST_LINE = 2000
_BLOCK_BYTES = 1 << 15
_KEPT_BLOCKS = 3
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_NOT_OF_THE_FILE = re.compile(rb"\n[^-+ ]")
_NOTED = ("old mode", "new mode", "similarity index", "Binary files")


class DiffRow(NamedTuple):
    sign: str  # "+", "-", " ", HUNK or NOTE
    number: int  # in the old version for a removed line, else in the new; 0 if it is no line of the file
    text: str


@dataclass
class _Parser:
    old: int = 0
    new: int = 0
    in_hunk: bool = False

    def parse(self, block: bytes) -> list[DiffRow]:
        lines = block.decode(errors="surrogateescape").split("\n")[:-1]
        return list(filter(None, map(self._row, lines)))

    def skip(self, block: bytes) -> int:
        """The quick way past a block that lies within one hunk. Returns its rows, or 0 if it does not."""
        text = b"\n" + block
        if not self.in_hunk or _NOT_OF_THE_FILE.search(text):
            return 0
        count = block.count(b"\n")
        self.old += count - text.count(b"\n+")
        self.new += count - text.count(b"\n-")
        return count

    def _row(self, line: str) -> DiffRow | None:
        sign = line[:1]
        if self.in_hunk and sign in ("+", "-", " "):
            number = self.old if sign == "-" else self.new
            self.old, self.new = self.old + (sign != "+"), self.new + (sign != "-")
            text = line[1:_LONGEST_LINE].removesuffix("\r").expandtabs(4)
            return DiffRow(sign, number, f"{text}…" if len(line) > _LONGEST_LINE else text)
        if match := _HUNK.match(line):
            self.old, self.new, self.in_hunk = int(match[1]), int(match[2]), True
            return DiffRow(HUNK, 0, line[:_LONGEST_LINE])
        if sign == NOTE:
            return DiffRow(NOTE, 0, line[2:])
        self.in_hunk = False
        if line.startswith(_NOTED):
            return DiffRow(NOTE, 0, "A binary file." if line.startswith("Binary") else line)
        return None


class DiffRows:
    """Make it off the event loop. It takes over the file."""

    def __init__(self, patch: IO[bytes]) -> None:
        self.hunks = array("Q")  # the rows that head one
        self.highest_number = 0
        self._patch, self._length = patch, 0
        self._first_rows: list[int] = []
        self._starts: list[tuple[int, _Parser]] = []
        self._parsed: dict[int, list[DiffRow]] = {}
        weakref.finalize(self, patch.close)
        self._index()

    @classmethod
    def note(cls, text: str) -> "DiffRows":
        return cls(io.BytesIO(f"{NOTE} {' '.join(text.split())}\n".encode(errors="surrogateescape")))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> DiffRow:
        block = bisect_right(self._first_rows, index) - 1
        if block not in self._parsed:
            offset, parser = self._starts[block]
            self._patch.seek(offset)
            self._parsed[block] = replace(parser).parse(self._read_block())
            if len(self._parsed) > _KEPT_BLOCKS:
                del self._parsed[next(iter(self._parsed))]
        return self._parsed[block][index - self._first_rows[block]]

    def _index(self) -> None:
        parser = _Parser()
        while True:
            start = self._patch.tell(), replace(parser)
            block = self._read_block()
            if not block:
                return
            self._starts.append(start)
            self._first_rows.append(self._length)
            count = parser.skip(block)
            if not count:
                rows = parser.parse(block)
                self.hunks.extend(self._length + index for index, row in enumerate(rows) if row.sign == HUNK)
                count = len(rows)
            self._length += count
            self.highest_number = max(self.highest_number, parser.old - 1, parser.new - 1)

    def _read_block(self) -> bytes:
        """Whole lines, but without the part of the last that is too long to show."""
        block = self._patch.read(_BLOCK_BYTES)
        if block and not block.endswith(b"\n"):
            rest = self._patch.readline(_BLOCK_BYTES)
            block += rest.removesuffix(b"\n") + b"\n"
            while rest and not rest.endswith(b"\n"):
                rest = self._patch.readline(_BLOCK_BYTES)
        return block
