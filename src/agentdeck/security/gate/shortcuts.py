"""Lets a search open thousands of files without a ruling for each.

Once a thread has opened many files under one ruling, that ruling is reused for it: for a file or a directory
that it has allowed before, and for the files beside one, if no rule tells them apart.

What it must keep true:

- A change of policy ends every shortcut, and so does an edit of the configuration that is yet to be read.
  A rename ends those of what it moves.
- A file that is named like credentials, or that any rule names, gets a ruling of its own.
- The file is still opened on the host, and compared with what the kernel has of it.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterable

from agentdeck.api.requests import AccessKind, Ruling
from agentdeck.security.gate import disk, wire
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.gate.cache import KernelCache
from agentdeck.security.gate.nodes import Node, path_of, version_of
from agentdeck.security.gate.open_files import MAX_OPEN_FILES, OpenFiles
from agentdeck.security.gate.places import Place, Places
from agentdeck.security.policy.boundaries import named_like_credentials
from agentdeck.security.policy.rules import Policy
from agentdeck.system.linux.openat2 import nofollow_opener

_CHECKED_OPENS = 64  # the policy looks for secrets in the first files that a thread opens
_MAX_THREADS = 4096
_MAX_SENT_AHEAD = 128 << 10  # bytes; as much as the kernel would read ahead
_READ = AccessKind.READ

_open_for_reading = nofollow_opener(os.O_RDONLY | disk.CAUTIOUS)


class Shortcuts:
    """Those under one policy."""

    def __init__(
        self,
        gate_policy: GatePolicy,
        policy: Policy,
        places: Places,
        copied: Iterable[str],
        cache: KernelCache,
        files: OpenFiles,
    ) -> None:
        """`copied` are the user's files of which the agent has had a copy."""
        self._gate_policy, self._policy = gate_policy, policy
        self._places, self._copied = places, copied
        self._cache, self._files = cache, files
        self._readers: dict[Ruling, set[int]] = {}  # the threads that may reuse it
        self._opens: Counter[int] = Counter()  # by thread
        self._folders_with_rules: set[str] | None = None

    def note(self, node: Node, place: Place, ruling: Ruling | None, thread: int) -> None:
        """It has been opened for reading, by a standing answer or since it is private."""
        node.checked_as, node.on_disk = None if place.is_private else place.path, os.fsencode(place.path)
        node.readers = self._readers.setdefault(ruling, set()) if ruling else set()
        if not ruling or node.file_type == stat.S_IFDIR:
            return
        if len(self._opens) > _MAX_THREADS:
            self._opens.clear()
        self._opens[thread] += 1
        if self._opens[thread] >= _CHECKED_OPENS:
            node.readers.add(thread)
            if node.parent and self._is_like_its_neighbours(node, place):
                node.parent.readers_of_files = node.readers, os.path.dirname(place.path)

    def open(self, node: Node, thread: int) -> tuple[int, int] | None:
        """The handle and the flags for the reply, or None if it has to take the long way."""
        files, is_new = self._files, node.readers is None
        if is_new and not self._take_neighbours_ruling(node, thread):
            return None
        if (
            not self._may_reuse(node, thread)
            or files.has_locks(node)
            or len(files.by_handle) >= MAX_OPEN_FILES
        ):
            return None
        descriptor = _open_for_reading(node.on_disk)
        if descriptor < 0:
            return None
        status = os.fstat(descriptor)
        version, how = version_of(status), wire.KEEP_CACHE | wire.NO_FLUSH
        if version != node.content:
            if version != node.told or node.handles:
                os.close(descriptor)
                return None
            node.content = version
            if node.checked_as:
                self._gate_policy.opened_unchecked(node.checked_as)
            if status.st_size > _MAX_SENT_AHEAD or not self._cache.fill(node, descriptor, status.st_size):
                how = wire.NO_FLUSH
        return files.add(descriptor, node, _READ, node.checked_as, self._policy), how

    def keeps_listing(self, node: Node, thread: int) -> bool:
        """Whether the thread may have the listing that the kernel has kept, and that is still right."""
        if not (node.checked_as and node.watches and self._may_reuse(node, thread)):
            return False
        status = disk.find(node.checked_as)
        return status is not None and version_of(status) == node.content

    def _may_reuse(self, node: Node, thread: int) -> bool:
        if node.readers is None:
            return False
        return not node.checked_as or (thread in node.readers and not self._gate_policy.is_behind())

    def _take_neighbours_ruling(self, node: Node, thread: int) -> bool:
        if not (node.path and node.parent and node.parent.readers_of_files):
            return False
        (readers, folder), name = node.parent.readers_of_files, node.path.rpartition("/")[2]
        if thread not in readers or named_like_credentials(name) or self._places.is_fixed(node.path):
            return False
        node.readers, node.checked_as = readers, f"{folder}/{name}"
        node.on_disk = os.fsencode(node.checked_as)
        return True

    def _is_like_its_neighbours(self, node: Node, place: Place) -> bool:
        if self._folders_with_rules is None:
            policy = self._policy
            named = (
                *policy.boundaries.named_paths(),
                *(each.target for each in policy.grants),
                *self._copied,
            )
            self._folders_with_rules = {os.path.dirname(path).lower() for path in named}
        path = path_of(node)
        return not (
            os.path.dirname(place.path).lower() in self._folders_with_rules
            or self._places.private_side(path)
            or self._places.is_split(os.path.dirname(path))
        )
