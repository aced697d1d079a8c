"""Has the gate serve a layout's split directories, in place of one mount for each of their entries.

That makes them like any directory of the user's: an entry can be created, replaced, renamed or deleted,
and a new one appears at once. `gate/places.py` decides which entries are private. Real mounts still lie on
top for toolchains, caches and the agent's state, where speed counts.
"""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.security.gate.places import SPLIT_TREE, Places, SplitDirectories
from agentdeck.security.policy.boundaries import within
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.layout import Mount, MountKind, is_placeholder
from agentdeck.security.sandbox.linux.mounter import mount_point
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.sandbox.private_home import read_manifest
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.nofollow import closing_fd, make_dirs, open_nofollow

_NO_MOUNT = (MountKind.ABSENT, MountKind.COPY)
_INSTALLED = (MountKind.TOOLCHAIN, MountKind.CACHE)
_BARE_CACHES = (".cache", ".npm")


class GatedMounts:
    """Turns the mounts of a layout into those that have to be made, and keeps their places in the gate."""

    def __init__(self, spec: SandboxSpec, planner: Planner, copies: Iterable[str]) -> None:
        """`copies` are the files that the private home has been given."""
        self._spec = spec
        self._layout = planner.layout
        self._rules = planner.rules
        self._home = str(paths.home())
        self._served = set(filter(planner.is_served, (*planner.layout.split, self._home)))
        self._is_bare = spec.home_mode == "bare"
        self._made: dict[str, list[Mount]] = {}  # by target, the topmost last
        self.places = Places(self._describe(copies))

    def at_start(self, mounts: Iterable[Mount]) -> list[Mount]:
        tops = [each for each in self._served if os.path.dirname(each) not in self._served]
        added = [Mount(MountKind.ASK, top, SPLIT_TREE + top) for top in tops]
        if self._home in self._served:
            added += self._private_mounts()
        for directory in self._served:  # the gate can watch it only if both sides have it
            if within(directory, self._home) and os.path.isdir(directory):
                with suppress(OSError):
                    os.close(make_dirs(PurePath(self._in_private_home(directory))))
        planned = [mount for mount in mounts if mount.target not in self._served]
        around = [mount for mount in planned if any(within(top, mount.target) for top in tops)]
        first = sorted([*around, *added], key=lambda mount: mount.target.count("/"))
        return self.to_make([*first, *(mount for mount in planned if mount not in around)])

    def to_make(self, mounts: Iterable[Mount], *, covers: bool = False, lasting: bool = True) -> list[Mount]:
        """Leaves out what the gate shows by itself, unless they are `covers` for private files."""
        made = self._made if lasting else {target: list(stack) for target, stack in self._made.items()}
        needed = []
        for mount in mounts:
            in_gate = _path_in_gate(mount.target, made)
            if in_gate and mount.kind is MountKind.SCRUBBED:
                self.places.scrubbed[os.path.realpath(mount.target)] = mount.source
                continue
            if mount.kind in _NO_MOUNT or (in_gate and not covers and self._is_shown(mount, in_gate)):
                continue
            if in_gate and mount.kind is MountKind.LINK:
                self.places.anchor_link(in_gate, mount.source)
                continue
            if in_gate:
                is_directory = mount.source.startswith(SPLIT_TREE) or os.path.isdir(mount.source)
                self.places.anchor(in_gate, is_directory=is_directory)
            if mount.kind is MountKind.ASK:
                self.places.follow(mount.source)
            if mount.kind is not MountKind.LINK:
                made.setdefault(mount.target, []).append(mount)
            needed.append(mount)
        return needed

    def unmounted(self, target: str) -> None:
        if self._made.get(target):
            self._made[target].pop()
        in_gate = None if self._made.get(target) else _path_in_gate(target, self._made)
        if in_gate and self.places.anchors.get(in_gate) == stat.S_IFREG:  # so that it can be replaced again
            del self.places.anchors[in_gate]

    def is_gated(self, path: str) -> bool:
        return _path_in_gate(path, self._made) is not None

    def clear_mount_points(self) -> None:
        """A start without the gate leaves those in the private home, where they would hide real files."""
        manifest = read_manifest(self._spec.directory)
        links = set(manifest.links if manifest else ())
        for directory in (each for each in self._served if within(each, self._home)):
            ours = self._in_private_home(directory)
            with suppress(OSError), closing_fd(open_nofollow(ours, os.O_DIRECTORY)) as descriptor:
                for name in os.listdir(descriptor):
                    path = f"{directory}/{name}"
                    is_own_dot_state = path.startswith(f"{self._home}/.") and not os.path.lexists(path)
                    if not is_own_dot_state and _is_hollow(descriptor, path, links):
                        _remove(descriptor, name)

    def _is_shown(self, mount: Mount, in_gate: str) -> bool:
        is_entry = in_gate.startswith(SPLIT_TREE) and os.path.dirname(mount.target) in self._served
        if self._is_bare and within(in_gate, SPLIT_TREE + self._home):  # the way to it may be private
            return is_entry and mount.kind is MountKind.ASK and mount.source == mount.target
        if mount.kind is MountKind.LINK:
            return is_entry and os.path.islink(mount.target)
        directory, name = os.path.split(mount.target)
        shown = (
            f"{self.places.split.on_host[directory]}/{name}" if is_entry else in_gate.removeprefix(SPLIT_TREE)
        )
        return mount.kind is MountKind.ASK and shown == mount.source

    def _describe(self, copies: Iterable[str]) -> SplitDirectories:
        home, layout, known = self._home, self._layout, known_paths.home_rules()
        kept = {path for path, mount in layout.mounts.items() if mount.kind in _NO_MOUNT}
        for path, kind in self._rules.items():
            is_on_top = os.path.dirname(path) == home  # there, a name without a dot is the user's
            if not is_on_top or (kind in _NO_MOUNT and os.path.basename(path).startswith(".")):
                kept.add(path)
        kept |= layout.split.keys() - self._served
        above_checkout = {str(parent) for each in self._spec.worktrees for parent in each.checkout.parents}
        above_checkout -= {home, *(f"{home}/{name}" for name in known.split), *map(str, Path(home).parents)}
        return SplitDirectories(
            home=home,
            private_home=str(self._spec.private_home),
            on_host={directory: os.path.realpath(directory) for directory in self._served},
            above_checkout=frozenset(above_checkout),
            kept=frozenset(path for path in kept if not self._is_asked(path)),
            kept_patterns=tuple(f"{home}/{name}" for name in known.absent if name.endswith("*")),
            copies={
                **{path: self._in_private_home(path) for path in copies},
                **{
                    each.target: each.source
                    for each in layout.mounts.values()
                    if each.kind is MountKind.SCRUBBED
                },
            },
            state=tuple(map(str, self._spec.agent_state)),
            is_bare=self._is_bare,
            copies_are_writable=self._spec.copies_are_writable,
        )

    def _is_asked(self, path: str) -> bool:
        return path in self._layout.mounts and self._layout.mounts[path].kind is MountKind.ASK

    def _private_mounts(self) -> Iterator[Mount]:
        """Directories that are private as a whole and see heavy use. A mount point cannot be deleted."""
        layout, caches = self._layout, [path for path, kind in self._rules.items() if kind is MountKind.CACHE]
        unserved = [path for path in layout.split.keys() - self._served if within(path, self._home)]
        wanted = [path for path in unserved if any(within(cache, path) for cache in caches)]
        if self._is_bare:
            wanted += [f"{self._home}/{name}" for name in _BARE_CACHES]
        installed = [path for path, kind in self._rules.items() if kind in _INSTALLED]
        for path in (*unserved, *map(str, self._spec.agent_state)):
            if os.path.isdir(path) or os.path.isdir(self._in_private_home(path)):
                wanted.append(path)
        wanted += [path for path in installed if os.path.isdir(self._in_private_home(path))]
        wanted += [path for path in caches if os.path.isdir(os.path.dirname(path))]
        for path in dict.fromkeys(wanted):
            planned = layout.mounts.get(path)
            if os.path.dirname(path) in self._served and (not planned or planned.kind is MountKind.ABSENT):
                with closing_fd(os.open(self._spec.private_home, os.O_PATH)) as root:
                    os.close(mount_point(root, PurePath(path).relative_to(self._home), True))
                yield Mount(MountKind.PRIVATE, path, self._in_private_home(path))

    def _in_private_home(self, path: str) -> str:
        return f"{self._spec.private_home}{path[len(self._home) :]}"


def _path_in_gate(path: str, made: Mapping[str, list[Mount]]) -> str | None:
    """What the gate calls it, if that is where the sandbox finds it."""
    around = path
    while not made.get(around) and around != "/":
        around = os.path.dirname(around)
    mount = made[around][-1] if made.get(around) else None
    return mount.source + path[len(around) :] if mount and mount.kind is MountKind.ASK else None


def _is_hollow(parent: int, path: str, links: Collection[str]) -> bool:
    """Whether it has nothing but mount points, and links of ours."""
    name = os.path.basename(path)
    with suppress(OSError, RecursionError):
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISDIR(status.st_mode):
            with closing_fd(open_nofollow(name, os.O_DIRECTORY, dir_fd=parent)) as directory:
                return all(_is_hollow(directory, f"{path}/{each}", links) for each in os.listdir(directory))
        return is_placeholder(status) or (stat.S_ISLNK(status.st_mode) and path in links)
    return False


def _remove(parent: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        with closing_fd(open_nofollow(name, os.O_DIRECTORY, dir_fd=parent)) as directory:
            for each in os.listdir(directory):
                _remove(directory, each)
        os.rmdir(name, dir_fd=parent)
