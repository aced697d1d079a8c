"""Fills an agent's private home, and tells later what the agent changed in it."""

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.api.home import HomeChange
from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.layout import HOST_CONTENT, Layout, Mount, MountKind
from agentdeck.security.sandbox.linux.mounter import PLACEHOLDER_MODE, overlay_dir
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.documents import NewerDocument, UnreadableDocument, read_document, write_document
from agentdeck.system.linux.nofollow import replace_file

MANIFEST_FORMAT = 1
_MAX_COPIED_BYTES = 1 << 20
_MAX_COPIED_FILES = 200  # of one directory
_NEVER_COPIED = re.compile(r"/([^/]*hist(ory|file)|fish_variables|\.git/.*)$")


class Manifest(Struct):
    home: str
    seeded: dict[str, int] = {}  # path -> its modification time, when it was put there
    links: list[str] = []
    overlays: list[str] = []
    absent: list[str] = []  # exists on the host, but is not shown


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


def fill(spec: SandboxSpec, layout: Layout) -> None:
    """Each file is put there once: on a later start, what the agent made of it stays."""
    home = str(paths.home())
    manifest = read_manifest(spec.directory) or Manifest(home)
    mounts = [
        mount for mount in layout.mounts.values() if within(mount.target, home) and _is_text(mount.target)
    ]
    contents = {str(path): (data, 0o600) for path, data in spec.seeds.items()}
    for mount in mounts:
        if mount.kind is MountKind.COPY:
            for path, data, mode in _copies(mount.target, mount.source, spec):
                contents.setdefault(path, (data, mode))
    for path, (data, mode) in contents.items():
        if path not in manifest.seeded and _is_text(path):
            private = spec.private_home / os.path.relpath(path, home)
            with suppress(OSError):  # the agent has put something else in the way
                replace_file(private, data, mode)
                manifest.seeded[path] = private.lstat().st_mtime_ns

    def shown_as(*kinds: MountKind) -> set[str]:
        return {mount.target for mount in mounts if mount.kind in kinds}

    manifest.links = sorted(shown_as(MountKind.LINK).union(manifest.links))
    manifest.overlays = sorted(shown_as(MountKind.TOOLCHAIN, MountKind.CACHE).union(manifest.overlays))
    manifest.absent = sorted(
        shown_as(MountKind.ABSENT) - manifest.seeded.keys() - set(map(str, spec.agent_state))
    )
    write_document(spec.directory / "home.json", manifest, version=MANIFEST_FORMAT, durable=False)


def scrubbed_in_place(spec: SandboxSpec, layout: Layout) -> Iterator[Mount]:
    """Mounts that cover the settings inside toolchains with copies that have no secrets."""
    home = paths.home()
    matches = [path for pattern in known_paths.home_rules().scrubbed for path in home.glob(pattern)]
    for number, path in enumerate(matches):
        if layout.kind_at(str(path)) in HOST_CONTENT and path.is_file() and not path.is_symlink():
            original = path.read_bytes()
            if (clean := _scrubbed(str(path), original)) != original:
                copy = spec.directory / "scrubbed" / str(number)
                replace_file(copy, clean)
                yield Mount(MountKind.READ, str(path), str(copy))


def _is_text(path: str) -> bool:
    return not re.search("[\ud800-\udfff]", path)


def _copies(target: str, source: str, spec: SandboxSpec) -> Iterator[tuple[str, bytes, int]]:
    """Only the files that are known to be settings are scrubbed; a casual home copies others as they are."""
    is_settings = os.path.relpath(target, paths.home()) in known_paths.home_rules().copied
    files = [source]
    if os.path.isdir(source):
        folders = itertools.islice(
            os.walk(source, followlinks=True), _MAX_COPIED_FILES
        )  # stow links directories
        found = (os.path.join(folder, name) for folder, _, names in folders for name in names)
        files = [file for file in found if _may_be_copied(file, spec)][:_MAX_COPIED_FILES]
    for file in files:
        with suppress(OSError):
            status = os.stat(file)
            if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_COPIED_BYTES:
                path, data = target + file[len(source) :], Path(file).read_bytes()
                yield path, _scrubbed(path, data) if is_settings else data, status.st_mode & 0o777


def _may_be_copied(file: str, spec: SandboxSpec) -> bool:
    real, boundaries = os.path.realpath(file), spec.boundaries
    return not (
        _NEVER_COPIED.search(file) or boundaries.is_hidden(real) or within_any(real, boundaries.credentials)
    )


def _scrubbed(path: str, data: bytes) -> bytes:
    return scrub(path, data).data


def changes(directory: Path, manifest: Manifest) -> list[HomeChange]:
    found = []
    seen = set()
    for path, status in _files(directory / "home", manifest.home):
        seen.add(path)
        is_placeholder = status.st_mode == stat.S_IFREG | PLACEHOLDER_MODE and not status.st_size
        is_our_link = path in manifest.links and stat.S_ISLNK(status.st_mode)
        if not is_placeholder and not is_our_link and manifest.seeded.get(path) != status.st_mtime_ns:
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
