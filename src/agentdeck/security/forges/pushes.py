"""Reads the start of a `git push`: the refs that it changes, and the commits in its pack. No I/O.

All comes from the bytes that the server will get, and nothing from the agent's repository, where replaced
or forged objects could tell another story. A commit's id is computed here. So if the parents lead from a
ref's new tip to its old one, the push is not forced. Commits that cannot be read prove nothing.
"""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

LONGEST_START = 4 << 20  # git puts the commits first in a pack

_MOST_COMMITS = 5000
_LONGEST_COMMIT = 1 << 20
_COMMIT, _DELTA_BY_OFFSET, _DELTA_BY_ID = 1, 6, 7
_PACK_HEADER = 12
_UPDATE = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64}) (refs/[^\x00-\x20\x7f]+)\n?")
_SHALLOW = re.compile(rb"shallow [0-9a-f]{40,64}\n?")
_ANCESTRY = re.compile(rb"tree [0-9a-f]+\n((?:parent [0-9a-f]+\n)*)")


class Update(Struct, frozen=True):
    old: str | None  # None for a new ref
    new: str | None  # None for a deletion
    ref: str


class Commit(Struct, frozen=True):
    id: str
    parents: tuple[str, ...]
    subject: str


class Push(Struct, frozen=True):
    updates: list[Update]
    options: list[str]
    commits: dict[str, Commit]

    def history(self, update: Update) -> list[Commit]:
        """Those of the pack that the new tip contains, from the tip on."""
        found: dict[str, Commit] = {}
        waiting = [update.new or ""]
        while waiting:
            if (commit := self.commits.get(waiting.pop())) and commit.id not in found:
                found[commit.id] = commit
                waiting += reversed(commit.parents)
        return list(found.values())

    def may_be_forced(self, update: Update) -> bool:
        if not update.old or not update.new:
            return False
        return not any(update.old in commit.parents for commit in self.history(update))


def read_push(data: bytes) -> Push:
    """`data` may end anywhere in the pack. Raises ValueError unless all the commands before it are clear."""
    lines, at = _section(data, 0)
    updates, capabilities = [], set()
    for line in lines:
        command, _, listed = line.partition(b"\0")
        capabilities.update(listed.split())
        if match := _UPDATE.fullmatch(command):
            old, new = (each.decode() if each.strip(b"0") else None for each in match.group(1, 2))
            updates.append(Update(old, new, match[3].decode(errors="replace")))
        elif not _SHALLOW.fullmatch(line):
            raise ValueError("a line is no update of a ref")
    if not updates:
        raise ValueError("it names no ref")
    options: list[bytes] = []
    if b"push-options" in capabilities:
        options, at = _section(data, at)
    if data[at : at + 4] not in (b"PACK", b""):
        raise ValueError("no pack follows the commands")
    algorithm = "sha256" if len(updates[0].new or "") == 64 else "sha1"
    commits = {}
    with suppress(ValueError, IndexError, KeyError, zlib.error):  # the end of what can be read
        for name, content in _commits(memoryview(data)[at:], algorithm):
            commits[name] = _commit(name, content)
    return Push(updates, [each.decode(errors="replace").strip() for each in options], commits)


def _section(data: bytes, at: int) -> tuple[list[bytes], int]:
    """The lines up to a flush, and where the rest begins."""
    lines: list[bytes] = []
    while (prefix := data[at : at + 4]) != b"0000":
        length = int(prefix, 16) if re.fullmatch(rb"[0-9a-f]{4}", prefix) else 0
        if length <= 4 or at + length > len(data):
            raise ValueError("a line has a wrong length")
        lines.append(data[at + 4 : at + length])
        at += length
    return lines, at + 4


def _commit(name: str, content: bytes) -> Commit:
    ancestry = _ANCESTRY.match(content)
    parents = ancestry[1].decode().split()[1::2] if ancestry else []
    subject = content.partition(b"\n\n")[2].partition(b"\n")[0]
    return Commit(name, tuple(parents), subject[:200].decode(errors="replace"))


def _commits(pack: memoryview, algorithm: str) -> Iterator[tuple[str, bytes]]:
    """Ends at the first object of another kind."""
    by_offset: dict[int, bytes] = {}
    by_id: dict[str, bytes] = {}
    at, room = _PACK_HEADER, LONGEST_START * 4
    while len(by_offset) < _MOST_COMMITS and room > 0:
        start, kind, base = at, pack[at] >> 4 & 7, None
        _, at = _number(pack, at)
        if kind == _DELTA_BY_OFFSET:
            distance, at = _distance(pack, at)
            base = by_offset[start - distance]
        elif kind == _DELTA_BY_ID:
            end = at + hashlib.new(algorithm).digest_size
            base, at = by_id[pack[at:end].hex()], end
        elif kind != _COMMIT:
            return
        content, at = _inflated(pack, at)
        content = content if base is None else _patched(base, memoryview(content))
        name = hashlib.new(algorithm, b"commit %d\0%s" % (len(content), content)).hexdigest()
        by_offset[start] = by_id[name] = content
        room -= len(content)
        yield name, content


def _number(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return number, at + count + 1
    raise ValueError("a number is too long")


def _distance(data: memoryview, at: int) -> tuple[int, int]:
    distance, end = -1, _number(data, at)[1]
    for byte in data[at:end]:
        distance = (distance + 1) << 7 | byte & 0x7F
    return distance, end


def _inflated(pack: memoryview, at: int) -> tuple[bytes, int]:
    stream, content = zlib.decompressobj(), b""
    while not stream.eof:
        piece = pack[at : at + 4096]
        content += stream.decompress(piece, _LONGEST_COMMIT)
        if not piece or len(content) >= _LONGEST_COMMIT:
            raise ValueError("an object is cut off, or too long")
        at += len(piece) - len(stream.unused_data)
    return content, at


def _patched(base: bytes, delta: memoryview) -> bytes:
    size, at = _number(delta, _number(delta, 0)[1])
    result = bytearray()
    while at < len(delta) and len(result) < _LONGEST_COMMIT:
        order, at = delta[at], at + 1
        if order < 0x80:  # so many new bytes
            result += delta[at : at + order]
            at += order
            continue
        fields = bytearray(7)  # an offset and a length in the base; each bit says that one byte is given
        for bit in range(7):
            if order >> bit & 1:
                fields[bit], at = delta[at], at + 1
        offset, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
        result += base[offset : offset + (length or 0x10000)]
    if len(result) != size:
        raise ValueError("a delta has a wrong size")
    return bytes(result)
