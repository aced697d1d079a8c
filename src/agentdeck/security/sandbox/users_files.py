"""Shows a sandbox the files that the user wrote, without the secrets in them.

There are three kinds:

- the settings and start-up files that `home.toml` has copied into the private home;
- whatever those start-up files source, wherever it is;
- the user's own files among the toolchains and on PATH. These are mounted whole, so a file that holds a
  secret gets a read-only copy laid over it.

It must show nothing that is hidden or denied, and follow nothing that the agent can write. A grant for one of
these files, or for its folder, shows the real one.
"""

import glob
import itertools
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from agentdeck.api.home import Withheld
from agentdeck.security.credentials.recognition import Syntax, syntax_of
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox import known_paths, toolchains
from agentdeck.security.sandbox.examined_files import MAX_BYTES, ExaminedFiles
from agentdeck.security.sandbox.layout import Layout, Mount, MountKind
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.sandbox.sourcing import Shell, without_braces
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular, replace_file

_MAX_COPIED_FILES = 200  # of one directory
_MAX_SEARCHED_FILES = 2000  # of one folder
_MAX_SOURCED_FILES = 500
_MOUNTED = (MountKind.TOOLCHAIN, MountKind.CACHE, MountKind.READ)
# An editor's swap and undo files hold the text of whatever was edited. Vim may name one by that file's path.
_EDITORS_FILE = r"%.*|.*\.(sw[k-p]|un~|shada)|\.?viminfo"
_NEVER_COPIED = rf"/([^/]*hist(ory|file)|fish_variables|\.git/.*|{_EDITORS_FILE})$"
_INSTALLED = ("node_modules", "site-packages", "__pycache__")


class UsersFiles:
    """`arrange` changes the layout, and fills in `copies` and `withheld`."""

    def __init__(self, spec: SandboxSpec, layout: Layout) -> None:
        self.copies: dict[str, tuple[bytes, int]] = {}  # for the private home: path -> content and mode
        self.withheld: set[Withheld] = set()
        self._spec = spec
        self._layout = layout
        self._home = str(paths.home())
        self._rules = known_paths.home_rules()
        self._examined = ExaminedFiles()
        self._shell = Shell({**spec.environment, "HOME": self._home})
        self._scripts: set[str] = set()
        self._denied = known_paths.spellings(spec.rules.deny)
        self._writable = (*spec.workdirs, *spec.rules.write)

    def arrange(self) -> None:
        mounts = [each for each in self._layout.ordered() if within(each.target, self._home)]
        copied = [each for each in mounts if each.kind is MountKind.COPY and is_text(each.target)]
        scripts = [script for mount in copied for script in self._copy_all(mount)]
        for script in sorted(scripts, key=lambda path: (not path.endswith(("env", "profile")), path)):
            if not self._is_writable(script):
                self._follow(script)
        for directory in self._shell.listed:
            if self._may_be_shown(directory) and not (
                self._is_credential(directory) or self._is_writable(directory)
            ):
                self._layout.listable.add(os.path.realpath(directory))
        for path in self._matching(self._rules.covered):
            self._cover(path)
        for place in dict.fromkeys([*self._matching(self._rules.scrubbed), *self._own_programs(mounts)]):
            self._search(place)
        self._examined.save()

    # Copies in the private home

    def _copy_all(self, mount: Mount) -> list[str]:
        """Returns the shell scripts among them. A casual home's other files are copied as they are."""
        files = [mount.target]
        if os.path.isdir(mount.source):
            folders = itertools.islice(os.walk(mount.target, followlinks=True), _MAX_COPIED_FILES)
            found = (os.path.join(folder, name) for folder, _, names in folders for name in names)
            files = [file for file in found if self._may_be_copied(file)][:_MAX_COPIED_FILES]
        if os.path.relpath(mount.target, self._home) not in self._rules.copied:
            for file in files:
                source = os.path.realpath(mount.source + file[len(mount.target) :])
                with suppress(OSError):
                    if len(data := read_regular(source, MAX_BYTES + 1)) <= MAX_BYTES:
                        self.copies[file] = data, _mode(source)
            return []
        scripts = [file for file in files if _is_script(file)]
        for file in files:
            self._copy(file, is_script=file in scripts)
        return scripts

    def _may_be_copied(self, file: str) -> bool:
        unwanted = re.search(_NEVER_COPIED, file) or self._is_credential(file)
        return not unwanted and self._may_be_shown(file)

    def _copy(self, path: str, *, is_script: bool) -> None:
        if copy := self._examined.scrubbed(path, is_script=is_script):
            self.copies[path] = copy.data, _mode(path)
            self.withheld.update(copy.withheld)

    # What start-up files source

    def _follow(self, script: str) -> None:
        if script in self._scripts or len(self._scripts) >= _MAX_SOURCED_FILES:
            return
        self._scripts.add(script)
        findings = self._examined.findings(script, is_script=True)
        for path in self._shell.sourced_by(script, findings.steps if findings else []):
            if path not in self._scripts and self._show_sourced(path):
                self._follow(path)

    def _show_sourced(self, path: str) -> bool:
        """Returns whether it is a file of the user's that the shell inside can read."""
        if self._is_writable(path) or not self._may_be_shown(path):
            return False
        place = self._place_of(path)
        mount, kind = self._layout.at(place), self._layout.kind_at(place)
        findings = self._examined.findings(place, is_script=True)
        in_home = within(place, self._home)
        if not findings or not (in_home or kind is MountKind.ASK):
            return False
        if self._is_granted(place) or kind is MountKind.SCRUBBED:
            return True
        if kind in _MOUNTED:
            if findings.removals:
                self._lay_copy_over(place, is_script=True)
        elif kind is MountKind.ASK and not (in_home and mount and mount.target == place):
            self._lay_copy_over(place, is_script=True)
        elif kind is MountKind.ABSENT and self._is_in_toolchain(place):  # as in a container
            return False
        elif kind in (MountKind.ASK, MountKind.ABSENT, MountKind.PRIVATE, MountKind.COPY):
            self._layout.mounts[place] = Mount(MountKind.COPY, place, os.path.realpath(place))
            self._copy(place, is_script=True)
        return True

    def _is_in_toolchain(self, path: str) -> bool:
        return within_any(path, (f"{self._home}/{name}" for name in self._rules.toolchains))

    # The user's files among the toolchains

    def _matching(self, patterns: tuple[str, ...]) -> Iterator[str]:
        present = set(os.listdir(self._home)) if os.access(self._home, os.R_OK) else set()
        for pattern in itertools.chain.from_iterable(map(without_braces, patterns)):
            if pattern.partition("/")[0] in present:
                yield from (
                    f"{self._home}/{name}" for name in sorted(glob.glob(pattern, root_dir=self._home))
                )

    def _own_programs(self, mounts: list[Mount]) -> list[str]:
        """What PATH alone has brought in: its directories, and the files that links in them lead to."""
        on_path = set(map(os.path.realpath, toolchains.usable_path(self._spec.environment.get("PATH", ""))))
        needed = set(map(os.path.realpath, self._spec.needs))
        shown = [each.target for each in mounts if each.kind is MountKind.READ and each.target not in needed]
        outside = (path for path in shown if not within_any(path, self._spec.tops))  # a project's stay whole
        return [path for path in outside if path in on_path or os.path.isfile(path)]

    def _search(self, place: str) -> None:
        if self._layout.kind_at(self._place_of(place)) not in _MOUNTED:
            return
        files = self._written_files(place) if os.path.isdir(place) else [place]
        for path in itertools.islice(files, _MAX_SEARCHED_FILES):
            findings = self._examined.findings(path)
            if findings and findings.removals:
                for shown in self._mounted_at(path):
                    self._lay_copy_over(shown, is_script=False)

    def _written_files(self, folder: str) -> Iterator[str]:
        """Shallow ones first. A clone in it is someone else's plug-in, and is searched only at its top."""
        pending = deque([folder])
        while pending:
            directory = pending.popleft()
            entries = {each.name: each for each in entries_of(directory) if is_text(each.name)}
            is_clone = ".git" in entries and directory != folder
            if directory != folder and any(name.startswith("%") for name in entries):
                self._cover(directory)
                continue
            for name, entry in entries.items():
                if name == ".git" and is_clone:
                    yield f"{entry.path}/config"
                elif name == ".git" or re.fullmatch(_EDITORS_FILE, name):  # its history has the secrets too
                    self._cover(entry.path)
                elif not entry.is_dir(follow_symlinks=False):
                    if not entry.is_symlink() or self._mounted_at(entry.path):
                        yield entry.path
                elif not is_clone and name not in _INSTALLED and self._layout.kind_at(entry.path) in _MOUNTED:
                    pending.append(entry.path)

    def _cover(self, path: str) -> None:
        for place in self._mounted_at(path):
            self._layout.mounts[place] = Mount(MountKind.COVER, place, os.path.realpath(place))

    def _lay_copy_over(self, path: str, *, is_script: bool) -> None:
        if copy := self._examined.scrubbed(path, is_script=is_script):
            file = self._spec.directory / "scrubbed" / paths.sha256(os.fsencode(path)).hexdigest()[:16]
            replace_file(file, copy.data, _mode(path) | 0o400)
            self._layout.mounts[path] = Mount(MountKind.SCRUBBED, path, str(file))
            self.withheld.update(copy.withheld)

    # Where a file of the host's shows

    def _place_of(self, path: str) -> str:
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
            for place in dict.fromkeys((self._place_of(path), os.path.realpath(path)))
            if self._layout.kind_at(place) in _MOUNTED
            and within(place, self._home)
            and is_text(place)
            and not self._is_granted(place)
        ]

    def _is_granted(self, path: str) -> bool:
        """A wide grant, such as one for the home, leaves toolchains and copies as they are."""
        mount = self._layout.at(path)
        widest = mount.target if mount and mount.kind is not MountKind.ASK else "/"
        return any(within(path, each.target) and within(each.target, widest) for each in self._spec.granted)

    def _may_be_shown(self, path: str) -> bool:
        return not any(
            self._spec.boundaries.is_hidden(form) or within_any(form, self._denied) or not is_text(form)
            for form in (path, os.path.realpath(path))
        )

    def _is_writable(self, path: str) -> bool:
        return within_any(path, self._writable) or within_any(os.path.realpath(path), self._writable)

    def _is_credential(self, path: str) -> bool:
        return within_any(os.path.realpath(path), self._spec.boundaries.credentials)


def is_text(path: str) -> bool:
    return path.isascii() or not re.search("[\ud800-\udfff]", path)


def _is_script(path: str) -> bool:
    return syntax_of(path) in (Syntax.SHELL, Syntax.FISH)


def _mode(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_mode & 0o777
    return 0o600
