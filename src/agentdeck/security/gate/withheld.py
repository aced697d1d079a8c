"""Keeps the lines that a copy withheld from being lost, once the user's own file may be written.

The agent has had a copy of `~/.bashrc` without its secrets. After a grant it has the real file, but it may
still write back what it made of the copy. The lines that it never saw are then put back.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from io import BytesIO

from agentdeck.security.gate.disk import by_descriptor
from agentdeck.system.linux import procfs
from agentdeck.system.nofollow import read_regular

_MAX_BYTES = 1 << 20  # larger files are not copied

Lines = list[bytes]


def _lines(path: str) -> Lines | None:
    with suppress(OSError):
        if len(data := read_regular(path, _MAX_BYTES + 1)) <= _MAX_BYTES:
            return split_lines(data)
    return None


def split_lines(data: bytes) -> Lines:
    return [line if line.endswith(b"\n") else line + b"\n" for line in BytesIO(data)]


def restored(before: Lines, new: Lines, withheld: set[bytes], stand_ins: set[bytes]) -> Lines:
    """`new`, with the withheld lines of `before` in the place of their stand-ins, or else where they were."""
    from difflib import SequenceMatcher  # seldom needed

    result: Lines = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, new, False).get_opcodes():
        lost = [] if tag == "equal" else [line for line in before[start:end] if line in withheld]
        part = new[new_start:new_end]
        at = next((number for number, line in enumerate(part) if line in stand_ins), 0)
        result += [*part[:at], *lost, *(line for line in part[at:] if not (lost and line in stand_ins))]
    return result


class WithheldLines:
    """Each `path` is a file of the user's."""

    def __init__(self, copies: Mapping[str, str]) -> None:
        """`copies` has the place on disk of each copy, by where the agent sees it."""
        self._shown = copies
        self._differences: dict[str, tuple[set[bytes], set[bytes]]] = {}  # withheld lines, and stand-ins
        self._before: dict[str, Lines] = {}
        self._readers: defaultdict[str, set[object]] = defaultdict(set)

    @cached_property
    def _copies(self) -> dict[str, str]:
        return {os.path.realpath(path): copy for path, copy in self._shown.items()}

    def originals(self) -> Iterator[str]:
        """They are looked up at the first use."""
        yield from self._copies

    def note(self, path: str) -> bool:
        """Before the first change. Returns whether anything of it was withheld."""
        copy = self._copies.get(path)
        if copy and path not in self._differences and (shown := _lines(copy)) is not None:
            real = set(_lines(path) or ())
            self._differences[path] = (real - set(shown), set(shown) - real)
        return path in self._differences and bool(self._differences[path][0])

    def read_by(self, path: str, thread: int) -> None:
        if reader := _process_of(thread):
            self._readers[path].add(reader)

    def replacing(self, path: str, original: str) -> None:
        """It is about to be emptied, deleted or replaced. If it is a symlink, it leads to `original`."""
        if self.note(original) and (lines := _lines(original)):
            self._before[path] = lines
            self._differences[path], self._readers[path] = (
                self._differences[original],
                self._readers[original],
            )

    def is_at_risk(self, path: str, thread: int) -> bool:
        """A program that has read the real file means what it writes."""
        if path in self._before and _process_of(thread) in self._readers[path]:
            del self._before[path]
        return path in self._before

    def mend(self, path: str, descriptor: int) -> None:
        """`descriptor` is the file that is, or is about to be, at `path`."""
        before = self._before.pop(path, None)
        if not before:
            return
        withheld, stand_ins = self._differences[path]
        with open(by_descriptor(descriptor), "r+b") as file:
            new = split_lines(file.read())
            if withheld.isdisjoint(new) or not stand_ins.isdisjoint(new):
                file.seek(0)
                file.writelines(restored(before, new, withheld - set(new), stand_ins))
                file.truncate()


def _process_of(thread: int) -> tuple[int, int | None] | None:
    with suppress(OSError):
        process = procfs.identity(thread).pid
        return process, procfs.start_time(process)
    return None
