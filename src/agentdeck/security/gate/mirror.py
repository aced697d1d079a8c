"""The gate's file operations. Each one checks a path, then opens that very path without following links.

The kernel resolves symlinks by itself, inside the sandbox, and sends one name at a time. So every path
here is absolute and has no symlink in it. If one has appeared since, opening it fails.

An operation that needs the user's answer raises `Held`. Once the user allows it, the server runs it again
from the start, with that access marked as approved. So every check has to come before the first change.

What it must keep true:

- Reading a file, listing a directory and every change need a ruling, unless the place is private. Names
  and attributes need none, and that includes the names in a split directory.
- A hidden path does not exist: it cannot be looked up, and no listing has it.
- A parent of a protected path cannot be moved, replaced or deleted.
- A file of the user's never becomes a private one, and no file is both.
- A revocation reaches the files that are open already.
- No device, setuid or setgid file can be made, and only regular files are opened.
"""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from agentdeck.api.requests import AccessKind, Ruling
from agentdeck.security.gate import disk, wire
from agentdeck.security.gate.access import Access, GatePolicy
from agentdeck.security.gate.cache import KernelCache
from agentdeck.security.gate.disk import by_descriptor, error, parent_of
from agentdeck.security.gate.names import Names
from agentdeck.security.gate.nodes import Node, child_path, identity_of, path_of, version_of
from agentdeck.security.gate.open_files import MAX_OPEN_FILES, OpenFiles
from agentdeck.security.gate.places import Place, Places
from agentdeck.security.gate.shortcuts import Shortcuts
from agentdeck.security.gate.wire import Op, Request
from agentdeck.security.gate.withheld import WithheldLines
from agentdeck.security.policy.rules import Policy
from agentdeck.system.linux import procfs
from agentdeck.system.linux.libc import syscall
from agentdeck.system.nofollow import closing_fd, make_dirs, open_nofollow

READ, WRITE = AccessKind.READ, AccessKind.WRITE
_MAX_LISTED_ENTRIES = 500_000  # an open directory's listing is in the runner's memory
_PERMISSION_BITS = 0o1777  # never setuid or setgid
_PASSED_FLAGS = os.O_ACCMODE | os.O_TRUNC | os.O_SYNC
_CHANGING = os.O_ACCMODE | os.O_TRUNC
_RENAME_NOREPLACE = 1


class Held(Exception):
    """The operation needs the user's answer, and is to be run again afterwards."""

    def __init__(self, access: Access) -> None:
        self.access = access


class Mirror:
    def __init__(
        self,
        gate_policy: GatePolicy,
        owner: tuple[int, int],
        places: Places | None = None,
        cache: KernelCache | None = None,
    ) -> None:
        self._gate_policy = gate_policy
        self._owner = owner
        self._places = places or Places()
        self._cache = cache or KernelCache(None)
        self._files = files = OpenFiles(gate_policy)
        self.names = Names(gate_policy, owner, self._places, self._cache, files)
        self._nodes = self.names.nodes
        self._listings: dict[int, list[bytes] | None] = {}
        self._unread: set[int] = set()  # listings that are as fresh as their open
        self._withheld = WithheldLines(self._places.split.copies)
        self._to_mend: dict[int, str] = {}  # by handle
        self._policy = gate_policy.current
        self._shortcuts = self._new_shortcuts()
        self._told_stale: tuple[Node, int] | None = None
        self._operations: dict[int, Callable[..., bytes | None]] = {
            Op.READ: files.read,
            Op.FSYNC: files.fsync,
            Op.FLUSH: files.flush,
            Op.FALLOCATE: files.fallocate,
            Op.GETLK: files.getlk,
            Op.SETLK: partial(files.setlk, wait=False),
            Op.SETLKW: partial(files.setlk, wait=True),
        }
        for op in set(Op) - {*self._operations, Op.INTERRUPT}:
            self._operations[op] = getattr(self, f"_{Op(op).name.lower()}")

    def run(self, request: Request, approved: frozenset[Access]) -> bytes | None:
        """The reply, or None for a request that takes none. Raises OSError, Held or Later."""
        if request.op not in self._operations:
            raise error(errno.ENOSYS)
        self.follow_policy()
        self._request, self._approved = request, approved
        try:
            return self._operations[request.op](*request.arguments)
        except OSError as failure:
            if failure.errno == errno.ELOOP:  # the kernel has yet to learn of that symlink
                raise error(errno.ESTALE) from None
            raise

    def follow_policy(self) -> None:
        """If it has changed, nothing that the kernel or the gate remembers may outlast that."""
        if self._policy is not self._gate_policy.current:
            before, self._policy = self._policy, self._gate_policy.current
            if _on_files(before) != _on_files(self._policy):
                self._shortcuts = self._new_shortcuts()
                self.names.doubt_all()
            if cut_off := self._files.take_back():
                self._cache.drop_pages(cut_off)

    def _new_shortcuts(self) -> Shortcuts:
        copied = self._withheld.originals()
        return Shortcuts(self._gate_policy, self._policy, self._places, copied, self._cache, self._files)

    def close(self) -> None:
        for handle in list(self._to_mend):
            self.release(handle)
        self._files.close()

    # Checks

    def _need(self, kind: AccessKind, place: Place, verb: str, **more: bool | str | None) -> Ruling | None:
        """Returns the standing answer, if that is what allows it."""
        if place.is_private:
            return None
        access = Access(kind, place.path, verb, self._request.thread, **more)  # type: ignore[arg-type]
        ruling = self._gate_policy.check(access)
        if ruling is None and access not in self._approved:
            raise Held(access)
        if ruling and not ruling.allowed:
            raise error(errno.EACCES)
        return ruling

    def _place_to_change(self, path: str) -> Place:
        """A change to some copies is meant for the real file, as to a start-up file under a wider grant."""
        place = self.names.place(path)
        if place.instead_of and self._places.stands_in(path, place, self._policy):
            self._need(WRITE, Place(os.path.realpath(place.instead_of)), "change")
            return Place(place.instead_of)
        if not self._places.private_side(path) or self._places.is_state(path):
            return place
        if place.instead_of and self._need_start_up_file(place.instead_of):
            return Place(place.instead_of)
        if path.endswith(".lock") and (locked := self.names.place(path.removesuffix(".lock")).instead_of):
            self._need_start_up_file(locked)  # whoever takes the lock is about to read it, and to replace it
        return place

    def _need_start_up_file(self, theirs: str) -> bool:
        """Returns whether it is one, under a wider grant."""
        real = os.path.realpath(theirs)
        if not any(self._places.is_start_up_in_grant(each, self._policy) for each in {theirs, real}):
            return False
        self._need(WRITE, Place(real), "change")
        return True

    def _need_to_replace(self, path: str, place: Place, verb: str, **more: bool | str | None) -> None:
        if not place.is_private and self._policy.is_pinned(place.path):
            raise error(errno.EACCES)
        if path in self._places.anchors:
            raise error(errno.EBUSY)
        self._need(WRITE, place, verb, **more)

    def _place_to_create(self, name: str, *, directory: bool = False, draft: bool = False) -> Place:
        """A `draft` may be private until it is renamed, if it is named like one."""
        path = child_path(self._node, name)
        place = self._place_to_change(path)
        try:
            self._need_to_replace(path, place, "create", directory=directory)
        except Held:
            if not (draft and self._is_draft(path, place)):
                raise
            place = Place(str(self._places.private_side(path)), place.path)
        self._make_parents(path, place)
        return place

    def _is_draft(self, path: str, place: Place) -> bool:
        by_name = self._places.is_replacement(path) and not disk.find(place.path)
        return by_name and (".tmp." in os.path.basename(path) or self._program() == b"sed")

    def _make_parents(self, path: str, place: Place) -> None:
        """In the home, a directory that the agent sees may be missing on the side where the entry goes."""
        if self._places.private_side(path) and not disk.find(os.path.dirname(place.path)):
            self.names.status(os.path.dirname(path))
            with disk.umask(0o022):
                os.close(make_dirs(PurePath(place.path).parent))

    def _program(self) -> bytes:
        with suppress(OSError):
            return procfs.read(self._request.thread, "comm").strip()
        return b""

    # Names and attributes

    @property
    def _node(self) -> Node:
        return self._nodes[self._request.node]

    def _init(self, _major: int, _minor: int, read_ahead: int, flags: int) -> bytes:
        return wire.init_reply(read_ahead, flags)

    def _lookup(self, name: str) -> bytes:
        if not self._node.path:
            raise self.names.gone(self._node)
        return self.names.look_up(self._node, name)

    def _forget(self, lookups: int) -> None:
        self.names.forget(self._request.node, lookups)

    def _batch_forget(self, count: int) -> None:
        for node, lookups in wire.FORGET_ONE.iter_unpack(self._request.data[: count * wire.FORGET_ONE.size]):
            self.names.forget(node, lookups)

    def _getattr(self) -> bytes:
        return self.names.get_attributes(self._node)

    def _readlink(self) -> bytes:
        path = path_of(self._node)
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
        path = self.names.place(self._node.path or "/").path
        while not disk.find(path):
            path = os.path.dirname(path)
        with disk.itself(path) as descriptor:
            return wire.statfs_reply(os.fstatvfs(descriptor))

    def _access(self, mask: int) -> bytes:
        """Also how the kernel announces `chdir`."""
        node = self._node
        if not (status := self.names.at_its_path(node)):
            raise self.names.gone(node)
        path = path_of(node)
        if not status.st_dev:
            return b""
        place = self.names.place(path)
        with disk.itself(place.path) as descriptor:
            if not os.access(by_descriptor(descriptor), mask):
                raise error(errno.EACCES)
        if mask & os.W_OK and not place.is_private and self._policy.prohibition(WRITE, place.path):
            raise error(errno.EACCES)
        entering = mask == os.X_OK and stat.S_ISDIR(status.st_mode) and not self._places.is_split(path)
        # `mkdir -p` enters each parent. That alone shows it nothing, and one prompt is enough.
        if entering and self._program() not in (b"mkdir", b"install"):
            self._need(READ, place, "enter", directory=True)
        return b""

    # Directories

    def _need_to_list(self, node: Node) -> os.stat_result:
        if not (status := self.names.at_its_path(node)):
            raise self.names.gone(node)
        path = path_of(node)
        if status.st_dev and not self._places.is_split(path):
            place = self.names.place(path)
            ruling = self._need(READ, place, "list", directory=True)
            if ruling and path not in self._places.anchors:
                self._shortcuts.note(node, place, ruling, self._request.thread)
        elif status.st_dev and self._places.lists_in_passing(path):
            self._need(READ, self.names.place(path), "list", directory=True, in_passing=True)
        return status

    def list_quickly(self, number: int, thread: int) -> tuple[int, int] | None:
        """As `open_quickly`, for a directory."""
        node = self._nodes.by_number.get(number)
        if not node or self._policy is not self._gate_policy.current or len(self._listings) >= MAX_OPEN_FILES:
            return None
        if not self._shortcuts.keeps_listing(node, thread) or node.path in self._places.anchors:
            return None
        handle = next(self._files.handles)
        self._listings[handle] = None
        return handle, wire.CACHE_DIR | wire.KEEP_CACHE

    def _opendir(self) -> bytes:
        node = self._node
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
            self._need_to_list(self._node)
            entries = self._listings[handle] = self.names.listing(path_of(self._node))
        self._unread.discard(handle)
        return wire.listing_reply(entries, offset, size)

    def release_listing(self, handle: int) -> bytes:
        del self._listings[handle]
        self._unread.discard(handle)
        return b""

    _releasedir = release_listing

    def _fsyncdir(self) -> bytes:
        with suppress(FileNotFoundError, PermissionError):
            path = self.names.place(path_of(self._node)).path
            with closing_fd(open_nofollow(path, os.O_RDONLY | os.O_DIRECTORY)) as directory:
                os.fsync(directory)
        return b""

    # Files

    def open_quickly(self, number: int, flags: int, thread: int) -> tuple[int, int] | None:
        """The handle and the flags for the reply, if there is a shortcut."""
        node = self._nodes.by_number.get(number)
        if not node or flags & _CHANGING or self._policy is not self._gate_policy.current:
            return None
        return self._shortcuts.open(node, thread)

    def _open(self, flags: int) -> bytes:
        node, thread = self._node, self._request.thread
        kind = WRITE if flags & _CHANGING else READ
        if not self.names.at_its_path(node):
            return self._open_nameless(node, kind, flags)
        path = path_of(node)
        place = self._place_to_change(path) if kind is WRITE else self.names.place(path)
        ruling = self._need(kind, place, "change" if kind is WRITE else "read")
        if kind is WRITE and place != self.names.place(path):
            raise error(errno.EACCES)  # the answer has not lasted, so the agent still has the copy
        is_copied = not place.is_private and self._withheld.note(place.path)
        if is_copied and flags & os.O_TRUNC:
            self._withheld.replacing(place.path, place.path)
        descriptor = self._open_regular(place.path, flags & _PASSED_FLAGS)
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
        asked, self._told_stale = self._told_stale, (node, self._request.thread)
        if not node.handles or asked != self._told_stale:
            raise self.names.gone(node)
        file = self._files.any_of(node)
        place = Place(file.path or "", None if file.path else "")
        self._need(kind, place, "change" if kind is WRITE else "read")
        self._told_stale = None
        descriptor = os.open(by_descriptor(file.descriptor), flags & _PASSED_FLAGS)
        return self._keep_open(descriptor, node, kind, place, 0)

    def _keeps_content(self, node: Node, status: os.stat_result) -> bool:
        """Whether what the kernel has of it is still right."""
        version = version_of(status)
        if node.told != version:
            self._cache.drop_attributes(node)
        before, node.content = node.content, version if self._cache.may_keep(node, status) else None
        return before == version and not self._files.has_locks(node)

    def _create(self, flags: int, mode: int, umask: int, name: str) -> bytes:
        place = self._place_to_create(name, draft=True)
        passed = flags & (_PASSED_FLAGS | os.O_EXCL) | os.O_CREAT
        with disk.umask(umask):
            descriptor = self._open_regular(place.path, passed, mode)
        node, entry = self.names.entry(self._node, name, os.fstat(descriptor))
        return entry + self._keep_open(descriptor, node, WRITE, place, 0)

    def _open_regular(self, path: str, flags: int, mode: int = 0) -> int:
        if len(self._files.by_handle) >= MAX_OPEN_FILES:
            raise error(errno.ENFILE)
        descriptor = open_nofollow(path, flags | disk.CAUTIOUS, mode & _PERMISSION_BITS)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise error(errno.ESTALE)
        return descriptor

    def _keep_open(self, descriptor: int, node: Node, kind: AccessKind, place: Place, how: int) -> bytes:
        handle = self._files.add(
            descriptor, node, kind, None if place.is_private else place.path, self._policy
        )
        if kind is WRITE and self._withheld.is_at_risk(place.path, self._request.thread):
            self._to_mend[handle] = place.path
        if kind is READ and not self._files.has_locks(node):
            how |= wire.NO_FLUSH
        return wire.open_reply(handle, how)

    def _write(self, handle: int, offset: int, size: int, how: int, flags: int) -> bytes:
        appending, from_mapping = bool(flags & os.O_APPEND), bool(how & wire.WRITE_FROM_MAPPING)
        data = self._request.data[:size]
        self._files.write(handle, offset, data, appending=appending, from_mapping=from_mapping)
        return wire.write_reply(size)

    def release(self, handle: int) -> bytes:
        if handle in self._to_mend:
            with suppress(OSError):
                self._withheld.mend(self._to_mend.pop(handle), self._files.by_handle[handle].descriptor)
        self._files.release(handle)
        return b""

    _release = release

    # Changes

    def _setattr(
        self, valid: int, handle: int, size: int, atime: int, mtime: int, atime_ns: int, mtime_ns: int,
        mode: int, uid: int, gid: int,
    ) -> bytes:  # fmt: skip
        if (valid & wire.SET_UID and uid != self._owner[0]) or (
            valid & wire.SET_GID and gid != self._owner[1]
        ):
            raise error(errno.EPERM)
        node = self._node
        with closing_fd(
            self._open_to_change(node, handle if valid & wire.SET_HANDLE else None)
        ) as descriptor:
            itself, before = by_descriptor(descriptor), os.fstat(descriptor)
            if valid & wire.SET_MODE:
                inherited = stat.S_ISGID if stat.S_ISDIR(before.st_mode) else 0  # there it runs nothing
                os.chmod(itself, mode & (_PERMISSION_BITS | inherited))
            if valid & wire.SET_SIZE:
                os.truncate(descriptor if valid & wire.SET_HANDLE else itself, size)
                self._files.resized(node, size)
            if valid & (wire.SET_ATIME | wire.SET_MTIME):
                accessed = atime * 10**9 + atime_ns if valid & wire.SET_ATIME else before.st_atime_ns
                modified = mtime * 10**9 + mtime_ns if valid & wire.SET_MTIME else before.st_mtime_ns
                now = time.time_ns()
                times = (
                    now if valid & wire.SET_ATIME_NOW else accessed,
                    now if valid & wire.SET_MTIME_NOW else modified,
                )
                os.utime(itself, ns=times)
            return self.names.attributes(node, os.fstat(descriptor))

    def _open_to_change(self, node: Node, handle: int | None) -> int:
        if handle and self._files.by_handle[handle].kind is WRITE:
            return os.dup(self._files.descriptor(handle))
        if self.names.at_its_path(node):
            place = self._place_to_change(path_of(node))
            self._need(WRITE, place, "change")
            return open_nofollow(place.path, os.O_PATH | os.O_NOFOLLOW)
        if not node.handles:
            raise self.names.gone(node)
        file = self._files.any_of(node)  # `fchmod` and its like do not name the handle
        if file.path and file.kind is not WRITE:
            self._need(WRITE, Place(file.path), "change")
        return os.dup(self._files.descriptor(node.handles[0]))

    def _make(self, name: str, place: Place, make: Callable[..., None], umask: int = 0) -> bytes:
        with parent_of(place.path) as (parent, _), disk.umask(umask):
            make(dir_fd=parent)
        return self.names.entry(self._node, name, disk.lstat(place.path))[1]

    def _mkdir(self, mode: int, umask: int, name: str) -> bytes:
        place = self._place_to_create(name, directory=True)
        return self._make(name, place, partial(os.mkdir, name, mode & _PERMISSION_BITS), umask)

    def _mknod(self, mode: int, umask: int, name: str) -> bytes:
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            raise error(errno.EPERM)
        safe_mode = stat.S_IFMT(mode) | mode & _PERMISSION_BITS
        return self._make(name, self._place_to_create(name), partial(os.mknod, name, safe_mode), umask)

    def _symlink(self, name: str, destination: str) -> bytes:
        return self._make(name, self._place_to_create(name), partial(os.symlink, destination, name))

    def _link(self, existing: int, name: str) -> bytes:
        node = self._nodes[existing]
        source = self._place_to_change(path_of(node))
        if source.is_private != self._place_to_change(child_path(self._node, name)).is_private:
            raise error(errno.EXDEV)
        self._need(WRITE, source, "link to")  # the new name could be used to change it
        place = self._place_to_create(name)
        with parent_of(source.path) as (directory, old), parent_of(place.path) as (parent, _):
            os.link(old, name, src_dir_fd=directory, dst_dir_fd=parent, follow_symlinks=False)
        self._cache.drop_attributes(node)
        return self.names.entry(self._node, name, disk.lstat(place.path))[1]

    def _delete(self, name: str, delete: Callable[..., None], *, directory: bool) -> bytes:
        path = child_path(self._node, name)
        place = self._place_to_change(path)
        self._need_to_replace(path, place, "delete", directory=directory)
        self._before_replacing(place)
        with parent_of(place.path) as (parent, last):
            delete(last, dir_fd=parent)
        self._nodes.remove(self._node.children.get(name))
        return b""

    def _unlink(self, name: str) -> bytes:
        return self._delete(name, os.unlink, directory=False)

    def _rmdir(self, name: str) -> bytes:
        return self._delete(name, os.rmdir, directory=True)

    def _rename(self, new_parent: int, old_name: str, new_name: str) -> bytes:
        return self._rename2(new_parent, 0, old_name, new_name)

    def _rename2(self, new_parent: int, flags: int, old_name: str, new_name: str) -> bytes:
        if flags & ~_RENAME_NOREPLACE:
            raise error(errno.EINVAL)
        parent, node = self._nodes[new_parent], self._node.children.get(old_name)
        old_path, new_path = child_path(self._node, old_name), child_path(parent, new_name)
        old, new = self._place_to_change(old_path), self._place_to_change(new_path)
        if new.instead_of and not old.is_private:
            if self._places.is_state(new_path):
                raise error(errno.EXDEV)
            new = Place(new.instead_of)
        leaves_private_home = old.is_private and not new.is_private
        if leaves_private_home and not stat.S_ISREG(disk.lstat(old.path).st_mode):
            raise error(errno.EXDEV)  # `mv` then copies it, and each part is checked
        self._need_to_replace(old_path, old, "move")
        self._need_to_replace(new_path, new, "create", source=None if old.is_private else old.path)
        self._make_parents(new_path, new)
        self._before_replacing(old)
        self._before_replacing(new)
        if leaves_private_home:
            self._move_to_host(node, old.path, new.path, flags)
        else:
            self._move(old.path, new.path, flags)
        self._nodes.move(node, parent, new_name)
        return b""

    def _before_replacing(self, place: Place) -> None:
        if place.is_private:
            return
        original = os.path.realpath(place.path) if os.path.islink(place.path) else place.path
        # The agent may have made that link, and must not get lines of a file that it cannot read.
        if original == place.path or self._policy.allows(READ, original):
            self._withheld.replacing(place.path, original)

    def _move(self, old: str, new: str, flags: int) -> None:
        if self._withheld.is_at_risk(new, self._request.thread):
            with disk.itself(old) as descriptor:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    self._withheld.mend(new, descriptor)
        with parent_of(old) as (source, old_name), parent_of(new) as (destination, new_name):
            syscall("renameat2", source, os.fsencode(old_name), destination, os.fsencode(new_name), flags)
        self._files.moved(old, new)

    def _move_to_host(self, node: Node | None, old: str, new: str, flags: int) -> None:
        """By way of a copy, since the private file may have other names."""
        temporary = f"{os.path.dirname(new)}/.agentdeck-{os.urandom(6).hex()}"
        with closing_fd(self._open_regular(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)) as copy:
            try:
                with closing_fd(self._open_regular(old, os.O_RDONLY)) as source:
                    disk.copy(source, copy, _PERMISSION_BITS)
                self._move(temporary, new, flags)
            except OSError:
                disk.unlink(temporary)
                raise
            if node:
                node.identity = identity_of(os.fstat(copy))
                self._files.became_real(node, copy, new)
        disk.unlink(old)


def _on_files(policy: Policy) -> object:
    return policy.boundaries, [grant for grant in policy.grants if grant.kind is not AccessKind.NETWORK]
