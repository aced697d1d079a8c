"""Where each path of the gate is on disk: among the user's files, or in the agent's private home.

The gate has two trees. The plain one mirrors the host. The one below `SPLIT_TREE` serves the home and the
other split directories, where the user's entries lie beside the agent's own. An entry of a split directory
in the home, with all below it, is the first of these that applies:

1. Private, if it is the agent's state or is hidden.
2. The user's, if it has a grant of its own, or may be written under a wider one. What is granted is real.
3. Private, if a rule keeps it so, such as a history or a copy without secrets.
4. On the side that has it. If both or neither have it, a tool's dot-state is private: a name with a dot in
   the home, or any name in such a directory. All else is the user's, so making it is asked about.

In a bare home, all is private that no grant covers. And in either tree, a file that the user's shell sources
is shown as a copy without its secrets, until a grant covers it.

Real mounts lie on top of both trees. The kernel detaches a mount if a name on the way to it turns out to
be gone or another file. So those names are *anchors*, which the gate makes up if it has to.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from agentdeck.api.requests import AccessKind
from agentdeck.security.gate import disk
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.policy.rules import Policy

SPLIT_TREE = "/.agentdeck-split"
_MAX_REMEMBERED = 16_384

# How sed and the agents' own tools name the file that they are about to rename over another.
_REPLACEMENT = re.compile(r"sed[A-Za-z0-9]{6}|.+\.tmp\.[0-9a-f.]{8,}")


class SplitDirectories(Struct, frozen=True, kw_only=True):
    home: str = "/"
    private_home: str = "/"
    on_host: Mapping[str, str] = {}  # each of them, and where its symlinks lead
    above_checkout: frozenset[str] = frozenset()  # split only so that tools can look upward in passing
    kept: frozenset[str] = frozenset()  # private until granted
    kept_patterns: tuple[str, ...] = ()
    copies: Mapping[str, str] = {}  # files that are shown without their secrets -> that copy on disk
    state: tuple[str, ...] = ()  # the agent's own
    is_bare: bool = False
    copies_are_writable: bool = True  # or else a change to one is meant for the user's file


class Place(NamedTuple):
    path: str  # on disk
    instead_of: str | None = None  # if it is private: the user's file of that name

    @property
    def is_private(self) -> bool:
        return self.instead_of is not None


class Places:
    """`anchor` and `follow` may be called from any thread."""

    def __init__(self, split: SplitDirectories | None = None) -> None:
        self.split = split or SplitDirectories()
        self.anchors: dict[str, int] = {}  # path -> type of file
        self.links: dict[str, str] = {}  # anchors that are symlinks of the sandbox's own
        self.followed: set[str] = set()
        self.scrubbed: dict[str, str] = {}  # files among the user's others -> their copies without secrets
        self._users_folders: dict[str, str] = {}  # where nothing can be private -> its place on disk

    def anchor(self, path: str, *, is_directory: bool) -> None:
        """Something is going to be mounted there."""
        self.anchors[path] = stat.S_IFDIR if is_directory else stat.S_IFREG
        while (path := os.path.dirname(path)) != "/":
            self.anchors[path] = stat.S_IFDIR

    def anchor_link(self, path: str, text: str) -> None:
        self.anchor(os.path.dirname(path), is_directory=True)
        self.links[path], self.anchors[path] = text, stat.S_IFLNK

    def follow(self, path: str) -> None:
        """It is going to be mounted elsewhere, so the kernel will never look it up again."""
        while path != "/":
            self.followed.add(path)
            path = os.path.dirname(path)

    def is_fixed(self, path: str) -> bool:
        """Whether its node has to stay, whatever becomes of the file."""
        return path in self.anchors or path in self.followed or self.is_split(path)

    def is_split(self, path: str) -> bool:
        return path.startswith(SPLIT_TREE) and path[len(SPLIT_TREE) :] in self.split.on_host

    def lists_in_passing(self, path: str) -> bool:
        return path.removeprefix(SPLIT_TREE) in self.split.above_checkout

    def of(self, path: str, policy: Policy) -> Place:
        place = self._side_of(path, policy)
        copy = self.scrubbed.get(place.path)
        return Place(copy, place.path) if copy and self._shows_copy(place.path, policy) else place

    def stands_in(self, path: str, place: Place, policy: Policy) -> bool:
        """Whether a change to a private place is meant for the user's file of that name."""
        if not place.instead_of or self.is_state(path):
            return False
        if place.instead_of in self.scrubbed:
            return True
        return not self.split.copies_are_writable and (
            os.path.isfile(place.instead_of) or within_any(place.instead_of, policy.boundaries.start_up)
        )

    def _shows_copy(self, theirs: str, policy: Policy) -> bool:
        """A grant to read the whole home leaves it, as it does the other copies."""
        if not os.path.lexists(theirs) or policy.prohibition(AccessKind.READ, theirs):
            return False
        return not any(
            grant.allowed
            and policy.covers(grant, AccessKind.READ, theirs)
            and (grant.kind is AccessKind.WRITE or not within(self.split.home, grant.target))
            for grant in policy.grants
        )

    def _side_of(self, path: str, policy: Policy) -> Place:
        folder, _, name = path.rpartition("/")
        if real := self._users_folders.get(folder):
            return Place(f"{real}/{name}")
        if not within(path, SPLIT_TREE):
            return Place(path)
        path, split = path[len(SPLIT_TREE) :] or "/", self.split
        if path in split.on_host:
            return self._of_split_directory(path, policy)
        entry = path
        while (directory := os.path.dirname(entry)) not in split.on_host:
            if directory == "/":
                return Place(path)
            entry = directory
        real = split.on_host[directory]
        theirs, their_entry = real + path[len(directory) :], real + entry[len(directory) :]
        if within(path, split.home) and self._may_be_private(entry):
            is_private = self._is_private(entry, their_entry, theirs, policy)
            return Place(self._in_private_home(path), theirs) if is_private else Place(theirs)
        if path != entry:
            if len(self._users_folders) >= _MAX_REMEMBERED:
                self._users_folders.clear()
            self._users_folders[folder] = os.path.dirname(theirs)
        return Place(theirs)

    def both_sides(self, path: str) -> list[str]:
        """The directories on disk whose entries a split directory has."""
        path = path[len(SPLIT_TREE) :]
        ours = [self._in_private_home(path)] if within(path, self.split.home) else []
        return [self.split.on_host[path], *ours]

    def private_side(self, path: str) -> str | None:
        """Where the private home would have it, if it could."""
        inside = (
            within(path, SPLIT_TREE + self.split.home) and path.rpartition("/")[0] not in self._users_folders
        )
        return self._in_private_home(path[len(SPLIT_TREE) :]) if inside else None

    def is_state(self, path: str) -> bool:
        return self._is_state(path.removeprefix(SPLIT_TREE))

    def is_replacement(self, path: str) -> bool:
        """It may start out private, so that the user is asked about the file that it is to replace."""
        directory, name = os.path.split(path)
        return self.is_split(directory) and bool(self.private_side(path) and _REPLACEMENT.fullmatch(name))

    def leads_to_grant(self, place: Place, policy: Policy) -> bool:
        """Whether it is a private directory that has to exist, since something of the user's is below it."""
        theirs = place.instead_of
        return bool(theirs and os.path.isdir(theirs)) and any(
            target != theirs and within(target, str(theirs)) for target in _granted(policy)
        )

    def is_start_up_in_grant(self, theirs: str, policy: Policy) -> bool:
        """Whether the user's file would be writable, if it were not one that the host runs by itself."""
        roots = (root for root in policy.boundaries.start_up if within(theirs, root))
        return any(_may_write(os.path.dirname(root), policy) for root in roots)

    def _of_split_directory(self, path: str, policy: Policy) -> Place:
        theirs = self.split.on_host[path]
        if os.path.isdir(theirs) or not within(path, self.split.home):
            return Place(theirs)
        ours = self._in_private_home(path)
        return Place(theirs) if _may_write(theirs, policy) and not disk.find(ours) else Place(ours, theirs)

    def _may_be_private(self, entry: str) -> bool:
        is_named = entry in self.split.kept or self._is_dot_state(entry) or self._is_state(entry)
        return is_named or self.split.is_bare or bool(disk.find(self._in_private_home(entry)))

    def _is_dot_state(self, entry: str) -> bool:
        return entry.startswith(".", len(self.split.home) + 1)

    def _is_private(self, entry: str, their_entry: str, theirs: str, policy: Policy) -> bool:
        split = self.split
        is_dot_state = self._is_dot_state(entry)
        if policy.boundaries.is_hidden(their_entry):
            return is_dot_state or split.is_bare
        is_state = self._is_state(entry)
        is_kept = entry in split.kept or any(fnmatchcase(entry, each) for each in split.kept_patterns)
        if split.is_bare:
            if not is_state and os.path.lexists(their_entry) and policy.allows(AccessKind.READ, their_entry):
                return False
        elif not is_state and not is_kept:
            has_ours, has_theirs = bool(disk.find(self._in_private_home(entry))), os.path.lexists(their_entry)
            if not (is_dot_state if has_ours == has_theirs else has_ours):
                return False
        if not (granted := list(_granted(policy))):
            return True
        if theirs == their_entry and os.path.islink(theirs) and os.path.realpath(theirs) in granted:
            return False
        if any(within(theirs, target) and within(target, their_entry) for target in granted):
            return False
        return is_state or not _may_write(theirs, policy)

    def _is_state(self, path: str) -> bool:
        """With its locks, backups and temporary files."""
        state = self.split.state
        return within_any(path, state) or any(path.startswith(f"{each}.") for each in state)

    def _in_private_home(self, path: str) -> str:
        return self.split.private_home + path[len(self.split.home) :]


def _granted(policy: Policy) -> Iterator[str]:
    return (
        grant.target
        for grant in policy.grants
        if grant.allowed and grant.kind is not AccessKind.NETWORK and not grant.listing
    )


def _may_write(path: str, policy: Policy) -> bool:
    return policy.allows(AccessKind.WRITE, path, directory=os.path.isdir(path))
