"""The kernel knows files by number; the policy knows them by path."""

import errno
import itertools
import os
import stat
from collections.abc import Iterator

from agentdeck.security.gate.wire import ROOT_NODE

Identity = tuple[int, int]  # device, inode
Version = tuple[int, int, int, int]  # differs once a file has been changed or replaced


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def version_of(status: os.stat_result) -> Version:
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


class Node:
    """One inode of the kernel's.

    It stands for a path, so a file that the host replaces stays current. While the file is open, it
    stands for that very file: a replacement gets another node, and this one loses its path.
    """

    # What the kernel has cached of it
    is_remembered = False  # its name
    told: Version | None = None  # its attributes
    content: Version | None = None  # its pages, or its listing
    watches: tuple[int, ...] = ()  # of a directory, or of a file with several names
    is_unwatchable = False
    missing: frozenset[str] = frozenset()  # names that it is known to lack

    # For opening it again without asking the policy
    readers: set[int] | None = None  # threads
    checked_as: str | None = None  # the user's file; None for a private one, which any thread may read
    on_disk = b""
    readers_of_files: tuple[set[int], str] | None = None  # of a directory: threads, and its place on disk

    def __init__(self, number: int, parent: "Node | None", path: str, file_type: int) -> None:
        self.number = number
        self.parent = parent
        self.path: str | None = path  # None once it has been deleted or replaced
        self.file_type = file_type
        self.identity: Identity | None = None
        self.children: dict[str, Node] = {}
        self.handles: list[int] = []
        self.lookups = 0

    def end_shortcuts(self) -> None:
        self.readers = self.readers_of_files = None

    def and_below(self) -> Iterator["Node"]:
        """Parents first."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.children.values()


class Nodes:
    def __init__(self) -> None:
        self.by_number = {ROOT_NODE: Node(ROOT_NODE, None, "/", stat.S_IFDIR)}
        self._fresh = itertools.count(ROOT_NODE + 1)

    def __getitem__(self, number: int) -> Node:
        if number not in self.by_number:
            raise OSError(errno.ESTALE, "forgotten")
        return self.by_number[number]

    def look_up(self, parent: Node, name: str, mode: int) -> Node:
        node = parent.children.get(name)
        if not node or node.file_type != stat.S_IFMT(mode):
            self.remove(node)
            node = Node(next(self._fresh), parent, child_path(parent, name), stat.S_IFMT(mode))
            self.by_number[node.number] = parent.children[name] = node
        node.lookups += 1
        return node

    def forget(self, number: int, lookups: int) -> Node | None:
        """Returns the node, if that was its end."""
        node = self.by_number.get(number)
        if not node or number == ROOT_NODE:
            return None
        node.lookups -= lookups
        if node.lookups > 0:
            return None
        self.remove(node)
        return self.by_number.pop(number)

    def remove(self, node: Node | None) -> None:
        if node and node.parent and node.path:
            del node.parent.children[os.path.basename(node.path)]
            for each in list(node.and_below()):
                each.path, each.children = None, {}
                each.end_shortcuts()

    def move(self, node: Node | None, parent: Node, name: str) -> None:
        self.remove(parent.children.get(name))
        if node and node.parent and node.path:
            old, new = node.path, child_path(parent, name)
            del node.parent.children[os.path.basename(old)]
            node.parent, parent.children[name] = parent, node
            for each in node.and_below():
                each.path = new + path_of(each)[len(old) :]
                each.end_shortcuts()


def path_of(node: Node) -> str:
    if node.path is None:
        raise OSError(errno.ENOENT, "deleted")
    return node.path


def child_path(parent: Node, name: str) -> str:
    return f"{path_of(parent).rstrip('/')}/{name}"
