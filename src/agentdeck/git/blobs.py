"""Reads blobs a piece at a time, so that memory does not grow with their size."""

import io
from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO, Generic, Protocol, TypeVar, cast

from agentdeck.git.command import Git, lines

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_TIMEOUT = 300.0
_REMEMBERED = 20_000


class Reader(Protocol[T_co]):
    """Gets one blob's content in pieces, and makes something of it."""

    def feed(self, piece: bytes) -> None: ...

    def finish(self) -> T_co: ...


class BlobCache(Generic[T]):
    """What a kind of reader makes of blobs. A blob never changes, so a process reads each only once."""

    def __init__(self, reader: Callable[[], Reader[T]]) -> None:
        self._reader = reader
        self._known: dict[str, T] = {}

    def of(self, git: Git, blobs: Collection[str]) -> dict[str, T]:
        known = self._known | read_blobs(git, set(blobs) - self._known.keys(), self._reader)
        found = {blob: known[blob] for blob in blobs if blob in known}
        self._known = known if len(known) <= _REMEMBERED else found
        return found


def sizes_of(git: Git, blobs: Collection[str]) -> dict[str, int]:
    """Here and below, those that a partial clone lacks are left out."""
    if not blobs:
        return {}
    rows = (row.split() for row in git("cat-file", "--batch-check", input=lines(blobs)).split("\n"))
    return {row[0]: int(row[2]) for row in rows if len(row) == 3}


def read_blobs(git: Git, blobs: Iterable[str], reader: Callable[[], Reader[T]]) -> dict[str, T]:
    batch = _Batch(reader)
    if names := lines(blobs):
        git("cat-file", "--batch", input=names, output=cast(BinaryIO, batch), timeout=_TIMEOUT)
    return batch.results


class _Batch(io.RawIOBase, Generic[T]):
    """Takes the output of `cat-file --batch`: a line with a name and a size, the content, and a newline."""

    def __init__(self, reader: Callable[[], Reader[T]]) -> None:
        self.results: dict[str, T] = {}
        self._new_reader = reader
        self._reader: Reader[T] | None = None
        self._header, self._blob, self._left = b"", "", 0

    def write(self, data: bytes) -> int:  # type: ignore[override]
        rest = data
        while rest:
            reader = self._reader  # one that is still empty may count as false
            rest = self._take_header(rest) if reader is None else self._take_content(reader, rest)
        return len(data)

    def tell(self) -> int:
        return 0  # it keeps nothing, so no limit on output applies

    def _take_header(self, data: bytes) -> bytes:
        part, is_whole, rest = data.partition(b"\n")
        self._header += part
        if is_whole:
            words, self._header = self._header.decode().split(), b""
            if len(words) == 3:
                self._blob, self._left, self._reader = words[0], int(words[2]), self._new_reader()
        return rest

    def _take_content(self, reader: Reader[T], data: bytes) -> bytes:
        piece, rest = data[: self._left], data[self._left :]
        self._left -= len(piece)
        reader.feed(piece)
        if rest:  # it begins with the closing newline
            self.results[self._blob], self._reader = reader.finish(), None
        return rest[1:]
