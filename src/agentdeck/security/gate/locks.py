"""Takes the agent's file locks on the host, where the user's programs and other agents see them.

All locks of one process would merge, so each owner of record locks gets a description of the file to
itself, and holds its locks on that (`F_OFD_SETLK`). They conflict with ordinary record locks.

Programs such as SQLite also share memory, by mapping a file. The agent maps the kernel's cache of the
gate, and not the host's file. So the two are brought together at every lock: what the agent has changed is
written out, and the rest is read afresh. The kernel writes whole pages, which would undo what others have
changed in the same page. `SharedPages` knows what each page was, and writes only the difference.
"""

import fcntl
import mmap
import os
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.security.gate.disk import by_descriptor
from agentdeck.security.gate.nodes import Identity
from agentdeck.security.gate.wire import LAST_OFFSET

_OFD_GETLK, _OFD_SETLK = 36, 37
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_HELD_FOR_READING = re.compile(r"^lock:.* OFDLCK .* READ .* (\d+) (\d+|EOF)$", re.MULTILINE)
_CHANGED = re.compile(rb"[^\0]+")
_MAX_SHARED_BYTES = 8 << 20  # of each file; enough for SQLite's index of a 4 GB log


class Lock(NamedTuple):
    first: int
    last: int
    kind: int  # F_RDLCK, F_WRLCK or F_UNLCK

    def packed(self) -> bytes:
        length = 0 if self.last == LAST_OFFSET else self.last - self.first + 1
        return _FLOCK.pack(self.kind, os.SEEK_SET, self.first, length, 0)


_NONE = Lock(0, LAST_OFFSET, fcntl.F_UNLCK)


class _Holder(NamedTuple):
    descriptor: int
    writable: bool
    handle: int  # through which it last took a lock


class RecordLocks:
    def __init__(self) -> None:
        self.holders: dict[tuple[Identity, int], _Holder] = {}

    def take(self, key: tuple[Identity, int], lock: Lock, handle: int, descriptor: int) -> None:
        """`key` is the file and the owner. Raises BlockingIOError if another has the lock."""
        holder = self.holders.get(key)
        if not holder and lock.kind == fcntl.F_UNLCK:
            return
        if not holder or (lock.kind == fcntl.F_WRLCK and not holder.writable):
            mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if holder and mode == os.O_WRONLY:
                mode = os.O_RDWR
            own = os.open(by_descriptor(descriptor), mode)
            for held in _read_locks_of(holder.descriptor) if holder else ():
                fcntl.fcntl(own, _OFD_SETLK, held.packed())
            self.drop(key)
            holder = _Holder(own, mode != os.O_RDONLY, handle)
        self.holders[key] = holder._replace(handle=handle)
        fcntl.fcntl(holder.descriptor, _OFD_SETLK, lock.packed())

    def in_the_way(self, key: tuple[Identity, int], lock: Lock, descriptor: int) -> Lock:
        asking = self.holders[key].descriptor if key in self.holders else descriptor
        kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(asking, _OFD_GETLK, lock.packed()))
        return Lock(start, start + length - 1 if length else LAST_OFFSET, kind)

    def drop(self, key: tuple[Identity, int]) -> None:
        if holder := self.holders.pop(key, None):
            with suppress(OSError):  # a fork of the runner may share the description for a moment
                fcntl.fcntl(holder.descriptor, _OFD_SETLK, _NONE.packed())
            os.close(holder.descriptor)

    def drop_those_of(self, handle: int) -> None:
        for key in [key for key, holder in self.holders.items() if holder.handle == handle]:
            self.drop(key)


def _read_locks_of(descriptor: int) -> list[Lock]:
    held = _HELD_FOR_READING.findall(Path(f"/proc/self/fdinfo/{descriptor}").read_text())
    return [
        Lock(int(first), LAST_OFFSET if last == "EOF" else int(last), fcntl.F_RDLCK) for first, last in held
    ]


def lock_whole_file(descriptor: int, kind: int) -> None:
    """`flock`. Raises BlockingIOError if another has the lock."""
    operations = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_UNLCK: fcntl.LOCK_UN}
    fcntl.flock(descriptor, operations[kind] | fcntl.LOCK_NB)


class SharedPages:
    """What the kernel was last given of a file that is locked, and may be mapped by others too."""

    def __init__(self) -> None:
        self._pages: dict[int, bytes] = {}

    def given(self, offset: int, data: bytes) -> None:
        """The kernel reads whole pages, and fills the last one with zeros."""
        for start in range(0, min(len(data), _MAX_SHARED_BYTES - offset), mmap.PAGESIZE):
            self._pages[offset + start] = data[start : start + mmap.PAGESIZE].ljust(mmap.PAGESIZE, b"\0")

    def written(self, offset: int, data: bytes) -> None:
        """A plain write changes the kernel's pages too."""
        for start in range(offset - offset % mmap.PAGESIZE, offset + len(data), mmap.PAGESIZE):
            if page := self._pages.get(start):
                part, at = (
                    data[max(start - offset, 0) : start + mmap.PAGESIZE - offset],
                    max(offset - start, 0),
                )
                self._pages[start] = page[:at] + part + page[at + len(part) :]

    def cut(self, size: int) -> None:
        self._pages = {start: page for start, page in self._pages.items() if start < size}
        self.written(size, bytes(-size % mmap.PAGESIZE))

    def changes(self, offset: int, data: bytes) -> list[tuple[int, bytes]]:
        """The parts of these pages that the agent has changed, each with its offset."""
        found = []
        for start in range(0, len(data), mmap.PAGESIZE):
            page, before = data[start : start + mmap.PAGESIZE], self._pages.get(offset + start)
            if before is None:
                found.append((offset + start, page))
                continue
            differing = (int.from_bytes(page) ^ int.from_bytes(before[: len(page)])).to_bytes(len(page))
            found += [
                (offset + start + run.start(), page[run.start() : run.end()])
                for run in _CHANGED.finditer(differing)
            ]
        self.written(offset, data)
        return found
