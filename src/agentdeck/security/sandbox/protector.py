"""Adds to a layout the mounts that keep a real mount from showing or opening more than its due.

What is hidden is covered, credentials and denied paths go through the gate, and what must not change is held
read-only. Inside a writable mount, the directories above each of these become mount points too.
"""

import os
from collections.abc import Iterable

from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox.layout import HOST_CONTENT, Layout, Mount, MountKind
from agentdeck.security.sandbox.restrictions import COPY_ON_WRITE, Occupant, Restrictions, read_only_mount
from agentdeck.security.sandbox.scanning import credential_files


class Protector:
    def __init__(self, layout: Layout, restrictions: Restrictions, *, gate: bool) -> None:
        self.restrictions = restrictions
        self._layout = layout
        self._gate = gate
        self._occupants: dict[str, Occupant] = {}  # of the closed paths that real mounts would show

    @property
    def closed_paths(self) -> tuple[str, ...]:
        return tuple(self._occupants)

    def protect(self, mount: Mount) -> None:
        """Covers what a real mount would show or open beyond its due."""
        if mount.kind not in HOST_CONTENT:
            return
        boundaries = self.restrictions.boundaries
        guarded = [(MountKind.COVER, path) for path in boundaries.hidden]
        guarded += [(MountKind.ASK, path) for path in (*boundaries.credentials, *self.restrictions.denied)]
        for kind, path in guarded:
            if path != mount.source and within(path, mount.source):
                self._occupants.setdefault(path, Occupant(path))
                self._close(kind, path, mount)
        if mount.kind is MountKind.WRITE:
            for path in (*self.restrictions.unwritable, *boundaries.fixed_links, *boundaries.start_up):
                self.hold_read_only(path, mount)
        elif mount.kind in COPY_ON_WRITE:
            for path in self.restrictions.read_only:
                self.hold_read_only(path, mount)

    def _close(self, kind: MountKind, path: str, mount: Mount) -> None:
        if inside := self._seen_through(mount, path):
            self.pin_parents(inside, mount)
            self._layout.mounts[inside] = Mount(kind if self._gate else MountKind.COVER, inside, path)

    def _seen_through(self, mount: Mount, path: str, *, or_link: bool = False) -> str | None:
        """Where `mount` shows the host's `path`, if it does."""
        if path == mount.source or not within(path, mount.source) or not os.path.lexists(path):
            return None
        plain = os.path.dirname(path) if or_link else path
        if os.path.realpath(plain) != plain:
            return None
        inside = mount.target + path[len(mount.source) :]
        seen = self._layout.at(inside)
        return inside if seen and seen.kind is mount.kind and within(seen.target, mount.target) else None

    def hold_read_only(self, path: str, mount: Mount) -> None:
        if inside := self._seen_through(mount, path, or_link=True):
            self.pin_parents(inside, mount)
            self._layout.mounts[inside] = read_only_mount(inside, path, mount.kind)
            self.protect(self._layout.mounts[inside])

    def pin_parents(self, path: str, mount: Mount) -> None:
        """A mount point cannot be renamed, so nothing of the agent's can take a protected path's place."""
        while mount.kind is MountKind.WRITE and within(path := os.path.dirname(path), mount.target):
            self._layout.mounts.setdefault(
                path, Mount(MountKind.WRITE, path, mount.source + path[len(mount.target) :])
            )

    def close_credential_files(self, target: str) -> None:
        """Those that a real mount has now. Only the gate would catch one that appears later."""
        mount = self._layout.mounts.get(target)
        if mount and mount.kind in HOST_CONTENT:
            for file in self.uncovered(credential_files(mount.source), mount):
                self._close(MountKind.ASK, file, mount)

    def uncovered(self, found: Iterable[str], mount: Mount) -> list[str]:
        """But for those that `protect` is going to cover: a mount of one would show through the cover."""
        closed = self.restrictions.guarded
        covered = [path for path in closed if path != mount.source and within(path, mount.source)]
        return [path for path in found if not within_any(path, covered)]

    def forget_fallen_covers(self) -> bool:
        """Whether the host has made or replaced a closed path. That detaches its cover."""
        changed = [path for path, occupant in self._occupants.items() if occupant.has_changed()]
        if not changed:
            return False
        for path in changed:
            del self._occupants[path]
        for mount in self._layout.ordered():
            is_cover = mount.source in changed and mount.kind in (MountKind.ASK, MountKind.COVER)
            if is_cover and self._layout.kind_at(os.path.dirname(mount.target)) in HOST_CONTENT:
                del self._layout.mounts[mount.target]
        return True
