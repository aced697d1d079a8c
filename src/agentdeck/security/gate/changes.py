"""The gate's operations that change a name or an attribute.

What it must keep true:
- A parent of a protected path cannot be moved, replaced or deleted.
- A file of the user's never becomes a private one, and no file is both.
- No device, setuid or setgid file can be made.
"""

import errno
import os
import stat
import time
from collections.abc import Callable
from functools import partial

from agentdeck.api.requests import AccessKind
from agentdeck.security.gate import disk, wire
from agentdeck.security.gate.cache import KernelCache
from agentdeck.security.gate.checks import Checks
from agentdeck.security.gate.disk import by_descriptor, error, parent_of
from agentdeck.security.gate.names import Names
from agentdeck.security.gate.nodes import Node, child_path, identity_of, path_of
from agentdeck.security.gate.open_files import OpenFiles
from agentdeck.security.gate.places import Place, Places
from agentdeck.security.gate.withheld import WithheldLines
from agentdeck.system.linux.libc import syscall
from agentdeck.system.nofollow import closing_fd, open_nofollow

READ, WRITE = AccessKind.READ, AccessKind.WRITE
_RENAME_NOREPLACE = 1


class Changes:
    def __init__(
        self,
        checks: Checks,
        owner: tuple[int, int],
        places: Places,
        names: Names,
        cache: KernelCache,
        files: OpenFiles,
        withheld: WithheldLines,
    ) -> None:
        self._checks, self._owner, self._places = checks, owner, places
        self._names, self._nodes, self._cache = names, names.nodes, cache
        self._files, self._withheld = files, withheld

    def setattr(
        self, valid: int, handle: int, size: int, atime: int, mtime: int, atime_ns: int, mtime_ns: int,
        mode: int, uid: int, gid: int,
    ) -> bytes:  # fmt: skip
        if (valid & wire.SET_UID and uid != self._owner[0]) or (
            valid & wire.SET_GID and gid != self._owner[1]
        ):
            raise error(errno.EPERM)
        node = self._checks.node
        with closing_fd(
            self._open_to_change(node, handle if valid & wire.SET_HANDLE else None)
        ) as descriptor:
            itself, before = by_descriptor(descriptor), os.fstat(descriptor)
            if valid & wire.SET_MODE:
                inherited = stat.S_ISGID if stat.S_ISDIR(before.st_mode) else 0  # there it runs nothing
                os.chmod(itself, mode & (disk.PERMISSION_BITS | inherited))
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
            return self._names.attributes(node, os.fstat(descriptor))

    def _open_to_change(self, node: Node, handle: int | None) -> int:
        if handle and self._files.by_handle[handle].kind is WRITE:
            return os.dup(self._files.descriptor(handle))
        if self._names.at_its_path(node):
            place = self._checks.place_to_change(path_of(node))
            self._checks.need(WRITE, place, "change")
            return open_nofollow(place.path, os.O_PATH | os.O_NOFOLLOW)
        if not node.handles:
            raise self._names.gone(node)
        file = self._files.any_of(node)  # `fchmod` and its like do not name the handle
        if file.path and file.kind is not WRITE:
            self._checks.need(WRITE, Place(file.path), "change")
        return os.dup(self._files.descriptor(node.handles[0]))

    def _make(self, name: str, place: Place, make: Callable[..., None], umask: int = 0) -> bytes:
        with parent_of(place.path) as (parent, _), disk.umask(umask):
            make(dir_fd=parent)
        return self._names.entry(self._checks.node, name, disk.lstat(place.path))[1]

    def mkdir(self, mode: int, umask: int, name: str) -> bytes:
        place = self._checks.place_to_create(name, directory=True)
        return self._make(name, place, partial(os.mkdir, name, mode & disk.PERMISSION_BITS), umask)

    def mknod(self, mode: int, umask: int, name: str) -> bytes:
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            raise error(errno.EPERM)
        safe_mode = stat.S_IFMT(mode) | mode & disk.PERMISSION_BITS
        return self._make(name, self._checks.place_to_create(name), partial(os.mknod, name, safe_mode), umask)

    def symlink(self, name: str, destination: str) -> bytes:
        return self._make(name, self._checks.place_to_create(name), partial(os.symlink, destination, name))

    def link(self, existing: int, name: str) -> bytes:
        node = self._nodes[existing]
        source = self._checks.place_to_change(path_of(node))
        if source.is_private != self._checks.place_to_change(child_path(self._checks.node, name)).is_private:
            raise error(errno.EXDEV)
        self._checks.need(WRITE, source, "link to")  # the new name could be used to change it
        place = self._checks.place_to_create(name)
        with parent_of(source.path) as (directory, old), parent_of(place.path) as (parent, _):
            os.link(old, name, src_dir_fd=directory, dst_dir_fd=parent, follow_symlinks=False)
        self._cache.drop_attributes(node)
        return self._names.entry(self._checks.node, name, disk.lstat(place.path))[1]

    def _delete(self, name: str, delete: Callable[..., None], *, directory: bool) -> bytes:
        path = child_path(self._checks.node, name)
        place = self._checks.place_to_change(path)
        self._checks.need_to_replace(path, place, "delete", directory=directory)
        self._before_replacing(place)
        with parent_of(place.path) as (parent, last):
            delete(last, dir_fd=parent)
        self._nodes.remove(self._checks.node.children.get(name))
        return b""

    def unlink(self, name: str) -> bytes:
        return self._delete(name, os.unlink, directory=False)

    def rmdir(self, name: str) -> bytes:
        return self._delete(name, os.rmdir, directory=True)

    def rename(self, new_parent: int, old_name: str, new_name: str) -> bytes:
        return self.rename2(new_parent, 0, old_name, new_name)

    def rename2(self, new_parent: int, flags: int, old_name: str, new_name: str) -> bytes:
        if flags & ~_RENAME_NOREPLACE:
            raise error(errno.EINVAL)
        parent, node = self._nodes[new_parent], self._checks.node.children.get(old_name)
        old_path, new_path = child_path(self._checks.node, old_name), child_path(parent, new_name)
        old, new = self._checks.place_to_change(old_path), self._checks.place_to_change(new_path)
        if new.instead_of and not old.is_private:
            if self._places.is_state(new_path):
                raise error(errno.EXDEV)
            new = Place(new.instead_of)
        leaves_private_home = old.is_private and not new.is_private
        if leaves_private_home and not stat.S_ISREG(disk.lstat(old.path).st_mode):
            raise error(errno.EXDEV)  # `mv` then copies it, and each part is checked
        self._checks.need_to_replace(old_path, old, "move")
        self._checks.need_to_replace(new_path, new, "create", source=None if old.is_private else old.path)
        self._checks.make_parents(new_path, new)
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
        if original == place.path or self._checks.policy.allows(READ, original):
            self._withheld.replacing(place.path, original)

    def _move(self, old: str, new: str, flags: int) -> None:
        if self._withheld.is_at_risk(new, self._checks.request.thread):
            with disk.itself(old) as descriptor:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    self._withheld.mend(new, descriptor)
        with parent_of(old) as (source, old_name), parent_of(new) as (destination, new_name):
            syscall("renameat2", source, os.fsencode(old_name), destination, os.fsencode(new_name), flags)
        self._files.moved(old, new)

    def _move_to_host(self, node: Node | None, old: str, new: str, flags: int) -> None:
        """By way of a copy, since the private file may have other names."""
        temporary = f"{os.path.dirname(new)}/.agentdeck-{os.urandom(6).hex()}"
        with closing_fd(
            self._files.open_regular(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        ) as copy:
            try:
                with closing_fd(self._files.open_regular(old, os.O_RDONLY)) as source:
                    disk.copy(source, copy)
                self._move(temporary, new, flags)
            except OSError:
                disk.unlink(temporary)
                raise
            if node:
                self._cache.unwatch(node)  # any watch is of the private file
                node.identity = identity_of(os.fstat(copy))
                self._files.became_real(node, copy, new)
        disk.unlink(old)
