"""Fills an agent's private home, and tells later what the agent changed in it."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.api.home import HomeChange, Withheld
from agentdeck.security.credentials.tokens import PLACEHOLDER
from agentdeck.security.policy.boundaries import within
from agentdeck.security.sandbox.known_paths import originals_of
from agentdeck.security.sandbox.layout import Layout, MountKind, is_placeholder, overlay_dir
from agentdeck.security.sandbox.mounted_files import MountedFiles, is_text
from agentdeck.security.sandbox.restrictions import Restrictions
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.sandbox.users_files import UsersFiles
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.documents import NewerDocument, UnreadableDocument, read_document, write_document
from agentdeck.system.nofollow import replace_file

MANIFEST_FORMAT = 1


class Manifest(Struct):
    home: str
    seeded: dict[str, int] = {}  # path -> its modification time, when it was put there
    links: list[str] = []
    overlays: list[str] = []
    absent: list[str] = []  # exists on the host, but is not shown
    withheld: list[Withheld] = []


def read_manifest(directory: Path) -> Manifest | None:
    try:
        return read_document(directory / "home.json", Manifest, version=MANIFEST_FORMAT)
    except FileNotFoundError:
        return None
    except NewerDocument:
        raise
    except UnreadableDocument as error:
        raise UnreadableDocument(
            f"{error}. Delete it: the agent then gets fresh copies of your settings."
        ) from None


def fill(spec: SandboxSpec, layout: Layout) -> tuple[list[str], MountedFiles]:
    """Each file is put there once: on a later start, what the agent made of it stays.

    This adds to the layout what the user's start-up files source, and the covers for secrets in toolchains.
    Returns the paths of all the copies that are there, and what keeps those covers up to date.
    """
    home = str(paths.home())
    manifest = read_manifest(spec.directory) or Manifest(home)
    users_files = UsersFiles(spec, layout)
    users_files.arrange()
    users_files.mounted.withheld.update(spec.withheld)
    mounts = [
        mount for mount in layout.mounts.values() if within(mount.target, home) and is_text(mount.target)
    ]
    seeds = {str(path): (data, 0o600) for path, data in spec.seeds.items()}
    contents = users_files.copies | seeds
    closes = Restrictions.at_start(spec).closes
    for path, (data, mode) in contents.items():
        private = spec.private_home / os.path.relpath(path, home)
        is_due = path not in manifest.seeded
        if not is_due and PLACEHOLDER.encode() in data:  # the user may have logged in to more since
            with suppress(OSError):
                is_due = private.lstat().st_mtime_ns == manifest.seeded[path]
        if is_due and is_text(path) and not any(map(closes, originals_of(path))):
            with suppress(OSError):  # the agent has put something else in the way
                replace_file(private, data, mode)
                manifest.seeded[path] = private.lstat().st_mtime_ns
    _mend_links(spec)

    def shown_as(*kinds: MountKind) -> set[str]:
        return {mount.target for mount in mounts if mount.kind in kinds}

    manifest.links = sorted(shown_as(MountKind.LINK).union(manifest.links))
    manifest.overlays = sorted(shown_as(MountKind.TOOLCHAIN, MountKind.CACHE).union(manifest.overlays))
    manifest.absent = sorted(
        shown_as(MountKind.ABSENT, MountKind.COVER) - manifest.seeded.keys() - set(map(str, spec.agent_state))
    )
    _write_manifest(spec.directory, manifest, users_files.mounted.withheld)
    return list(manifest.seeded), users_files.mounted


def note_withheld(directory: Path, withheld: Iterable[Withheld]) -> None:
    """While the agent runs."""
    with suppress(OSError, UnreadableDocument):
        if manifest := read_manifest(directory):
            _write_manifest(directory, manifest, withheld)


def _write_manifest(directory: Path, manifest: Manifest, withheld: Iterable[Withheld]) -> None:
    manifest.withheld = sorted(withheld, key=lambda each: (each.path, each.line, each.name))
    write_document(directory / "home.json", manifest, version=MANIFEST_FORMAT, durable=False)


def _mend_links(spec: SandboxSpec) -> None:
    """Where a directory is shown at another place, a relative link in it would lead astray."""
    for place, source in spec.borrowed.items():
        for link in entries_of(str(source)) if place != source else ():
            if link.is_symlink() and os.readlink(link).startswith("../"):
                layer = overlay_dir(spec.directory, str(place)) / "upper"
                layer.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    os.symlink(os.path.realpath(link), layer / link.name)


def changes(directory: Path, manifest: Manifest) -> list[HomeChange]:
    found = []
    seen = set()
    for path, status in _files(directory / "home", manifest.home):
        seen.add(path)
        is_our_link = path in manifest.links and stat.S_ISLNK(status.st_mode)
        if not is_placeholder(status) and not is_our_link and manifest.seeded.get(path) != status.st_mtime_ns:
            found.append(HomeChange(path, "changed" if path in manifest.seeded else "added"))
    found += [HomeChange(path, "deleted") for path in manifest.seeded.keys() - seen]
    for target in manifest.overlays:
        for path, status in _files(overlay_dir(directory, target) / "upper", target):
            whiteout = stat.S_ISCHR(status.st_mode)
            found.append(
                HomeChange(path, "deleted" if whiteout else "changed" if os.path.lexists(path) else "added")
            )
    return sorted(found, key=lambda change: change.path)


def _files(root: Path, shown_at: str) -> Iterator[tuple[str, os.stat_result]]:
    """`fwalk` goes by descriptor, so a directory swapped for a symlink leads nowhere."""
    with suppress(FileNotFoundError):
        for folder, directories, names, descriptor in os.fwalk(root):
            for name in (*directories, *names):
                with suppress(OSError):
                    status = os.lstat(name, dir_fd=descriptor)
                    if not stat.S_ISDIR(status.st_mode):
                        yield f"{shown_at}{folder[len(str(root)) :]}/{name}", status
