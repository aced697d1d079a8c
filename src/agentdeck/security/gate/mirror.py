"""The gate's file operations. Each one checks a path, then opens that very path without following links.

The kernel resolves symlinks by itself, inside the sandbox, and sends one name at a time. So every path
here is absolute and has no symlink in it. If one has appeared since, opening it fails.

An operation that needs the user's answer raises `Held`. Once the user allows it, the server runs it again
from the start, with that access marked as approved. So every check has to come before the first change.

What it must keep true:

- Reading a file, listing a directory and every change need a ruling. Names and attributes need none.
- A hidden path does not exist: it cannot be looked up, and no listing has it.
- A parent of a protected path cannot be moved, replaced or deleted.
- A revocation reaches the files that are open already.
- No device, setuid or setgid file can be made, and only regular files are opened.
"""

import errno
import itertools
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from agentdeck.api.requests import AccessKind
from agentdeck.security.gate import wire
from agentdeck.security.gate.access import Access, GatePolicy
from agentdeck.security.gate.nodes import Nodes
from agentdeck.security.gate.wire import Op, Request
from agentdeck.security.policy.rules import Policy
from agentdeck.system.linux import procfs
from agentdeck.system.linux.libc import syscall
from agentdeck.system.linux.nofollow import closing_fd, open_nofollow

MAX_OPEN_FILES = 4096  # they are the runner's descriptors
_MAX_LISTED_BYTES = 32 << 20  # an open directory's listing is in the runner's memory
_NOBODY = 65534
_PERMISSION_BITS = 0o1777  # never setuid or setgid
_PASSED_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_TRUNC | os.O_SYNC
_RENAME_NOREPLACE = 1


class Held(Exception):
    """The operation needs the user's answer, and is to be run again afterwards."""

    def __init__(self, access: Access) -> None:
        self.access = access


class _OpenFile(Struct):
    descriptor: int
    node: int
    kind: AccessKind
    path: str
    checked_under: Policy


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def _parent_of(path: str) -> Iterator[tuple[int, str]]:
    directory, name = os.path.split(path)
    with closing_fd(open_nofollow(directory, os.O_PATH | os.O_DIRECTORY)) as parent:
        yield parent, name


@contextmanager
def _itself(path: str) -> Iterator[int]:
    """If it is a symlink, then the link."""
    with closing_fd(open_nofollow(path, os.O_PATH | os.O_NOFOLLOW)) as descriptor:
        yield descriptor


def _lstat(path: str) -> os.stat_result:
    with _itself(path) as descriptor:
        return os.fstat(descriptor)


class Mirror:
    def __init__(self, gate_policy: GatePolicy, owner: tuple[int, int]) -> None:
        self._gate_policy = gate_policy
        self._owner = owner
        self._nodes = Nodes()
        self._files: dict[int, _OpenFile] = {}
        self._listings: dict[int, bytes] = {}
        self._handles = itertools.count(1)
        self._operations: dict[int, Callable[..., bytes | None]] = {
            op: getattr(self, f"_{op.name.lower()}") for op in Op if op is not Op.INTERRUPT
        }

    def run(self, request: Request, approved: frozenset[Access]) -> bytes | None:
        """The reply, or None for a request that takes none. Raises OSError or Held."""
        if request.op not in self._operations:
            raise _error(errno.ENOSYS)
        self._request, self._approved = request, approved
        return self._operations[request.op](*request.arguments)

    def close(self) -> None:
        for file in self._files.values():
            os.close(file.descriptor)

    # Checks

    def _need(self, kind: AccessKind, path: str, verb: str) -> None:
        access = Access(kind, path, verb, self._request.thread)
        if access in self._approved:
            return
        ruling = self._gate_policy.check(access)
        if ruling is None:
            raise Held(access)
        if not ruling.allowed:
            raise _error(errno.EACCES)

    def _need_to_replace(self, path: str, verb: str) -> None:
        if self._gate_policy.current.is_pinned(path):
            raise _error(errno.EACCES)
        self._need(AccessKind.WRITE, path, verb)

    def _file(self, handle: int) -> int:
        """Checks again after every change of policy, so that a revocation reaches open files."""
        file, policy = self._files[handle], self._gate_policy.current
        if file.checked_under is not policy:
            before, now = (each.ruling(file.kind, file.path) for each in (file.checked_under, policy))
            if before and before.allowed and not (now and now.allowed):
                raise _error(errno.EACCES)
            file.checked_under = policy
        return file.descriptor

    # Names and attributes. These are never held, so a probe for a missing file raises no prompt.

    @property
    def _path(self) -> str:
        return self._nodes.path(self._request.node)

    def _child(self, name: str) -> str:
        return os.path.join(self._path, name)

    def _described(self, status: os.stat_result) -> tuple[os.stat_result, tuple[int, int], int]:
        owner = self._owner if status.st_uid == os.getuid() else (_NOBODY, _NOBODY)
        # Files are never cached: the user may be editing them.
        return status, owner, int(stat.S_ISDIR(status.st_mode))

    def _entry(self, path: str) -> bytes:
        status = _lstat(path)
        return wire.entry_reply(self._nodes.look_up(path, status.st_mode), *self._described(status))

    def _init(self, _major: int, _minor: int, read_ahead: int, flags: int) -> bytes:
        return wire.init_reply(read_ahead, flags)

    def _lookup(self, name: str) -> bytes:
        path = self._child(name)
        if self._gate_policy.current.boundaries.is_hidden(path):
            raise _error(errno.ENOENT)
        return self._entry(path)

    def _forget(self, lookups: int) -> None:
        self._nodes.forget(self._request.node, lookups)

    def _batch_forget(self, count: int) -> None:
        for node, lookups in wire.FORGET_ONE.iter_unpack(self._request.data[: count * wire.FORGET_ONE.size]):
            self._nodes.forget(node, lookups)

    def _getattr(self) -> bytes:
        try:
            status = _lstat(self._path)
        except FileNotFoundError:  # deleted, but perhaps still open
            still_open = [file for file in self._files.values() if file.node == self._request.node]
            if not still_open:
                raise
            status = os.fstat(still_open[0].descriptor)
        if not self._nodes.has_type(self._request.node, status.st_mode):
            raise _error(errno.ESTALE)  # makes the kernel look the name up again
        return wire.attributes_reply(*self._described(status))

    def _readlink(self) -> bytes:
        with _parent_of(self._path) as (parent, name):
            return os.fsencode(os.readlink(name, dir_fd=parent))

    def _statfs(self) -> bytes:
        with _itself(self._path) as descriptor:
            return wire.statfs_reply(os.fstatvfs(descriptor))

    def _access(self, mask: int) -> bytes:
        """Also how the kernel announces `chdir`."""
        path = self._path
        with _itself(path) as descriptor:
            if not os.access(f"/proc/self/fd/{descriptor}", mask):
                raise _error(errno.EACCES)
            entering = mask == os.X_OK and stat.S_ISDIR(os.fstat(descriptor).st_mode)
        if mask & os.W_OK and self._gate_policy.current.prohibition(AccessKind.WRITE, path):
            raise _error(errno.EACCES)
        if entering and not self._is_on_the_way_to_a_write():
            self._need(AccessKind.READ, path, "enter")
        return b""

    def _is_on_the_way_to_a_write(self) -> bool:
        """`mkdir -p` enters each parent. That alone shows it nothing, and one prompt is enough."""
        with suppress(OSError):
            return procfs.read(self._request.thread, "comm") in (b"mkdir\n", b"install\n")
        return False

    # Directories

    def _opendir(self) -> bytes:
        path = self._path
        self._need(AccessKind.READ, path, "list")
        if (
            len(self._listings) >= MAX_OPEN_FILES
            or sum(map(len, self._listings.values())) > _MAX_LISTED_BYTES
        ):
            raise _error(errno.ENFILE)
        is_hidden = self._gate_policy.current.boundaries.is_hidden
        with closing_fd(open_nofollow(path, os.O_RDONLY | os.O_DIRECTORY)) as directory:
            inode = os.fstat(directory).st_ino
            entries = [(".", inode, stat.S_IFDIR), ("..", inode, stat.S_IFDIR)]
            with os.scandir(directory) as listing:
                entries += [
                    (entry.name, entry.inode(), _type_of(entry))
                    for entry in listing
                    if not is_hidden(os.path.join(path, entry.name))
                ]
        handle = next(self._handles)
        self._listings[handle] = wire.listing(entries)
        return wire.open_reply(handle)

    def _readdir(self, handle: int, offset: int, size: int) -> bytes:
        """The kernel leaves out an entry that is cut short, and asks for it next."""
        return self._listings[handle][offset : offset + size]

    def _releasedir(self, handle: int) -> bytes:
        del self._listings[handle]
        return b""

    # Files

    def _open(self, flags: int) -> bytes:
        path = self._path
        writing = flags & os.O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC
        kind = AccessKind.WRITE if writing else AccessKind.READ
        self._need(kind, path, "change" if writing else "read")
        return self._keep_open(
            self._open_regular(path, flags & _PASSED_FLAGS), self._request.node, kind, path
        )

    def _create(self, flags: int, mode: int, name: str) -> bytes:
        path = self._child(name)
        self._need_to_replace(path, "create")
        descriptor = self._open_regular(path, flags & (_PASSED_FLAGS | os.O_EXCL) | os.O_CREAT, mode)
        status = os.fstat(descriptor)
        node = self._nodes.look_up(path, status.st_mode)
        return wire.entry_reply(node, *self._described(status)) + self._keep_open(
            descriptor, node, AccessKind.WRITE, path
        )

    def _open_regular(self, path: str, flags: int, mode: int = 0) -> int:
        if len(self._files) >= MAX_OPEN_FILES:
            raise _error(errno.ENFILE)
        # It may have become a FIFO or a device since the kernel looked it up.
        descriptor = open_nofollow(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode & _PERMISSION_BITS)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise _error(errno.ESTALE)
        return descriptor

    def _keep_open(self, descriptor: int, node: int, kind: AccessKind, path: str) -> bytes:
        handle = next(self._handles)
        self._files[handle] = _OpenFile(descriptor, node, kind, path, self._gate_policy.current)
        return wire.open_reply(handle)

    def _read(self, handle: int, offset: int, size: int) -> bytes:
        return os.pread(self._file(handle), size, offset)

    def _write(self, handle: int, offset: int, size: int) -> bytes:
        return wire.write_reply(os.pwrite(self._file(handle), self._request.data[:size], offset))

    def _fsync(self, handle: int) -> bytes:
        os.fsync(self._files[handle].descriptor)
        return b""

    def _release(self, handle: int) -> bytes:
        os.close(self._files.pop(handle).descriptor)
        return b""

    # Changes

    def _setattr(
        self, valid: int, handle: int, size: int, atime: int, mtime: int, atime_ns: int, mtime_ns: int,
        mode: int, uid: int, gid: int,
    ) -> bytes:  # fmt: skip
        if (valid & wire.SET_UID and uid != self._owner[0]) or (
            valid & wire.SET_GID and gid != self._owner[1]
        ):
            raise _error(errno.EPERM)
        if valid & wire.SET_HANDLE and self._files[handle].kind is AccessKind.WRITE:
            descriptor = os.dup(self._file(handle))
        else:
            self._need(AccessKind.WRITE, self._path, "change")
            descriptor = open_nofollow(self._path, os.O_PATH | os.O_NOFOLLOW)
        with closing_fd(descriptor):
            itself, before = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
            if valid & wire.SET_MODE:
                os.chmod(itself, mode & _PERMISSION_BITS)
            if valid & wire.SET_SIZE:
                os.truncate(itself, size)
            if valid & (wire.SET_ATIME | wire.SET_MTIME):
                accessed = atime * 10**9 + atime_ns if valid & wire.SET_ATIME else before.st_atime_ns
                modified = mtime * 10**9 + mtime_ns if valid & wire.SET_MTIME else before.st_mtime_ns
                now = time.time_ns()
                times = (
                    now if valid & wire.SET_ATIME_NOW else accessed,
                    now if valid & wire.SET_MTIME_NOW else modified,
                )
                os.utime(itself, ns=times)
            return wire.attributes_reply(*self._described(os.fstat(descriptor)))

    def _make(self, name: str, make: Callable[[int], None]) -> bytes:
        path = self._child(name)
        self._need_to_replace(path, "create")
        with _parent_of(path) as (parent, _):
            make(parent)
        return self._entry(path)

    def _mkdir(self, mode: int, name: str) -> bytes:
        return self._make(name, lambda parent: os.mkdir(name, mode & _PERMISSION_BITS, dir_fd=parent))

    def _mknod(self, mode: int, name: str) -> bytes:
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            raise _error(errno.EPERM)
        safe_mode = stat.S_IFMT(mode) | mode & _PERMISSION_BITS
        return self._make(name, lambda parent: os.mknod(name, safe_mode, dir_fd=parent))

    def _symlink(self, name: str, destination: str) -> bytes:
        return self._make(name, lambda parent: os.symlink(destination, name, dir_fd=parent))

    def _link(self, existing: int, name: str) -> bytes:
        source = self._nodes.path(existing)
        self._need(AccessKind.WRITE, source, "link to")  # the new name could be used to change it
        with _parent_of(source) as (directory, old):
            return self._make(
                name,
                lambda parent: os.link(
                    old, name, src_dir_fd=directory, dst_dir_fd=parent, follow_symlinks=False
                ),
            )

    def _delete(self, name: str, delete: Callable[..., None]) -> bytes:
        path = self._child(name)
        self._need_to_replace(path, "delete")
        with _parent_of(path) as (parent, _):
            delete(name, dir_fd=parent)
        self._nodes.remove(path)
        return b""

    def _unlink(self, name: str) -> bytes:
        return self._delete(name, os.unlink)

    def _rmdir(self, name: str) -> bytes:
        return self._delete(name, os.rmdir)

    def _rename(self, new_parent: int, old_name: str, new_name: str) -> bytes:
        return self._rename2(new_parent, 0, old_name, new_name)

    def _rename2(self, new_parent: int, flags: int, old_name: str, new_name: str) -> bytes:
        if flags & ~_RENAME_NOREPLACE:
            raise _error(errno.EINVAL)
        old, new = self._child(old_name), os.path.join(self._nodes.path(new_parent), new_name)
        self._need_to_replace(old, "move")
        self._need_to_replace(new, "create")
        with _parent_of(old) as (source, _), _parent_of(new) as (destination, _):
            syscall("renameat2", source, os.fsencode(old_name), destination, os.fsencode(new_name), flags)
        self._nodes.move(old, new)
        return b""


def _type_of(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
