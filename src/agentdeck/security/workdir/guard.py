"""Keeps a command from leaving anything in a directory that the host would then run by itself.

What is there at the start is *held*: mounted read-only, with whatever its links lead to. No mount can keep
a name from being created, so what is new at the end is *set aside*: moved out of the directory.

What it must keep true:

- Nothing that was there at the start is ever moved.
- The end needs only the `Baseline`, which is on disk, so another process can see to it after a kill.
- The command chose what is there at the end: links, closed directories and odd names. One failure must not
  keep the rest from being set aside.
"""

import errno
import itertools
import os
import shutil
import socket
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from agentdeck.security.policy.boundaries import within
from agentdeck.security.workdir.search import (
    INSTALLED,
    Kind,
    Risks,
    Search,
    entries_below,
    is_socket,
    open_up,
)
from agentdeck.system.nofollow import closing_fd, make_dirs, open_nofollow, read_regular
from agentdeck.system.symlinks import link_text, resolve_noting_links

_LINK_DEPTH = 3  # in a held directory, as in .claude/skills/NAME
_MAX_MANIFEST_BYTES = 1 << 20
_CLOCK_LAG = 10**7  # files get their times from a coarser clock, in nanoseconds


class Baseline(NamedTuple):
    """A directory as it was before the command. Paths are absolute."""

    root: str
    since: int
    held: dict[str, int]  # with its inode
    manifests: dict[str, str]  # with its text
    installed: dict[str, int]  # with its ctime
    unheld: dict[str, str | None]  # what no mount can hold: a link with its text, or a missing name
    placeholders: list[str]  # directories of ours, deepest first
    git_indexes: list[str]  # those that the command can write


class Outcome(NamedTuple):
    set_aside: list[str]
    changed: list[str]  # risky, but they have to stay
    stuck: list[str]  # should have been set aside


class Guard:
    def __init__(self, root: str, risks: Risks, indexes: Path) -> None:
        self.root, self._risks = root, risks
        self.search = Search(root, risks, indexes)

    def begin(self, found: dict[str, Kind], run_by_git: Iterable[str]) -> tuple[Baseline, list[str]]:
        """`found` is from its search. Also returns the sockets to close."""
        since = time.time_ns() - _CLOCK_LAG
        risky = {os.path.dirname(path) if found[path] is Kind.HEAD else path for path in self._risky(found)}
        sockets = {path for path, kind in found.items() if kind is Kind.SOCKET} | _bound_below(self.root)
        linked = [*filter(os.path.islink, risky)]
        linked += (path for path in run_by_git if not self._changes_with_installs(path))
        for path in filter(os.path.isdir, risky):
            is_git = found.get(path, Kind.GIT) is Kind.GIT
            for entry in entries_below(os.path.realpath(path), 1 if is_git else _LINK_DEPTH):
                if entry.is_symlink():
                    linked.append(entry.path)
                elif is_socket(entry):
                    sockets.add(entry.path)
        baseline = Baseline(self.root, since, {}, {}, {}, {}, [], [])
        for path in sorted(risky.union(*map(_steps_to, linked))):
            is_linked_project = within(path, self.root) and path != self.root and not self._is_installed(path)
            if (path in risky or is_linked_project) and not _lies_in(path, baseline.held):
                try:
                    baseline.held[path] = os.lstat(path).st_ino
                except OSError:
                    baseline.unheld[path] = None
        for path, kind in found.items():
            with suppress(OSError):
                if kind is Kind.MANIFEST:
                    baseline.manifests[path] = _text_of(path)
                elif kind is Kind.INSTALLED:
                    baseline.installed[path] = os.lstat(path).st_ctime_ns
        return baseline, sorted(filter(_is_served, sockets))

    def new_so_far(self, baseline: Baseline) -> set[str]:
        """While the command runs. It changes nothing, and does not look into installed packages."""
        found = self.search.run()
        new = {path for path in self._risky(found, baseline.held) if found[path] is not Kind.CLOSED}
        return new.union(_planted(baseline)).difference(baseline.placeholders)

    def end(self, baseline: Baseline, destination: Path) -> Outcome:
        """Call it once nothing runs in the sandbox any more."""
        for path in baseline.placeholders:
            with suppress(OSError):
                os.rmdir(path)
        found, outcome = self.search.run(reopen=True), Outcome([], [], [])
        new = set(self._risky(found, baseline.held))
        new.update(self._installed_repositories(found, baseline))
        new.update(_planted(baseline))
        for path in filter(os.path.lexists, sorted(new)):
            place = path.removeprefix(self.root) if within(path, self.root) else path
            if stuck := _move_away(path, destination / place.lstrip("/")):
                outcome.stuck.append(stuck)
            else:
                outcome.set_aside.append(path)
        for path, text in baseline.unheld.items():
            if text:
                with suppress(OSError):
                    os.symlink(text, path)
        for path, inode in baseline.held.items():
            with suppress(OSError):
                if os.lstat(path).st_ino != inode:  # replacing it from outside also lifted the mount
                    outcome.changed.append(path)
        for path, kind in found.items():
            if kind is Kind.MANIFEST and self._runs_something_new(path, baseline.manifests.get(path)):
                outcome.changed.append(path)
        return outcome

    def _risky(self, found: dict[str, Kind], held: Collection[str] = ()) -> Iterator[str]:
        """As `cargo vendor` and `pip install --target` do, some tools copy whole projects into this one."""
        copies = {os.path.dirname(path) for path, kind in found.items() if kind is Kind.DISTRIBUTION} - {
            self.root
        }
        for path, kind in found.items():
            if kind in (Kind.RISKY, Kind.GIT, Kind.HEAD, Kind.CLOSED) and not _lies_in(path, held):
                *above, parent, name = f"/{path.removeprefix(self.root)}".split("/")
                is_copied = "vendor" in above or (copies and _lies_in(path.rsplit("/", 2)[0], copies))
                if not (is_copied and self._risks.of_place(f"{parent}/{name}") in self._risks.of_the_project):
                    yield path

    def _is_installed(self, path: str) -> bool:
        return not INSTALLED.isdisjoint(path.removeprefix(self.root).split("/"))

    def _changes_with_installs(self, path: str) -> bool:
        """A hook may read a manifest, or run a tool of a virtual environment. Installs change those."""
        above = (parent for parent in Path(path).parents if Path(self.root) in parent.parents)
        is_manifest = os.path.basename(path).lower() in self._risks.manifests
        return is_manifest or any(os.path.exists(parent / "pyvenv.cfg") for parent in above)

    def _installed_repositories(self, found: dict[str, Kind], baseline: Baseline) -> Iterator[str]:
        """After an install, and after a change to git's index, which can make git look into any directory."""
        is_staged = any(_ctime(index) >= baseline.since for index in baseline.git_indexes)
        for path, kind in found.items():
            if kind is Kind.INSTALLED and (is_staged or _ctime(path) != baseline.installed.get(path)):
                for entry in entries_below(path, reopen=True):
                    places = entry.path, f"{entry.path}/config"
                    if entry.name.lower() == ".git" and max(map(_ctime, places)) >= baseline.since:
                        yield entry.path

    def _runs_something_new(self, path: str, before: str | None) -> bool:
        name = os.path.basename(path).lower()
        with suppress(OSError):
            if (text := _text_of(path)) != before and (part := self._risks.runnable_part(name, text)):
                return before is None or part != self._risks.runnable_part(name, before)
        return False


def reserve(baseline: Baseline, path: str) -> None:
    """Plans a mount point for a missing path that must not be created. Git ignores an empty directory."""
    path = os.path.realpath(path)
    if within(path, baseline.root) and not _lies_in(path, baseline.held):
        places = [path, *map(str, PurePath(path).parents)]
        if missing := list(itertools.takewhile(_is_free, places)):
            baseline.unheld[path] = None
            baseline.placeholders[:] = sorted({*baseline.placeholders, *missing}, reverse=True)


def make_placeholders(baseline: Baseline) -> None:
    for path in baseline.placeholders:
        with suppress(NotADirectoryError, PermissionError):  # then the command cannot create it either
            os.close(make_dirs(PurePath(path)))
            os.utime(path, (0, 0), follow_symlinks=False)


def _planted(baseline: Baseline) -> Iterator[str]:
    """What has come where no mount could hold the place."""
    for path, text in baseline.unheld.items():
        if os.path.lexists(path) and (text is None or link_text(path) != text):
            yield _steps_to(path)[0]


def _is_free(path: str) -> bool:
    """Missing, or a placeholder of another run, which may take it away at any time."""
    return not os.path.lexists(path) or (
        os.path.isdir(path) and not os.lstat(path).st_mtime and not os.listdir(path)
    )


def _lies_in(path: str, places: Collection[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


def _steps_to(path: str) -> list[str]:
    """Each link on the way, and then the end."""
    links: dict[str, None] = {}
    end = resolve_noting_links(path, links)
    return [*links, end]


def _ctime(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0


def _text_of(path: str) -> str:
    return read_regular(os.path.realpath(path), _MAX_MANIFEST_BYTES).decode(errors="replace")


def _bound_below(root: str) -> set[str]:
    """The kernel's table also knows the sockets in directories that are not searched."""
    with open("/proc/net/unix", "rb") as table:
        names = (os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table if b"/" in line)
        return {name for name in names if within(name, root)}


def _is_served(path: str) -> bool:
    """A server has to be able to delete the socket that it left last time.

    Connecting as a datagram socket tells without troubling a server: it sends nothing, and is refused
    only if nobody has the socket.
    """
    try:
        with (
            closing_fd(open_nofollow(path, os.O_PATH)) as file,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe,
        ):
            is_socket = stat.S_ISSOCK(os.fstat(file).st_mode)
            return is_socket and probe.connect_ex(f"/proc/self/fd/{file}") != errno.ECONNREFUSED
    except OSError:
        return False


def _move_away(path: str, destination: Path) -> str | None:
    """Returns where it is, if it is still in the directory."""
    directory, name = os.path.split(path)
    try:
        with closing_fd(open_nofollow(directory, os.O_PATH | os.O_DIRECTORY)) as parent:
            open_up(parent)
            # At once harmless, even if the copy to another disk fails.
            harmless = f"set-aside-{os.urandom(4).hex()}"
            os.rename(name, harmless, src_dir_fd=parent, dst_dir_fd=parent)
            path = os.path.join(directory, harmless)
            with (
                suppress(OSError),
                closing_fd(open_nofollow(harmless, os.O_PATH | os.O_DIRECTORY, dir_fd=parent)) as own,
            ):
                open_up(own)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(f"/proc/self/fd/{parent}/{harmless}", destination)
    except (OSError, RecursionError):
        return path
    return None
