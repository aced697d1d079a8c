"""Names and attributes. These are never held, so a probe for a missing file raises no prompt."""

import errno
import os
import stat
from contextlib import suppress

from agentdeck.security.gate import disk, wire
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.gate.cache import CACHE_SECONDS, KernelCache
from agentdeck.security.gate.nodes import Node, Nodes, child_path, identity_of, path_of
from agentdeck.security.gate.open_files import OpenFiles
from agentdeck.security.gate.places import SPLIT_TREE, Place, Places

_NOBODY = 65534
# That a name is missing is remembered only for these, which searches look for everywhere, and for dot-state.
_PROBED_NAMES = frozenset({".git", ".gitignore", ".ignore", ".rgignore", ".fdignore", ".jj"})
_MAX_MISSING = 256  # of one directory
_FOR_GOOD = 1 << 30  # seconds
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Names:
    def __init__(
        self,
        gate_policy: GatePolicy,
        owner: tuple[int, int],
        places: Places,
        cache: KernelCache,
        files: OpenFiles,
    ) -> None:
        self._gate_policy = gate_policy
        self._owner = owner
        self._places = places
        self._cache = cache
        self._files = files
        self._user = os.getuid()
        self.nodes = Nodes()

    def place(self, path: str) -> Place:
        return self._places.of(path, self._gate_policy.current)

    def status(self, path: str, place: Place | None = None) -> os.stat_result:
        """Of what the agent finds at a path of the gate's."""
        place, policy = place or self.place(path), self._gate_policy.current
        anchor = self._places.anchors.get(path)
        try:
            if not place.is_private and policy.boundaries.is_hidden(place.path):
                raise disk.error(errno.ENOENT)
            status = disk.lstat(place.path)
        except OSError:
            if anchor or self._places.leads_to_grant(place, policy):
                return self._made_up(path, anchor or stat.S_IFDIR)
            raise
        return self._made_up(path, anchor) if anchor and anchor != stat.S_IFMT(status.st_mode) else status

    def look_up(self, parent: Node, name: str) -> bytes:
        self._cache.count_lookup()
        self._watch(parent)
        path = child_path(parent, name)
        try:
            return self.entry(parent, name, self.status(path))[1]
        except FileNotFoundError:
            if not self._places.is_fixed(path):
                self._remove(parent.children.get(name))
            is_probe = name in _PROBED_NAMES or self.place(path).is_private
            if is_probe and parent.watches and len(parent.missing) < _MAX_MISSING:
                parent.missing |= {name}
                return wire.no_entry_reply(CACHE_SECONDS)
            raise

    def entry(self, parent: Node, name: str, status: os.stat_result) -> tuple[Node, bytes]:
        known = parent.children.get(name)
        if known and (self.is_another_file(known, status) or known.file_type != stat.S_IFMT(status.st_mode)):
            self._remove(known)
        node = self.nodes.look_up(parent, name, status.st_mode)
        node.identity = identity_of(status)
        path = path_of(node)
        if parent.watches and self._is_worth_a_watch(node, status) and self._watch(node):
            with suppress(OSError):  # it may have changed before the watch began
                status = self.status(path) if identity_of(self.status(path)) == node.identity else status
        seconds = self._seconds_for(node, status)
        node.is_remembered = bool(node.told or (node.watches and parent.watches))
        name_seconds = _FOR_GOOD if path in self._places.anchors else CACHE_SECONDS * node.is_remembered
        return node, wire.entry_reply(node.number, status, self._owner_of(status), name_seconds, seconds)

    def is_another_file(self, node: Node, status: os.stat_result) -> bool:
        """Whether the node has to stay with the file that it had, which is no longer at its path."""
        in_use = node.handles or node.watches
        return bool(in_use) and identity_of(status) != node.identity and not self._is_fixed(node)

    def at_its_path(self, node: Node) -> os.stat_result | None:
        """None if the host has deleted or replaced it."""
        try:
            status = self.status(path_of(node))
        except OSError as error:
            if error.errno not in _GONE:
                raise
            return None
        is_same = node.file_type == stat.S_IFMT(status.st_mode) and not self.is_another_file(node, status)
        return status if is_same else None

    def get_attributes(self, node: Node) -> bytes:
        status = self.at_its_path(node)
        if status:
            return self.attributes(node, status)
        if not node.handles:
            raise self.gone(node)
        node.told = None
        status = os.fstat(self._files.any_of(node).descriptor)
        return wire.attributes_reply(status, self._owner_of(status), 0)

    def attributes(self, node: Node, status: os.stat_result) -> bytes:
        return wire.attributes_reply(status, self._owner_of(status), self._seconds_for(node, status))

    def gone(self, node: Node) -> OSError:
        """ESTALE makes the kernel look the name up again, where it has one."""
        looked_up = node.file_type != stat.S_IFDIR or node.is_remembered or (node.path and self._exists(node))
        return disk.error(errno.ESTALE if looked_up and not self._is_fixed(node) else errno.ENOENT)

    def forget(self, number: int, lookups: int) -> None:
        if node := self.nodes.forget(number, lookups):
            self._cache.unwatch(node)

    def listing(self, path: str) -> list[bytes]:
        status = self.status(path)
        found = {".": (status.st_ino, stat.S_IFDIR), "..": (status.st_ino, stat.S_IFDIR)}
        place = self.place(path)
        if self._places.is_split(path):
            for side in self._places.both_sides(path):
                with suppress(OSError):
                    self._add_existing(found, path, [entry[0] for entry in disk.entries(side)])
        elif status.st_dev:
            is_hidden = self._gate_policy.current.boundaries.is_hidden
            for name, inode, file_type in disk.entries(place.path):
                if place.is_private or not is_hidden(f"{place.path.rstrip('/')}/{name}"):
                    found[name] = (inode, file_type)
        if path in self._places.anchors:
            below = [each for each in list(self._places.anchors) if os.path.dirname(each) == path]
            self._add_existing(found, path, list(map(os.path.basename, below)))
        return wire.listing((name, *found[name]) for name in found)

    def catch_up(self) -> None:
        """Passes on to the kernel what has changed on the host."""
        changes = self._cache.changes()
        if changes is None:
            self.doubt_all(names=True)
            return
        for directory, name, is_of_entry in {
            (directory, change.name, change.is_creation or change.is_arrival or change.is_removal)
            for directory, change in changes
        }:
            node = directory.children.get(name)
            if is_of_entry or not name:
                self._cache.drop_attributes(directory)
            if node:
                self._cache.drop_attributes(node)
            if is_of_entry:
                self._check_name(directory, name)

    def doubt_all(self, *, names: bool = False) -> None:
        """The kernel then asks for each one's attributes again, and so learns if it is gone."""
        for node in list(self.nodes.by_number.values()):
            node.end_shortcuts()
            self._cache.drop_attributes(node)
            if node.file_type == stat.S_IFDIR:
                node.content = None
            for name in node.children.copy() if names else ():
                self._check_name(node, name)
            for name in node.missing if names or self._places.private_side(f"{node.path}/") else ():
                self._check_name(node, name)

    def _check_name(self, directory: Node, name: str) -> None:
        """Fresh attributes do not help where the kernel would never ask, or would ask about an open file."""
        node = directory.children.get(name)
        if name in directory.missing:
            directory.missing -= {name}
            if not node:  # or else the agent has made it
                self._cache.drop_name(directory, name)
        if node and node.is_remembered and not self._is_fixed(node):
            with suppress(OSError):
                is_plain = node.file_type != stat.S_IFDIR and not node.handles
                if not self.at_its_path(node) and (not is_plain or self._exists(node)):
                    self._remove(node)
                    self._cache.drop_name(directory, name)

    def _remove(self, node: Node | None) -> None:
        for each in node.and_below() if node else ():
            self._cache.drop_attributes(each)
        self.nodes.remove(node)

    def _is_worth_a_watch(self, node: Node, status: os.stat_result) -> bool:
        """A directory, or a file with several names that is wanted again. A fixed node may change files."""
        if node.file_type == stat.S_IFREG:
            return status.st_nlink > 1 and node.lookups > 1 and not self._is_fixed(node)
        return node.file_type == stat.S_IFDIR

    def _watch(self, node: Node) -> bool:
        """Returns whether the watch is new."""
        if node.watches or not self._cache.events or not node.path or node.path == SPLIT_TREE:
            return False
        is_split = self._places.is_split(node.path)
        self._cache.watch(
            node, self._places.both_sides(node.path) if is_split else [self.place(node.path).path]
        )
        return bool(node.watches)

    def _seconds_for(self, node: Node, status: os.stat_result) -> int:
        """Programs resolve the path of the worktree all the time, so its parents always hold for a second."""
        seconds = self._cache.seconds_for(node, status) if status.st_dev else 0
        return seconds or int(node.file_type == stat.S_IFDIR and node.path in self._places.anchors)

    def _add_existing(self, found: dict[str, tuple[int, int]], directory: str, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):
                status = self.status(f"{directory}/{name}")
                found[name] = (status.st_ino, stat.S_IFMT(status.st_mode))

    def _exists(self, node: Node) -> bool:
        return bool(node.path and disk.find(self.place(node.path).path))

    def _is_fixed(self, node: Node) -> bool:
        return bool(node.path and self._places.is_fixed(node.path))

    def _owner_of(self, status: os.stat_result) -> tuple[int, int]:
        """The kernel refuses every write to what nobody owns. Where others may write, the host decides."""
        is_ours = status.st_uid == self._user or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return self._owner if is_ours else (_NOBODY, _NOBODY)

    def _made_up(self, path: str, file_type: int) -> os.stat_result:
        """It is on no device."""
        times = dict.fromkeys(("st_atime_ns", "st_mtime_ns", "st_ctime_ns", "st_blocks"), 0)
        inode = hash(path) % (1 << 31) + 1
        return os.stat_result((file_type | 0o755, inode, 0, 1, self._user, 0, 0, 0, 0, 0), times)
