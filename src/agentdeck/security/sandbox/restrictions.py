"""Makes `hide`, `deny` and `read_only` hold for what a sandbox shows without the gate.

The gate asks the policy about each file. A toolchain, a directory on PATH and a copy in the private home do
not, so another mount is laid over them. That works the same at the start and after an edit of the rules.
"""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from agentdeck.api.requests import AccessKind
from agentdeck.security.policy.boundaries import Boundaries, within_any
from agentdeck.security.policy.rules import Policy, is_configured_denial
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.layout import HOST_CONTENT, Mount, MountKind
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths

COPY_ON_WRITE = (MountKind.TOOLCHAIN, MountKind.CACHE)


class Restrictions(Struct, frozen=True):
    boundaries: Boundaries
    denied: tuple[str, ...]
    read_only: tuple[str, ...]

    @classmethod
    def at_start(cls, spec: SandboxSpec) -> "Restrictions":
        denied, read_only = map(known_paths.spellings, (spec.rules.deny, spec.rules.read_only))
        return cls(spec.boundaries, denied, read_only)

    @classmethod
    def of(cls, policy: Policy) -> "Restrictions":
        def targets(kind: AccessKind) -> tuple[str, ...]:
            return tuple(
                each.target for each in policy.grants if each.kind is kind and is_configured_denial(each)
            )

        return cls(policy.boundaries, targets(AccessKind.READ), targets(AccessKind.WRITE))

    @property
    def guarded(self) -> tuple[str, ...]:
        """What no real mount of a directory around it may show."""
        return (*self.boundaries.hidden, *self.boundaries.credentials, *self.denied)

    @property
    def unwritable(self) -> tuple[str, ...]:
        return (*self.boundaries.read_only, *self.read_only)

    def is_same(self, other: "Restrictions") -> bool:
        def as_sets(each: Restrictions) -> list[set[str]]:
            return list(
                map(set, (each.boundaries.hidden, each.boundaries.fixed_links, each.denied, each.read_only))
            )

        return as_sets(self) == as_sets(other)

    def closes(self, path: str) -> bool:
        return self.boundaries.is_hidden(path) or within_any(path, self.denied)

    def over_mount(self, mount: Mount) -> Mount | None:
        """What has to take the place of a mount that shows a restricted path as a whole."""
        if mount.kind not in (*HOST_CONTENT, MountKind.SCRUBBED):
            return None
        source = os.path.realpath(mount.target) if mount.kind is MountKind.SCRUBBED else mount.source
        if mount.target in known_paths.SYSTEM or within_any(source, known_paths.KERNEL):
            return None
        if closed := self._closing(mount.target, source):
            return closed
        if mount.kind in (*COPY_ON_WRITE, MountKind.WRITE) and within_any(source, self.read_only):
            return read_only_mount(mount.target, source, mount.kind)
        return None

    def over_copies(self, copies: Iterable[str], spec: SandboxSpec) -> Iterator[Mount]:
        """For the files that were copied into the private home, at this start or an earlier one."""
        for path in copies:
            private = str(spec.private_home / os.path.relpath(path, paths.home()))
            is_there = os.path.isfile(private) and os.path.realpath(private) == private
            for original in known_paths.originals_of(path) if is_there else ():
                if closed := self._closing(path, original):
                    yield closed
                    break
                if within_any(original, self.read_only):
                    yield Mount(MountKind.READ, path, private)
                    break

    def _closing(self, target: str, source: str) -> Mount | None:
        if self.boundaries.is_hidden(source):
            return Mount(MountKind.COVER, target, source)
        return Mount(MountKind.ASK, target, source) if within_any(source, self.denied) else None


def read_only_mount(target: str, source: str, over: MountKind) -> Mount:
    if os.path.islink(source):
        return Mount(MountKind.FIXED_LINK, target, source)
    keeps_sockets_closed = over in COPY_ON_WRITE and os.path.isdir(source)
    return Mount(MountKind.SEALED if keeps_sockets_closed else MountKind.READ, target, source)


class Occupant:
    """What has a path now. It is held open, or a later file could be given its inode's number."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._inode = None
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            weakref.finalize(self, os.close, descriptor)
            self._inode = os.fstat(descriptor).st_ino

    def has_changed(self) -> bool:
        try:
            return os.lstat(self._path).st_ino != self._inode
        except OSError:
            return self._inode is not None
