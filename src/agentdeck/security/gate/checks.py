"""What an operation of the gate needs before it may go on, and on which file it then acts.

An operation that needs the user's answer raises `Held`. Once the user allows it, the server runs it again
from the start, with that access marked as approved. So every check has to come before the first change.
"""

import errno
import os
from contextlib import suppress
from pathlib import PurePath

from agentdeck.api.requests import AccessKind, Ruling
from agentdeck.security.gate import disk
from agentdeck.security.gate.access import Access, GatePolicy
from agentdeck.security.gate.disk import error
from agentdeck.security.gate.names import Names
from agentdeck.security.gate.nodes import Node, child_path
from agentdeck.security.gate.places import Place, Places
from agentdeck.security.gate.wire import Request
from agentdeck.system.linux import procfs
from agentdeck.system.nofollow import make_dirs

WRITE = AccessKind.WRITE


class Held(Exception):
    """The operation needs the user's answer, and is to be run again afterwards."""

    def __init__(self, access: Access) -> None:
        self.access = access


class Checks:
    """For the request that is being carried out."""

    request: Request
    approved: frozenset[Access]

    def __init__(self, gate_policy: GatePolicy, places: Places, names: Names) -> None:
        self.policy = gate_policy.current  # the last one that the gate has caught up with
        self._gate_policy = gate_policy
        self._places = places
        self._names = names

    @property
    def node(self) -> Node:
        return self._names.nodes[self.request.node]

    def need(self, kind: AccessKind, place: Place, verb: str, **more: bool | str | None) -> Ruling | None:
        """Returns the standing answer, if that is what allows it."""
        if place.is_private:
            return None
        access = Access(kind, place.path, verb, self.request.thread, **more)  # type: ignore[arg-type]
        ruling = self._gate_policy.check(access)
        if ruling is None and access not in self.approved:
            raise Held(access)
        if ruling and not ruling.allowed:
            raise error(errno.EACCES)
        return ruling

    def place_to_change(self, path: str) -> Place:
        """A change to some copies is meant for the real file, as to a start-up file under a wider grant."""
        place = self._names.place(path)
        if place.instead_of and self._places.stands_in(path, place, self.policy):
            self.need(WRITE, Place(os.path.realpath(place.instead_of)), "change")
            return Place(place.instead_of)
        if not self._places.private_side(path) or self._places.is_state(path):
            return place
        if place.instead_of and self._need_start_up_file(place.instead_of):
            return Place(place.instead_of)
        if path.endswith(".lock") and (locked := self._names.place(path.removesuffix(".lock")).instead_of):
            self._need_start_up_file(locked)  # whoever takes the lock is about to read it, and to replace it
        return place

    def _need_start_up_file(self, theirs: str) -> bool:
        """Returns whether it is one, under a wider grant."""
        real = os.path.realpath(theirs)
        if not any(self._places.is_start_up_in_grant(each, self.policy) for each in {theirs, real}):
            return False
        self.need(WRITE, Place(real), "change")
        return True

    def need_to_replace(self, path: str, place: Place, verb: str, **more: bool | str | None) -> None:
        if not place.is_private and self.policy.is_pinned(place.path):
            raise error(errno.EACCES)
        if path in self._places.anchors:
            raise error(errno.EBUSY)
        self.need(WRITE, place, verb, **more)

    def place_to_create(self, name: str, *, directory: bool = False, draft: bool = False) -> Place:
        """A `draft` may be private until it is renamed, if it is named like one."""
        path = child_path(self.node, name)
        place = self.place_to_change(path)
        try:
            self.need_to_replace(path, place, "create", directory=directory)
        except Held:
            if not (draft and self._is_draft(path, place)):
                raise
            place = Place(str(self._places.private_side(path)), place.path)
        self.make_parents(path, place)
        return place

    def _is_draft(self, path: str, place: Place) -> bool:
        by_name = self._places.is_replacement(path) and not disk.find(place.path)
        return by_name and (".tmp." in os.path.basename(path) or self.program() == b"sed")

    def make_parents(self, path: str, place: Place) -> None:
        """In the home, a directory that the agent sees may be missing on the side where the entry goes."""
        if self._places.private_side(path) and not disk.find(os.path.dirname(place.path)):
            self._names.status(os.path.dirname(path))
            with disk.umask(0o022):
                os.close(make_dirs(PurePath(place.path).parent))

    def program(self) -> bytes:
        with suppress(OSError):
            return procfs.read(self.request.thread, "comm").strip()
        return b""
