"""Keeps the secrets out of the user's own files among the toolchains and on PATH, which are mounted whole.

A file that holds a secret gets a read-only copy without it laid on top. The search is repeated whenever such
a file changes, but a real mount shows the change a moment before that. So a small folder that is a mount by
itself, such as `~/bin`, is not mounted at all: the sandbox gets a `FolderCopy` of it.
"""

import glob
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from agentdeck.api.home import Withheld
from agentdeck.api.requests import Grant
from agentdeck.api.work import name_list
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox import known_paths, toolchains
from agentdeck.security.sandbox.backend import Searched
from agentdeck.security.sandbox.examined_files import MAX_BYTES, ExaminedFiles
from agentdeck.security.sandbox.folder_copy import FolderCopy, Treatment
from agentdeck.security.sandbox.layout import Layout, Mount, MountKind
from agentdeck.security.sandbox.restrictions import Occupant, Restrictions
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.sandbox.sourcing import without_braces
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular, replace_file
from agentdeck.system.trees import remove_tree

MOUNTED = (MountKind.TOOLCHAIN, MountKind.CACHE, MountKind.READ)
# An editor's swap and undo files hold the text of whatever was edited. Vim may name one by that file's path.
EDITORS_FILE = r"%.*|.*\.(sw[k-p]|un~|shada)|\.?viminfo"

_MAX_SEARCHED_FILES = 2000  # of one folder
_SMALL_FOLDER = 300  # entries; each start copies them
_NAMED_GAPS = 3
_COPIES = "folder-copies"
_INSTALLED = ("node_modules", "site-packages")
_BYTECODE = "__pycache__"


class MountedFiles:
    """It changes the layout. While the sandbox runs, call it only under the layout's lock."""

    def __init__(self, spec: SandboxSpec, layout: Layout, examined: ExaminedFiles) -> None:
        self.withheld: set[Withheld] = set()
        self.searched = Searched()
        self.restrictions = Restrictions.at_start(spec)
        self._spec, self._layout, self._examined = spec, layout, examined
        self._home = str(paths.home())
        self._granted: Sequence[Grant] = spec.granted
        self._programs: list[str] = []
        self._scripts: list[str] = []
        self._copies: dict[str, FolderCopy] = {}
        self._covered: dict[str, Occupant] = {}  # what each cover in a real mount lies on
        # Of the latest search:
        self._paths: set[str] = set()
        self._folders: set[str] = set()
        self._foreign: set[str] = set()  # plug-ins and installed packages
        self._unsearched: set[str] = set()

    def add_script(self, place: str) -> None:
        """One that a start-up file sources."""
        self._scripts.append(place)

    def arrange(self, mounts: list[Mount]) -> None:
        """`mounts` are those in the home."""
        self._programs = self._own_programs(mounts)
        delete_copies(self._spec)
        for place in self._search_all():
            for target in self._mounted_at(place):
                self._copy_folder(target)
        self._finish([])

    def cover_again(self, granted: Sequence[Grant], mount: Callable[[Mount], None]) -> None:
        """Raises OSError if a secret has been left showing."""
        self._granted, mounts = granted, self._layout.mounts
        for place in [place for place, occupant in self._covered.items() if occupant.has_changed()]:
            del self._covered[place]  # replacing a file takes its cover off
            if place in mounts and mounts[place].kind in (MountKind.SCRUBBED, MountKind.COVER):
                del mounts[place]
        before, failure = dict(mounts), None
        self._search_all()
        self._finish(self.refresh_copies())
        for cover in [each for each in self._layout.ordered() if before.get(each.target) != each]:
            try:
                mount(cover)
            except OSError as error:
                del mounts[cover.target]
                mounts.update({cover.target: before[cover.target]} if cover.target in before else {})
                failure = error if os.path.exists(cover.target) else failure
        if failure:
            raise failure

    def refresh_copies(self) -> list[str]:
        """Also before a mount, whose mount point may be new. Returns the folders that are behind."""
        return [target for target, copy in self._copies.items() if not copy.refresh(_MAX_SEARCHED_FILES)]

    def _finish(self, behind: list[str]) -> None:
        self._examined.save()
        gaps = [f"Some of your changes to {each} show only after its next start." for each in behind]
        if self._unsearched:
            gaps.append(
                f"It can read {name_list(sorted(self._unsearched), _NAMED_GAPS)}, too large to search for"
                " secrets. To keep it out, add it to `hide` under [sandbox.files]."
            )
        self.searched = Searched(frozenset(self._paths), frozenset(self._folders), tuple(gaps))

    # The search

    def _search_all(self) -> list[str]:
        """Returns the places that it has searched."""
        self._folders, self._foreign, self._unsearched = set(), set(), set()
        self._paths = {*self._programs, *self._scripts}
        rules = known_paths.home_rules()
        for script in self._scripts:
            if self._layout.kind_at(script) in MOUNTED and not self.is_granted(script):
                findings = self._examined.findings(script, is_script=True)
                if findings and findings.removals:
                    self.lay_copy_over(script, is_script=True)
        for path in self._matching(rules.covered):
            self._cover(path)
        places = list(dict.fromkeys([*self._matching(rules.scrubbed), *self._programs]))
        for place in places:
            self._search(place)
        return places

    def _matching(self, patterns: tuple[str, ...]) -> Iterator[str]:
        present = set(os.listdir(self._home)) if os.access(self._home, os.R_OK) else set()
        for pattern in itertools.chain.from_iterable(map(without_braces, patterns)):
            if pattern.partition("/")[0] in present:
                yield from self._expanded(self._home, pattern.split("/"))

    def _expanded(self, path: str, parts: list[str]) -> Iterator[str]:
        """Notes where a further match could appear."""
        while parts and "*" not in parts[0]:
            path, parts = f"{path}/{parts[0]}", parts[1:]
        self._paths.add(path)
        if parts and os.path.isdir(path):
            self._folders.add(path)
            for name in sorted(glob.glob(parts[0], root_dir=path)):
                yield from self._expanded(f"{path}/{name}", parts[1:])
        elif not parts and os.path.lexists(path):
            yield path

    def _own_programs(self, mounts: list[Mount]) -> list[str]:
        """What PATH alone has brought in: its directories, and the files that links in them lead to."""
        on_path = set(map(os.path.realpath, toolchains.usable_path(self._spec.environment.get("PATH", ""))))
        needed = set(map(os.path.realpath, self._spec.needs))
        shown = [each.target for each in mounts if each.kind is MountKind.READ and each.target not in needed]
        outside = (path for path in shown if not within_any(path, self._spec.tops))  # a project's stay whole
        return [path for path in outside if path in on_path or os.path.isfile(path)]

    def _search(self, place: str) -> None:
        if self._layout.kind_at(self.place_of(place)) not in MOUNTED:
            return
        files = iter(self._written_files(place) if os.path.isdir(place) else [place])
        for path in itertools.islice(files, _MAX_SEARCHED_FILES):
            findings = self._examined.findings(path)
            if findings and findings.removals:
                for shown in self._mounted_at(path):
                    self.lay_copy_over(shown, is_script=False)
            elif not findings and _is_large_script(path):
                self._note_unsearched(path)
        if next(files, None):
            self._note_unsearched(place)

    def _note_unsearched(self, path: str) -> None:
        if self._mounted_at(path) and not self.restrictions.closes(os.path.realpath(path)):
            self._unsearched.add(path)

    def _written_files(self, folder: str) -> Iterator[str]:
        """Shallow ones first. A clone in it is someone else's plug-in, and is searched only at its top."""
        pending = deque([folder])
        while pending:
            directory = pending.popleft()
            self._folders.add(directory)
            entries = {each.name: each for each in entries_of(directory) if is_text(each.name)}
            is_clone = ".git" in entries and directory != folder
            if directory != folder and any(name.startswith("%") for name in entries):
                self._cover(directory)
                continue
            for name, entry in entries.items():
                if name == ".git" and is_clone:
                    self._foreign.add(directory)
                    yield f"{entry.path}/config"
                elif _holds_old_text(name):
                    self._cover(entry.path)
                elif not entry.is_dir(follow_symlinks=False):
                    if not entry.is_symlink():
                        yield entry.path
                    elif self._mounted_at(entry.path):
                        self._paths.add(entry.path)
                        yield entry.path
                elif name in _INSTALLED:
                    self._foreign.add(entry.path)
                elif not is_clone and name != _BYTECODE and self._layout.kind_at(entry.path) in MOUNTED:
                    pending.append(entry.path)

    # Covers

    def _cover(self, path: str) -> None:
        for place in self._mounted_at(path):
            self._note_cover(place)
            self._layout.mounts[place] = Mount(MountKind.COVER, place, os.path.realpath(place))

    def lay_copy_over(self, path: str, *, is_script: bool) -> None:
        mount = self._layout.at(path)
        source = mount.source + path[len(mount.target) :] if mount and mount.kind in MOUNTED else None
        if source:
            self._note_cover(path)
        if copy := self._examined.scrubbed(path, is_script=is_script, source=source):
            file = self._spec.directory / "scrubbed" / _name_for(path)
            replace_file(file, copy.data, mode_of(path) | 0o400)
            self._layout.mounts[path] = Mount(MountKind.SCRUBBED, path, str(file))
            self.withheld.update(copy.withheld)

    def _note_cover(self, place: str) -> None:
        """Not one that takes the place of a whole mount, which has nothing to fall back to."""
        if place not in self._layout.mounts:
            self._covered[place] = Occupant(place)

    # Copies of small folders

    def _copy_folder(self, target: str) -> None:
        mount = self._layout.mounts.get(target)
        if not mount or mount.copy or not os.path.isdir(mount.source):
            return
        if any(within_any(each, (target, mount.source)) for each in self._foreign):
            return
        path = self._spec.directory / _COPIES / _name_for(target)
        copy = FolderCopy(mount.source, path, partial(self._treatment, mount), partial(self._read, mount))
        if copy.create(_SMALL_FOLDER):
            self._copies[target] = copy
            self._layout.mounts[target] = replace(mount, copy=str(path))

    def _treatment(self, mount: Mount, name: str) -> Treatment:
        path = mount.target + name
        kind = self._layout.kind_at(path)
        if self.restrictions.closes(mount.source + name) or kind is MountKind.COVER:
            return Treatment.EMPTY
        if not is_text(name) or (kind in MOUNTED and self.is_granted(path)):
            return Treatment.WHOLE
        last = os.path.basename(name)
        return Treatment.EMPTY if _holds_old_text(last) or last == _BYTECODE else Treatment.SCRUBBED

    def _read(self, mount: Mount, name: str, treatment: Treatment) -> bytes:
        if treatment is Treatment.WHOLE:
            return read_regular(mount.source + name, MAX_BYTES)
        if copy := self._examined.scrubbed(mount.target + name, source=mount.source + name):
            return copy.data
        raise OSError(f"{mount.source}{name} cannot be read")

    # Where a file of the host's shows

    def place_of(self, path: str) -> str:
        """Where the path leads inside. A symlink cannot be a mount point."""
        mount, real = self._layout.at(path), os.path.realpath(path)
        if not mount or mount.kind in (MountKind.ABSENT, MountKind.PRIVATE, MountKind.COPY):
            return path
        is_direct = mount.kind is not MountKind.LINK and mount.source + path[len(mount.target) :] == real
        return path if is_direct or mount.kind is MountKind.SCRUBBED else real

    def _mounted_at(self, path: str) -> list[str]:
        """The places in the home where a real mount shows it, without a grant."""
        return [
            place
            for place in dict.fromkeys((self.place_of(path), os.path.realpath(path)))
            if self._layout.kind_at(place) in MOUNTED
            and within(place, self._home)
            and is_text(place)
            and not self.is_granted(place)
        ]

    def is_granted(self, path: str) -> bool:
        """A wide grant, such as one for the home, leaves toolchains and copies as they are."""
        mount = self._layout.at(path)
        widest = mount.target if mount and mount.kind is not MountKind.ASK else "/"
        return any(within(path, each.target) and within(each.target, widest) for each in self._granted)


def delete_copies(spec: SandboxSpec) -> None:
    """Their hard links would keep the user's old programs on the disk."""
    with suppress(OSError):
        remove_tree(spec.directory / _COPIES)


def is_text(path: str) -> bool:
    return path.isascii() or not re.search("[\ud800-\udfff]", path)


def mode_of(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_mode & 0o777
    return 0o600


def _name_for(path: str) -> str:
    return str(paths.sha256(os.fsencode(path)).hexdigest()[:16])


def _holds_old_text(name: str) -> bool:
    """A folder's history has its secrets too."""
    return name == ".git" or bool(re.fullmatch(EDITORS_FILE, name))


def _is_large_script(path: str) -> bool:
    """Not a compiled program, and no part of an installed package."""
    with suppress(OSError):
        if os.path.getsize(path) > MAX_BYTES:
            real = os.path.realpath(path)
            return b"\0" not in read_regular(real, 8192) and set(real.split("/")).isdisjoint(_INSTALLED)
    return False
