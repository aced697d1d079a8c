"""The kernel knows files by number; the policy knows them by path."""

import errno
import itertools
import stat

from msgspec import Struct

from agentdeck.security.gate.wire import ROOT_NODE
from agentdeck.security.policy.boundaries import within


class _Node(Struct):
    path: str | None  # None once it has been deleted or replaced
    file_type: int
    lookups: int = 0


class Nodes:
    """A number stands for a path, not an inode, so a file that the host replaces stays current."""

    def __init__(self) -> None:
        self._nodes = {ROOT_NODE: _Node("/", stat.S_IFDIR, 1)}
        self._numbers = {"/": ROOT_NODE}
        self._fresh = itertools.count(ROOT_NODE + 1)

    def path(self, number: int) -> str:
        node = self._nodes.get(number)
        if not node or node.path is None:
            raise OSError(errno.ENOENT, "deleted")
        return node.path

    def has_type(self, number: int, mode: int) -> bool:
        return self._nodes[number].file_type == stat.S_IFMT(mode)

    def look_up(self, path: str, mode: int) -> int:
        number = self._numbers.get(path)
        if number is None or not self.has_type(number, mode):
            self.remove(path)
            number = self._numbers[path] = next(self._fresh)
            self._nodes[number] = _Node(path, stat.S_IFMT(mode))
        self._nodes[number].lookups += 1
        return number

    def forget(self, number: int, lookups: int) -> None:
        if (node := self._nodes.get(number)) and number != ROOT_NODE:
            node.lookups -= lookups
            if node.lookups <= 0:
                self.remove(node.path)
                del self._nodes[number]

    def remove(self, path: str | None) -> None:
        if path in self._numbers:
            self._nodes[self._numbers.pop(path)].path = None

    def move(self, old: str, new: str) -> None:
        self.remove(new)
        number = self._numbers.get(old)
        is_file = number is not None and not self.has_type(number, stat.S_IFDIR)
        for path in [old] if is_file else [path for path in self._numbers if within(path, old)]:
            moved = new + path[len(old) :]
            self.remove(moved)
            self._numbers[moved] = self._numbers.pop(path)
            self._nodes[self._numbers[moved]].path = moved
