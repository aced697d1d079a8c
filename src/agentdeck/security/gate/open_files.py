"""The files that the agent has open through the gate: their data and their locks.

Each is a descriptor of the runner's, so it stays the same file whatever becomes of its name.
"""

import errno
import fcntl
import itertools
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from agentdeck.api.requests import AccessKind
from agentdeck.security.gate import disk, wire
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.gate.locks import Lock, RecordLocks, SharedPages, lock_whole_file
from agentdeck.security.gate.nodes import Identity, Node, identity_of
from agentdeck.security.policy.boundaries import within
from agentdeck.security.policy.rules import Policy
from agentdeck.system.linux.libc import syscall
from agentdeck.system.nofollow import open_nofollow

MAX_OPEN_FILES = 4096  # they are the runner's descriptors


class Later(Exception):
    """The operation goes on with `step`, once the kernel has written and dropped the pages of `stale`.

    If there are none, it is waiting for a lock, and `step` tries again.
    """

    def __init__(self, step: Callable[[], bytes], stale: list[Node] | None = None) -> None:
        self.step = step
        self.stale = stale


class OpenFile(Struct, gc=False):
    descriptor: int
    node: Node
    kind: AccessKind
    path: str | None  # the user's file; None for a private one
    checked_under: Policy
    cut_off: bool = False
    appending: bool = False
    has_locked: bool = False


class OpenFiles:
    def __init__(self, gate_policy: GatePolicy) -> None:
        self._gate_policy = gate_policy
        self._locks = RecordLocks()
        self._shared: dict[Node, SharedPages] = {}
        self._unwritten: dict[Node, list[tuple[int, int, bytes]]] = {}  # while pages are being written out
        self.handles = itertools.count(1)
        self.by_handle: dict[int, OpenFile] = {}

    def open_regular(self, path: str, flags: int, mode: int = 0) -> int:
        self._need_room()
        descriptor = open_nofollow(path, flags | disk.CAUTIOUS, mode & disk.PERMISSION_BITS)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise disk.error(errno.ESTALE)
        return descriptor

    def open_again(self, file: OpenFile, flags: int) -> int:
        self._need_room()
        return os.open(disk.by_descriptor(file.descriptor), flags)

    def _need_room(self) -> None:
        if len(self.by_handle) >= MAX_OPEN_FILES:
            raise disk.error(errno.ENFILE)

    def add(self, descriptor: int, node: Node, kind: AccessKind, path: str | None, policy: Policy) -> int:
        handle = next(self.handles)
        self.by_handle[handle] = OpenFile(descriptor, node, kind, path, policy)
        node.handles.append(handle)
        return handle

    def any_of(self, node: Node) -> OpenFile:
        return self.by_handle[node.handles[0]]

    def has_another_open(self, node: Node) -> bool:
        descriptors = (self.by_handle[handle].descriptor for handle in node.handles)
        return any(identity_of(os.fstat(descriptor)) != node.identity for descriptor in descriptors)

    def has_locks(self, node: Node) -> bool:
        return node in self._shared

    def descriptor(self, handle: int) -> int:
        if self._is_cut_off(handle):
            raise disk.error(errno.EACCES)
        return self.by_handle[handle].descriptor

    def take_back(self) -> list[Node]:
        """After a change of policy. Returns the files that have been cut off."""
        return [file.node for handle, file in self.by_handle.items() if self._is_cut_off(handle)]

    def moved(self, old: str, new: str) -> None:
        for file in self.by_handle.values():
            if file.path and within(file.path, old):
                file.path = new + file.path[len(old) :]

    def became_real(self, node: Node, descriptor: int, path: str) -> None:
        """A private file has been copied to the host. Whoever has it open goes on with the copy."""
        for file in map(self.by_handle.__getitem__, node.handles):
            os.dup2(descriptor, file.descriptor, inheritable=False)
            file.path, file.checked_under = path, self._gate_policy.current

    def resized(self, node: Node, size: int) -> None:
        if node in self._shared:
            self._shared[node].cut(size)

    def close(self) -> None:
        for handle in list(self.by_handle):
            self.release(handle)

    def _is_cut_off(self, handle: int) -> bool:
        file, policy = self.by_handle[handle], self._gate_policy.current
        if file.checked_under is not policy and file.path and not file.cut_off:
            file.cut_off = policy.takes_back(file.checked_under, file.kind, file.path)
            file.checked_under = policy
            if file.cut_off:
                self._unlock(handle, file)
        return file.cut_off

    # Data

    def read(self, handle: int, offset: int, size: int) -> bytes:
        node = self.by_handle[handle].node
        data = os.pread(self.descriptor(handle), size, offset)
        for start, _, part in self._unwritten.get(node, ()):
            if offset <= start and start + len(part) <= offset + len(data):
                data = data[: start - offset] + part + data[start - offset + len(part) :]
        if shared := self._shared.get(node):
            shared.given(offset, data)
        return data

    def write(self, handle: int, offset: int, data: bytes, *, appending: bool, from_mapping: bool) -> None:
        descriptor, file = self.descriptor(handle), self.by_handle[handle]
        shared = self._shared.get(file.node)
        parts = shared.changes(offset, data) if shared and from_mapping else [(offset, data)]
        if shared and not from_mapping:
            self._write_out(file.node)
            shared.written(offset, data)
        if from_mapping and (waiting := self._unwritten.get(file.node)) is not None:
            if not waiting or waiting[-1][0] < offset:
                waiting += [(start, handle, part) for start, part in parts]
                return
            self._write_out(file.node)  # a page has been changed again
        self._set_appending(file, appending and not from_mapping)
        for start, part in reversed(parts):
            _write_all(descriptor, part, start)

    def fallocate(self, handle: int, offset: int, length: int, mode: int) -> bytes:
        syscall("fallocate", self.descriptor(handle), mode, offset, length)
        return b""

    def fsync(self, handle: int) -> bytes:
        self._write_out(self.by_handle[handle].node)
        os.fsync(self.by_handle[handle].descriptor)
        return b""

    def flush(self, handle: int, owner: int) -> bytes:
        """Closing any descriptor of a file ends the process's record locks on it."""
        self._write_out(self.by_handle[handle].node)
        if self._locks.holders:
            self._locks.drop(self._key(handle, owner))
        return b""

    def release(self, handle: int) -> None:
        if self._unwritten:
            with suppress(OSError):
                self._write_out(self.by_handle[handle].node)
        file = self.by_handle.pop(handle)
        file.node.handles.remove(handle)
        if file.has_locked:
            self._unlock(handle, file)
        if self._shared and not file.node.handles:
            self._shared.pop(file.node, None)
        with suppress(OSError):  # a network file system reports a failed write here, which nobody waits for
            os.close(file.descriptor)

    def _set_appending(self, file: OpenFile, appending: bool) -> None:
        """The host's kernel has to find the end, since others may be appending too."""
        if appending != file.appending:
            fcntl.fcntl(file.descriptor, fcntl.F_SETFL, os.O_APPEND if appending else 0)
            file.appending = appending

    # Locks

    def getlk(self, handle: int, owner: int, first: int, last: int, kind: int, _flags: int) -> bytes:
        wanted = Lock(first, last, kind)
        return wire.lock_reply(
            *self._locks.in_the_way(self._key(handle, owner), wanted, self.descriptor(handle))
        )

    def setlk(
        self, handle: int, owner: int, first: int, last: int, kind: int, flags: int, *, wait: bool
    ) -> bytes:
        """The agent's changes go out before the lock changes, and those of others come in after."""
        file = self.by_handle[handle]
        file.has_locked = True
        self._shared.setdefault(file.node, SharedPages())

        def attempt() -> bytes:
            descriptor = self.descriptor(handle)
            try:
                if flags & wire.LOCK_IS_FLOCK:
                    lock_whole_file(descriptor, kind)
                else:
                    self._locks.take(self._key(handle, owner), Lock(first, last, kind), handle, descriptor)
            except BlockingIOError:
                if wait:
                    raise Later(attempt) from None
                raise
            return b"" if kind == fcntl.F_UNLCK else self._after_meeting_the_host(file, bytes)

        return self._after_meeting_the_host(file, attempt)

    def _after_meeting_the_host(self, file: OpenFile, step: Callable[[], bytes]) -> bytes:
        """One lock often guards the files beside it too, such as a database's log."""
        if not file.path:
            return step()
        folder = file.node.parent
        stale = list({each.node for each in self.by_handle.values() if each.node.parent is folder})
        for node in stale:
            if node in self._shared:
                self._unwritten.setdefault(node, [])

        def go_on() -> bytes:
            for node in stale:
                self._write_out(node)
            return step()

        raise Later(go_on, stale)

    def _write_out(self, node: Node) -> None:
        """From the end backwards: a header comes first in a file, and must not announce what is missing."""
        for start, handle, part in reversed(self._unwritten.pop(node, ())):
            file = self.by_handle[handle]
            self._set_appending(file, False)
            _write_all(file.descriptor, part, start)

    def _key(self, handle: int, owner: int) -> tuple[Identity, int]:
        identity = self.by_handle[handle].node.identity
        assert identity
        return identity, owner

    def _unlock(self, handle: int, file: OpenFile) -> None:
        self._locks.drop_those_of(handle)
        with suppress(OSError):
            lock_whole_file(file.descriptor, fcntl.F_UNLCK)


def _write_all(descriptor: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written
