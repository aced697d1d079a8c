"""The part of the FUSE protocol (7.31) that the gate speaks. Layouts follow <linux/fuse.h>."""

import os
import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

MAJOR, MINOR = 7, 31
ROOT_NODE = 1
MAX_WRITE = 1 << 20
BUFFER_SIZE = MAX_WRITE + 4096


class Op(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    RELEASEDIR = 29
    FSYNCDIR = 30
    GETLK = 31
    SETLK = 32
    SETLKW = 33
    ACCESS = 34
    CREATE = 35
    INTERRUPT = 36
    BATCH_FORGET = 42
    FALLOCATE = 43
    RENAME2 = 45


_IN_HEADER = struct.Struct("IIQQIII4x")  # length, opcode, unique, node, uid, gid, thread
_OUT_HEADER = struct.Struct("IiQ")  # length, negative errno, unique

# For the requests that a search makes for every file, without `parse`.
GLANCE = struct.Struct("4xIQQ8xI4xQ")  # opcode, unique, node, thread, the flags or the handle
OPENED = struct.Struct("IiQQI4x")  # the header of a reply, handle, flags
DONE = _OUT_HEADER

# The fixed fields that the gate uses of each request, and how many names follow them.
_BODIES: dict[int, tuple[struct.Struct, int]] = {
    op: (struct.Struct(layout), names)
    for op, layout, names in (
        (Op.LOOKUP, "", 1),
        (Op.FORGET, "Q", 0),  # lookups
        (Op.GETATTR, "", 0),
        (Op.SETATTR, "I4xQQ8xqq8xII4xI4xII4x", 0),  # valid, handle, size, times, mode, uid, gid
        (Op.READLINK, "", 0),
        (Op.SYMLINK, "", 2),
        (Op.MKNOD, "I4xI4x", 1),  # mode, umask
        (Op.MKDIR, "II", 1),  # mode, umask
        (Op.UNLINK, "", 1),
        (Op.RMDIR, "", 1),
        (Op.RENAME, "Q", 2),  # new parent
        (Op.RENAME2, "QI4x", 2),  # new parent, flags
        (Op.LINK, "Q", 1),  # existing node
        (Op.OPEN, "I4x", 0),  # flags
        (Op.READ, "QQI20x", 0),  # handle, offset, size
        (Op.WRITE, "QQII8xI4x", 0),  # handle, offset, size, how it is written, the open flags
        (Op.STATFS, "", 0),
        (Op.RELEASE, "Q", 0),  # handle
        (Op.FSYNC, "Q", 0),  # handle
        (Op.FLUSH, "Q8xQ", 0),  # handle, owner of locks
        (Op.FALLOCATE, "QQQI4x", 0),  # handle, offset, length, mode
        *((op, "QQQQI4xI4x", 0) for op in (Op.GETLK, Op.SETLK, Op.SETLKW)),  # handle, owner, lock, flags
        (Op.INIT, "IIII", 0),  # major, minor, read-ahead, flags
        (Op.OPENDIR, "", 0),
        (Op.READDIR, "QQI20x", 0),  # handle, offset, size
        (Op.RELEASEDIR, "Q", 0),  # handle
        (Op.ACCESS, "I4x", 0),  # mask
        (Op.CREATE, "III4x", 1),  # flags, mode, umask
        (Op.INTERRUPT, "Q", 0),  # the unique of the request
        (Op.BATCH_FORGET, "I4x", 0),  # count
    )
}

# Which fields of a SETATTR count.
SET_MODE, SET_UID, SET_GID, SET_SIZE, SET_ATIME, SET_MTIME, SET_HANDLE = (1 << bit for bit in range(7))
SET_ATIME_NOW, SET_MTIME_NOW = 1 << 7, 1 << 8

_ASYNC_READ, _ATOMIC_O_TRUNC, _BIG_WRITES = 1 << 0, 1 << 3, 1 << 5
_AUTO_INVAL_DATA, _PARALLEL_DIROPS, _MAX_PAGES = 1 << 12, 1 << 18, 1 << 22
_POSIX_LOCKS, _DONT_MASK, _FLOCK_LOCKS = 1 << 1, 1 << 6, 1 << 10
_WANTED = _ASYNC_READ | _ATOMIC_O_TRUNC | _BIG_WRITES | _AUTO_INVAL_DATA | _PARALLEL_DIROPS | _MAX_PAGES
_WANTED |= _POSIX_LOCKS | _DONT_MASK | _FLOCK_LOCKS

DIRECT_IO, KEEP_CACHE, CACHE_DIR, NO_FLUSH = 1 << 0, 1 << 1, 1 << 3, 1 << 5  # in the reply to an open
WRITE_FROM_MAPPING = 1
LOCK_IS_FLOCK = 1
LAST_OFFSET = 2**63 - 1
_INVALIDATE_NODE, _INVALIDATE_ENTRY, _STORE = 2, 3, 4

_INIT_OUT = struct.Struct("IIIIHHIIH34x")
_ATTRIBUTES = struct.Struct("QQQqqqIIIIIIIII4x")
_ENTRY_HEAD = struct.Struct("QQQQ8x")  # node, generation, seconds that the name and the attributes hold
_ATTR_HEAD = struct.Struct("Q8x")
_OPEN_OUT = struct.Struct("QI4x")
_LOCK_OUT = struct.Struct("QQI4x")  # first byte, last byte, type
_NODE_NOTICE = struct.Struct("Qqq")  # node, offset, length
_ENTRY_NOTICE = struct.Struct("QI4x")  # parent, length of the name
_STORE_NOTICE = struct.Struct("IiQQQI4x")  # the header, node, offset, length
_WRITE_OUT = struct.Struct("I4x")
_STATFS_OUT = struct.Struct("QQQQQIII28x")
_DIRENT = struct.Struct("QQII")  # inode, offset of the next, length of the name, type
_NO_BODY = (struct.Struct(""), 0)
FORGET_ONE = struct.Struct("QQ")  # node, lookups


class MalformedRequest(Exception):
    pass


class Request(NamedTuple):
    op: int
    unique: int
    node: int
    thread: int
    arguments: tuple[Any, ...]  # the fixed fields, then the names
    data: bytes  # whatever follows them


def parse(message: bytes) -> Request:
    try:
        length, op, unique, node, _, _, thread = _IN_HEADER.unpack_from(message)
        layout, name_count = _BODIES.get(op, _NO_BODY)
        fields = layout.unpack_from(message, _IN_HEADER.size)
    except struct.error as error:
        raise MalformedRequest(str(error)) from None
    *names, data = message[_IN_HEADER.size + layout.size :].split(b"\0", name_count)
    if length != len(message) or len(names) != name_count:
        raise MalformedRequest("the lengths do not add up")
    # The kernel sends single components. All of the gate's checks rest on that, so make sure.
    for name in names[:1] if op == Op.SYMLINK else names:
        if name in (b"", b".", b"..") or b"/" in name:
            raise MalformedRequest("a name is not a single component")
    return Request(op, unique, node, thread, (*fields, *map(os.fsdecode, names)), data)


def reply_header(unique: int, length: int, error: int = 0) -> bytes:
    return _OUT_HEADER.pack(_OUT_HEADER.size + length, -error, unique)


def init_reply(read_ahead: int, offered: int) -> bytes:
    return _INIT_OUT.pack(
        MAJOR, MINOR, read_ahead, offered & _WANTED, 64, 48, MAX_WRITE, 1, MAX_WRITE // 4096
    )


def _attributes(status: os.stat_result, owner: tuple[int, int]) -> bytes:
    accessed, accessed_ns = divmod(status.st_atime_ns, 10**9)
    modified, modified_ns = divmod(status.st_mtime_ns, 10**9)
    changed, changed_ns = divmod(status.st_ctime_ns, 10**9)
    return _ATTRIBUTES.pack(
        status.st_ino, status.st_size, status.st_blocks,
        accessed, modified, changed, accessed_ns, modified_ns, changed_ns,
        status.st_mode, status.st_nlink, *owner, 0, 1 << 16,
    )  # fmt: skip


def entry_reply(
    node: int, status: os.stat_result, owner: tuple[int, int], name_seconds: int, attribute_seconds: int
) -> bytes:
    return _ENTRY_HEAD.pack(node, 0, name_seconds, attribute_seconds) + _attributes(status, owner)


def no_entry_reply(valid_seconds: int) -> bytes:
    """Unlike ENOENT, the kernel may remember it."""
    return _ENTRY_HEAD.pack(0, 0, valid_seconds, 0) + bytes(_ATTRIBUTES.size)


def attributes_reply(status: os.stat_result, owner: tuple[int, int], valid_seconds: int) -> bytes:
    return _ATTR_HEAD.pack(valid_seconds) + _attributes(status, owner)


def open_reply(handle: int, flags: int) -> bytes:
    return _OPEN_OUT.pack(handle, flags)


def lock_reply(first: int, last: int, kind: int) -> bytes:
    return _LOCK_OUT.pack(first, last, kind)


def write_reply(count: int) -> bytes:
    return _WRITE_OUT.pack(count)


def statfs_reply(usage: os.statvfs_result) -> bytes:
    counts = (usage.f_blocks, usage.f_bfree, usage.f_bavail, usage.f_files, usage.f_ffree)
    return _STATFS_OUT.pack(*counts, usage.f_bsize, usage.f_namemax, usage.f_frsize)


def listing(entries: Iterable[tuple[str, int, int]]) -> list[bytes]:
    """From the name, inode and mode of each entry. The kernel's offsets are then positions in this list."""
    packed = []
    for following, (name, inode, mode) in enumerate(entries, start=1):
        encoded = os.fsencode(name)
        head = _DIRENT.pack(inode, following, len(encoded), mode >> 12)
        packed.append(head + encoded + bytes(-len(encoded) % 8))
    return packed


def listing_reply(entries: list[bytes], offset: int, size: int) -> bytes:
    """The kernel leaves out an entry that is cut short, and asks for it next."""
    return b"".join(entries[offset : offset + size // _DIRENT.size])[:size]


def _notice(code: int, body: bytes) -> bytes:
    return _OUT_HEADER.pack(_OUT_HEADER.size + len(body), code, 0) + body


def stale_node_notice(node: int, *, content: bool) -> bytes:
    return _notice(_INVALIDATE_NODE, _NODE_NOTICE.pack(node, 0 if content else -1, 0))


def content_notice(node: int, length: int) -> bytes:
    """The data follows it."""
    return _STORE_NOTICE.pack(_STORE_NOTICE.size + length, _STORE, 0, node, 0, length)


def stale_entry_notice(parent: int, name: str) -> bytes:
    encoded = os.fsencode(name)
    return _notice(_INVALIDATE_ENTRY, _ENTRY_NOTICE.pack(parent, len(encoded)) + encoded + b"\0")
