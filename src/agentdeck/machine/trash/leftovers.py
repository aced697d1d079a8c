"""Finds the files of a removed agent that git does not hold, and that cannot be made again.

Every file counts, unless it is shown to be safe to delete: git holds it, its tool makes it again, it is
an unchanged copy of a file of the user's, or it is the agent CLI's own state. What cannot be read counts
too. The agent made these directories, so they are walked by descriptor.
"""

import os
import stat
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from agentdeck.api.work import storable
from agentdeck.config.profile import Profile
from agentdeck.git.worktree.dependencies import Copied
from agentdeck.machine.trash import regenerable
from agentdeck.machine.trash.regenerable import any_of
from agentdeck.security.policy.boundaries import within_any
from agentdeck.security.sandbox.known_paths import home_rules
from agentdeck.security.sandbox.layout import PLACEHOLDER_MODE, overlay_dir
from agentdeck.security.sandbox.private_home import Manifest, read_manifest
from agentdeck.system import paths
from agentdeck.system.nofollow import closing_fd, open_nofollow

_NAMED_IN_A_DIRECTORY = 3  # one with more is named as a whole
_MAX_DEPTH = 100
_CHUNK = 1 << 20

_Rule = Callable[[str, os.stat_result], bool]


class _Place(NamedTuple):
    """A directory to search. Its rule gets paths from its top."""

    top: Path
    shown_as: str
    is_disposable: _Rule  # for a directory: with all that is in it
    original: Path | None = None  # the user's directory that its files may be copies from
    tracked: Collection[str] = ()  # directories with files of git's, which no tool has to itself


def in_worktree(
    worktree: Path, in_git: Collection[str], since: float, checkout: Path, copied: Copied, shown_as: str = ""
) -> list[str]:
    """`in_git` are the paths that git held as they were at the time `since`."""

    def is_held(path: str, status: os.stat_result) -> bool:
        is_whole = not stat.S_ISDIR(status.st_mode) or path.endswith("/.git")
        if is_whole and status.st_mtime <= copied.time and within_any(path, copied.names):
            return True  # a dependency, as the agent was given it
        is_unchanged = stat.S_ISREG(status.st_mode) and status.st_mtime <= since
        return is_unchanged and path in in_git

    tracked = {str(parent) for path in in_git for parent in PurePath(path).parents}
    return _search(_Place(worktree, shown_as, is_held, checkout, tracked))


def in_sandbox(directory: Path, profile: Profile) -> list[str]:
    """In the private home, with its copy-on-write directories, and in the rest that is private."""
    manifest = read_manifest(directory) or Manifest(str(paths.home()))
    in_home = _home_rule(manifest, profile)
    own_in_tmp = [name.removeprefix("/tmp/") for name in profile.own_files if name.startswith("/tmp/")]
    in_tmp = _matching((*regenerable.IN_TMP, *own_in_tmp))
    places = [
        _Place(directory / "home", "~/", in_home, Path(manifest.home)),
        _Place(directory / "tmp", "/tmp/", in_tmp),
        _Place(directory / "var-tmp", "/var/tmp/", in_tmp),
        _Place(directory / "pasted", "the pasted ", _matching(())),
        _Place(directory / "root/upper", "/", _matching(regenerable.IN_CONTAINER)),
    ]
    targets = {overlay_dir(directory, target): target for target in manifest.overlays}
    for overlay in sorted(directory.glob("overlays/*")):
        places.append(_overlay(overlay / "upper", targets.get(overlay), manifest.home, in_home))
    return [name for place in places for name in _search(place)]


def _matching(patterns: Sequence[str]) -> _Rule:
    pattern = any_of(patterns)
    return lambda path, _: bool(pattern.match(path))


def _home_rule(manifest: Manifest, profile: Profile) -> _Rule:
    made_again = any_of((*regenerable.IN_HOME, *home_rules().caches, *profile.own_files))
    own_state = any_of(profile.state)
    users_part = any_of(
        (*profile.copy, *(each.replace("{project}", "*").partition("/**")[0] for each in profile.memory))
    )

    def is_disposable(path: str, status: os.stat_result) -> bool:
        if made_again.match(path):
            return True
        if stat.S_ISDIR(status.st_mode):
            return False
        if manifest.seeded.get(f"{manifest.home}/{path}") == status.st_mtime_ns:
            return True
        # Skills and instructions lie among a CLI's state, but are written on request. Its own are hidden.
        is_written = path.endswith(".md") and bool(users_part.match(path)) and "/." not in path
        return bool(own_state.match(path)) and not is_written

    return is_disposable


def _overlay(upper: Path, target: str | None, home: str, in_home: _Rule) -> _Place:
    if not target or not PurePath(target).is_relative_to(home):
        return _Place(upper, f"{target or upper}/", _matching(()))
    name = os.path.relpath(target, home)
    return _Place(upper, f"~/{name}/", lambda path, status: in_home(f"{name}/{path}", status), Path(target))


def _search(place: _Place) -> list[str]:
    try:
        with closing_fd(os.open(place.top, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)) as top:
            return list(map(storable, _below(place, top, "", os.listdir(top))))
    except FileNotFoundError:
        return []
    except OSError as error:
        return [f"{place.shown_as or 'its worktree'} (not inspected: {error.strerror})"]


def _below(place: _Place, directory: int, prefix: str, names: Collection[str]) -> list[str]:
    found: list[str] = []
    for name in sorted(names):
        try:
            found += _inspect(place, directory, prefix + name, names)
        except OSError as error:
            found.append(f"{place.shown_as}{prefix}{name} (not inspected: {error.strerror})")
        if prefix and len(found) > _NAMED_IN_A_DIRECTORY:
            return [f"files in {place.shown_as}{prefix}"]
    return found


def _inspect(place: _Place, directory: int, path: str, siblings: Collection[str]) -> list[str]:
    name = os.path.basename(path)
    status = os.lstat(name, dir_fd=directory)
    if place.is_disposable(path, status):
        return []
    if stat.S_ISDIR(status.st_mode):
        if name == ".git":
            return [f"the repository {place.shown_as}{os.path.dirname(path)}"]
        if path.count("/") > _MAX_DEPTH:
            return [f"files in {place.shown_as}{path}/"]
        with closing_fd(open_nofollow(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=directory)) as inner:
            entries = set(os.listdir(inner))
            if path not in place.tracked and regenerable.is_regenerable_directory(name, entries, siblings):
                return []
            return _below(place, inner, f"{path}/", entries)
    is_mount_point = status.st_mode == stat.S_IFREG | PLACEHOLDER_MODE and not status.st_size
    if not stat.S_ISREG(status.st_mode) or is_mount_point:  # links, sockets and pipes have no content
        return []
    if regenerable.is_regenerable_file(name, siblings):
        return []
    if place.original and _is_copy(directory, name, status, place.original / path):
        return []
    return [place.shown_as + path]


def _is_copy(directory: int, name: str, status: os.stat_result, original: Path) -> bool:
    """Only while the user still has the same bytes, so that a last copy never counts as one."""
    with suppress(OSError):
        theirs = original.stat()
        is_other_file = stat.S_ISREG(theirs.st_mode) and not os.path.samestat(theirs, status)
        if is_other_file and theirs.st_size == status.st_size:
            descriptor = open_nofollow(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=directory)
            with open(descriptor, "rb") as copy, original.open("rb") as source:
                while chunk := copy.read(_CHUNK):
                    if chunk != source.read(_CHUNK):
                        return False
            return True
    return False
