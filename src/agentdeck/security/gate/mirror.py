"""The gate's file operations. Each one checks a path, then opens that very path without following links.

The kernel resolves symlinks by itself, inside the sandbox, and sends one name at a time. So every path
here is absolute and has no symlink in it. If one has appeared since, opening it fails.

`checks.py` has the checks, and `changes.py` the operations that change a name or an attribute.

What it must keep true:

- Reading a file, listing a directory and every change need a ruling, unless the place is private. Names
  and attributes need none, and that includes the names in a split directory.
- A hidden path does not exist: it cannot be looked up, and no listing has it.
- A revocation reaches the files that are open already.
- Only regular files are opened.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from agentdeck.api.requests import AccessKind
from agentdeck.security.gate import disk, wire
from agentdeck.security.gate.access import Access, GatePolicy
from agentdeck.security.gate.cache import KernelCache
from agentdeck.security.gate.changes import Changes
from agentdeck.security.gate.checks import Checks
from agentdeck.security.gate.disk import by_descriptor, error, parent_of
from agentdeck.security.gate.names import Names
from agentdeck.security.gate.nodes import Node, identity_of, path_of, version_of
from agentdeck.security.gate.open_files import MAX_OPEN_FILES, OpenFiles
from agentdeck.security.gate.places import Place, Places
from agentdeck.security.gate.shortcuts import Shortcuts
from agentdeck.security.gate.wire import Op, Request
from agentdeck.security.gate.withheld import WithheldLines
from agentdeck.security.policy.rules import Policy
from agentdeck.system.nofollow import closing_fd, open_nofollow

READ, WRITE = AccessKind.READ, AccessKind.WRITE
_MAX_LISTED_ENTRIES = 500_000  # an open directory's listing is in the runner's memory
_PASSED_FLAGS = os.O_ACCMODE | os.O_TRUNC | os.O_SYNC
_CHANGING = os.O_ACCMODE | os.O_TRUNC


class Mirror:
    def __init__(
        self,
        gate_policy: GatePolicy,
        owner: tuple[int, int],
        places: Places | None = None,
        cache: KernelCache | None = None,
    ) -> None:
        self._gate_policy = gate_policy
        self._places = places or Places()
        self._cache = cache or KernelCache(None)
        self._files = files = OpenFiles(gate_policy)
        self.names = Names(gate_policy, owner, self._places, self._cache, files)
        self._nodes = self.names.nodes
        self._listings: dict[int, list[bytes] | None] = {}
        self._unread: set[int] = set()  # listings that are as fresh as their open
        self._withheld = WithheldLines(self._places.split.copies)
        self._to_mend: dict[int, str] = {}  # by handle
        self._checks = Checks(gate_policy, self._places, self.names)
        changes = Changes(self._checks, owner, self._places, self.names, self._cache, files, self._withheld)
        self._shortcuts = self._new_shortcuts()
        self._told_stale: tuple[Node, int] | None = None
        self._operations: dict[int, Callable[..., bytes | None]] = {
            Op.INIT: self._init,
            Op.LOOKUP: self._lookup,
            Op.FORGET: self._forget,
            Op.BATCH_FORGET: self._batch_forget,
            Op.GETATTR: self._getattr,
            Op.READLINK: self._readlink,
            Op.STATFS: self._statfs,
            Op.ACCESS: self._access,
            Op.OPENDIR: self._opendir,
            Op.READDIR: self._readdir,
            Op.FSYNCDIR: self._fsyncdir,
            Op.OPEN: self._open,
            Op.CREATE: self._create,
            Op.WRITE: self._write,
            Op.RELEASEDIR: self.release_listing,
            Op.RELEASE: self.release,
            Op.READ: files.read,
            Op.FSYNC: files.fsync,
            Op.FLUSH: files.flush,
            Op.FALLOCATE: files.fallocate,
            Op.GETLK: files.getlk,
            Op.SETLK: partial(files.setlk, wait=False),
            Op.SETLKW: partial(files.setlk, wait=True),
            Op.SETATTR: changes.setattr,
            Op.MKDIR: changes.mkdir,
            Op.MKNOD: changes.mknod,
            Op.SYMLINK: changes.symlink,
            Op.LINK: changes.link,
            Op.UNLINK: changes.unlink,
            Op.RMDIR: changes.rmdir,
            Op.RENAME: changes.rename,
            Op.RENAME2: changes.rename2,
        }

    def run(self, request: Request, approved: frozenset[Access]) -> bytes | None:
        """The reply, or None for a request that takes none. Raises OSError, Held or Later."""
        if request.op not in self._operations:
            raise error(errno.ENOSYS)
        self.follow_policy()
        self._checks.request, self._checks.approved = request, approved
        try:
            return self._operations[request.op](*request.arguments)
        except OSError as failure:
            if failure.errno == errno.ELOOP:  # the kernel has yet to learn of that symlink
                raise error(errno.ESTALE) from None
            raise

    def follow_policy(self) -> None:
        """If it has changed, nothing that the kernel or the gate remembers may outlast that."""
        if self._checks.policy is not self._gate_policy.current:
            before, self._checks.policy = self._checks.policy, self._gate_policy.current
            if _on_files(before) != _on_files(self._checks.policy):
                self._shortcuts = self._new_shortcuts()
                self.names.doubt_all()
            if cut_off := self._files.take_back():
                self._cache.drop_pages(cut_off)

    def _new_shortcuts(self) -> Shortcuts:
        copied = self._withheld.originals()
        return Shortcuts(
            self._gate_policy, self._checks.policy, self._places, copied, self._cache, self._files
        )

    def close(self) -> None:
        for handle in list(self._to_mend):
            self.release(handle)
        self._files.close()

    # Names and attributes

    def _init(self, _major: int, _minor: int, read_ahead: int, flags: int) -> bytes:
        return wire.init_reply(read_ahead, flags)

    def _lookup(self, name: str) -> bytes:
        if not self._checks.node.path:
            raise self.names.gone(self._checks.node)
        return self.names.look_up(self._checks.node, name)

    def _forget(self, lookups: int) -> None:
        self.names.forget(self._checks.request.node, lookups)

    def _batch_forget(self, count: int) -> None:
        for node, lookups in wire.FORGET_ONE.iter_unpack(
            self._checks.request.data[: count * wire.FORGET_ONE.size]
        ):
            self.names.forget(node, lookups)

    def _getattr(self) -> bytes:
        return self.names.get_attributes(self._checks.node)

    def _readlink(self) -> bytes:
        path = path_of(self._checks.node)
        if path in self._places.links:
            return os.fsencode(self._places.links[path])
        place = self.names.place(path)
        with parent_of(place.path) as (parent, name):
            text = os.readlink(name, dir_fd=parent)
        is_elsewhere = not place.is_private and not path.endswith(place.path)  # in a linked split directory
        if is_elsewhere and text.startswith("../"):
            text = os.path.normpath(os.path.join(os.path.dirname(place.path), text))
        return os.fsencode(text)

    def _statfs(self) -> bytes:
        path = self.names.place(self._checks.node.path or "/").path
        while not disk.find(path):
            path = os.path.dirname(path)
        with disk.itself(path) as descriptor:
            return wire.statfs_reply(os.fstatvfs(descriptor))

    def _access(self, mask: int) -> bytes:
        """Also how the kernel announces `chdir`."""
        node = self._checks.node
        if not (status := self.names.at_its_path(node)):
            raise self.names.gone(node)
        path = path_of(node)
        if not status.st_dev:
            return b""
        place = self.names.place(path)
        with disk.itself(place.path) as descriptor:
            if not os.access(by_descriptor(descriptor), mask):
                raise error(errno.EACCES)
        if mask & os.W_OK and not place.is_private and self._checks.policy.prohibition(WRITE, place.path):
            raise error(errno.EACCES)
        entering = mask == os.X_OK and stat.S_ISDIR(status.st_mode) and not self._places.is_split(path)
        # `mkdir -p` enters each parent. That alone shows it nothing, and one prompt is enough.
        if entering and self._checks.program() not in (b"mkdir", b"install"):
            self._checks.need(READ, place, "enter", directory=True)
        return b""

    # Directories

    def _need_to_list(self, node: Node) -> os.stat_result:
        if not (status := self.names.at_its_path(node)):
            raise self.names.gone(node)
        path = path_of(node)
        if status.st_dev and not self._places.is_split(path):
            place = self.names.place(path)
            ruling = self._checks.need(READ, place, "list", directory=True)
            if ruling and path not in self._places.anchors:
                self._shortcuts.note(node, place, ruling, self._checks.request.thread)
        elif status.st_dev and self._places.lists_in_passing(path):
            self._checks.need(READ, self.names.place(path), "list", directory=True, in_passing=True)
        return status

    def list_quickly(self, number: int, thread: int) -> tuple[int, int] | None:
        """As `open_quickly`, for a directory."""
        node = self._nodes.by_number.get(number)
        if (
            not node
            or self._checks.policy is not self._gate_policy.current
            or len(self._listings) >= MAX_OPEN_FILES
        ):
            return None
        if not self._shortcuts.keeps_listing(node, thread) or node.path in self._places.anchors:
            return None
        handle = next(self._files.handles)
        self._listings[handle] = None
        return handle, wire.CACHE_DIR | wire.KEEP_CACHE

    def _opendir(self) -> bytes:
        node = self._checks.node
        status, path = self._need_to_list(node), path_of(node)
        listed = sum(len(entries or ()) for entries in self._listings.values())
        if len(self._listings) >= MAX_OPEN_FILES or listed > _MAX_LISTED_ENTRIES:
            raise error(errno.ENFILE)
        has_one_source = not self._places.is_split(path) and path not in self._places.anchors
        flags = wire.CACHE_DIR if node.watches and has_one_source else 0
        if flags and self._keeps_content(node, status):
            flags |= wire.KEEP_CACHE
        try:
            entries = None if flags & wire.KEEP_CACHE else self.names.listing(path)
        except OSError:
            node.content = None  # or the next open would succeed
            raise
        handle = next(self._files.handles)
        self._listings[handle] = entries
        self._unread.add(handle)
        return wire.open_reply(handle, flags)

    def _readdir(self, handle: int, offset: int, size: int) -> bytes:
        entries = self._listings[handle]
        if entries is None or (offset == 0 and handle not in self._unread):  # rewound
            self._need_to_list(self._checks.node)
            entries = self._listings[handle] = self.names.listing(path_of(self._checks.node))
        self._unread.discard(handle)
        return wire.listing_reply(entries, offset, size)

    def release_listing(self, handle: int) -> bytes:
        del self._listings[handle]
        self._unread.discard(handle)
        return b""

    def _fsyncdir(self) -> bytes:
        with suppress(FileNotFoundError, PermissionError):
            path = self.names.place(path_of(self._checks.node)).path
            with closing_fd(open_nofollow(path, os.O_RDONLY | os.O_DIRECTORY)) as directory:
                os.fsync(directory)
        return b""

    # Files

    def open_quickly(self, number: int, flags: int, thread: int) -> tuple[int, int] | None:
        """The handle and the flags for the reply, if there is a shortcut."""
        node = self._nodes.by_number.get(number)
        if not node or flags & _CHANGING or self._checks.policy is not self._gate_policy.current:
            return None
        return self._shortcuts.open(node, thread)

    def _open(self, flags: int) -> bytes:
        node, thread = self._checks.node, self._checks.request.thread
        kind = WRITE if flags & _CHANGING else READ
        if not self.names.at_its_path(node):
            return self._open_nameless(node, kind, flags)
        path = path_of(node)
        place = self._checks.place_to_change(path) if kind is WRITE else self.names.place(path)
        ruling = self._checks.need(kind, place, "change" if kind is WRITE else "read")
        if kind is WRITE and place != self.names.place(path):
            raise error(errno.EACCES)  # the answer has not lasted, so the agent still has the copy
        is_copied = not place.is_private and self._withheld.note(place.path)
        if is_copied and flags & os.O_TRUNC:
            self._withheld.replacing(place.path, place.path)
        descriptor = self._files.open_regular(place.path, flags & _PASSED_FLAGS)
        status = os.fstat(descriptor)
        if self.names.is_another_file(node, status):
            os.close(descriptor)
            raise error(errno.ESTALE)
        node.identity, node.readers = identity_of(status), None
        if flags & os.O_TRUNC:
            self._files.resized(node, 0)
        if is_copied and flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC:
            self._withheld.read_by(place.path, thread)
        how = wire.KEEP_CACHE if self._keeps_content(node, status) else 0
        if kind is READ and (ruling or place.is_private) and node.content and not is_copied:
            self._shortcuts.note(node, place, ruling, thread)
        if self._places.is_fixed(path) and self._files.has_another_open(node):  # they cannot share pages
            how = wire.DIRECT_IO
        return self._keep_open(descriptor, node, kind, place, how)

    def _open_nameless(self, node: Node, kind: AccessKind, flags: int) -> bytes:
        """If the kernel comes back with the same node, it has no name to look up: it is /proc/self/fd/N."""
        asked, self._told_stale = self._told_stale, (node, self._checks.request.thread)
        if not node.handles or asked != self._told_stale:
            raise self.names.gone(node)
        file = self._files.any_of(node)
        place = Place(file.path or "", None if file.path else "")
        self._checks.need(kind, place, "change" if kind is WRITE else "read")
        self._told_stale = None
        descriptor = self._files.open_again(file, flags & _PASSED_FLAGS)
        return self._keep_open(descriptor, node, kind, place, 0)

    def _keeps_content(self, node: Node, status: os.stat_result) -> bool:
        """Whether what the kernel has of it is still right."""
        version = version_of(status)
        if node.told != version:
            self._cache.drop_attributes(node)
        before, node.content = node.content, version if self._cache.may_keep(node, status) else None
        return before == version and not self._files.has_locks(node)

    def _create(self, flags: int, mode: int, umask: int, name: str) -> bytes:
        place = self._checks.place_to_create(name, draft=True)
        passed = flags & (_PASSED_FLAGS | os.O_EXCL) | os.O_CREAT
        with disk.umask(umask):
            descriptor = self._files.open_regular(place.path, passed, mode)
        node, entry = self.names.entry(self._checks.node, name, os.fstat(descriptor))
        return entry + self._keep_open(descriptor, node, WRITE, place, 0)

    def _keep_open(self, descriptor: int, node: Node, kind: AccessKind, place: Place, how: int) -> bytes:
        handle = self._files.add(
            descriptor, node, kind, None if place.is_private else place.path, self._checks.policy
        )
        if kind is WRITE and self._withheld.is_at_risk(place.path, self._checks.request.thread):
            self._to_mend[handle] = place.path
        if kind is READ and not self._files.has_locks(node):
            how |= wire.NO_FLUSH
        return wire.open_reply(handle, how)

    def _write(self, handle: int, offset: int, size: int, how: int, flags: int) -> bytes:
        appending, from_mapping = bool(flags & os.O_APPEND), bool(how & wire.WRITE_FROM_MAPPING)
        data = self._checks.request.data[:size]
        self._files.write(handle, offset, data, appending=appending, from_mapping=from_mapping)
        return wire.write_reply(size)

    def release(self, handle: int) -> bytes:
        if handle in self._to_mend:
            with suppress(OSError):
                self._withheld.mend(self._to_mend.pop(handle), self._files.by_handle[handle].descriptor)
        self._files.release(handle)
        return b""


def _on_files(policy: Policy) -> object:
    return policy.boundaries, [grant for grant in policy.grants if grant.kind is not AccessKind.NETWORK]
