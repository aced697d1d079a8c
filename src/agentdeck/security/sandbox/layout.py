"""A sandbox's file system, as a value: what appears at each path."""

import os
import stat
import zlib
from enum import Enum, auto
from pathlib import Path, PurePath

from msgspec import Struct

PLACEHOLDER_MODE = 0o000  # tells a file that was made as a mount point from one that the agent made


def is_placeholder(status: os.stat_result) -> bool:
    return status.st_mode == stat.S_IFREG | PLACEHOLDER_MODE and not status.st_size


def overlay_dir(directory: Path, target: str) -> Path:
    """Holds `upper`, the changes to one copy-on-write directory."""
    label = "".join(character for character in PurePath(target).name if character.isalnum())[:40]
    return directory / "overlays" / f"{label}-{zlib.crc32(os.fsencode(target)):08x}"


class MountKind(Enum):
    PRIVATE = auto()  # a directory of the sandbox's own
    ABSENT = auto()
    ASK = auto()  # through the gate
    COPY = auto()
    LINK = auto()  # a symlink, whose text is the mount's source
    TOOLCHAIN = auto()  # copy-on-write, or else read-only
    CACHE = auto()  # copy-on-write, or else empty
    SEALED = auto()  # read-only, and its sockets lead nowhere
    READ = auto()
    WRITE = auto()
    FIXED_LINK = auto()  # a symlink of the host's, mounted on itself so that it cannot be replaced
    SCRUBBED = auto()  # a read-only copy without its secrets, over a file of the user's
    COVER = auto()  # something empty, over what a wider mount would show


HOST_CONTENT = (MountKind.TOOLCHAIN, MountKind.CACHE, MountKind.SEALED, MountKind.READ, MountKind.WRITE)


class Mount(Struct, frozen=True):
    kind: MountKind
    target: str
    source: str
    copy: str = ""  # if given, this is mounted in the place of the source: see `folder_copy.py`


class Layout(Struct):
    """Mounts by target. Applied from the shallowest to the deepest, each on top of those above it."""

    mounts: dict[str, Mount] = {}
    split: dict[str, MountKind] = {}  # private directory -> how its entries appear
    listable: set[str] = set()  # gated, but a start-up file looks through it for files to source

    def ordered(self) -> list[Mount]:
        return sorted(self.mounts.values(), key=lambda mount: mount.target.count("/"))

    def to_mount(self, top: str) -> list[Mount]:
        """In order, but with `top` laid once more over the directories that are pinned in it.

        Covered, they still cannot be renamed. But they no longer part it into several file systems,
        between which no file could be moved or linked.
        """
        mounts, whole = self.ordered(), self.mounts.get(top)
        if not whole or whole.kind is not MountKind.WRITE:
            return mounts
        pins = [
            mount
            for mount in mounts
            if mount.target.startswith(f"{top}/")
            and mount == Mount(MountKind.WRITE, mount.target, whole.source + mount.target[len(top) :])
            and self.kind_at(os.path.dirname(mount.target)) is MountKind.WRITE
        ]
        if pins:
            pinned, after = set(pins), mounts.index(whole) + 1
            mounts[after:] = [*pins, whole, *(mount for mount in mounts[after:] if mount not in pinned)]
        return mounts

    def at(self, path: str) -> Mount | None:
        """The mount that decides what is seen at `path`."""
        while path not in self.mounts and path not in self.split:
            path = os.path.dirname(path)
        return self.mounts.get(path)

    def kind_at(self, path: str) -> MountKind:
        mount = self.at(path)
        return mount.kind if mount else MountKind.ABSENT
