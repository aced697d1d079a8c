"""Shows a sandbox the files that the user wrote, without the secrets in them.

There are three kinds:

- the settings and start-up files that `home.toml` has copied into the private home;
- whatever those start-up files source, wherever it is;
- the user's own files among the toolchains and on PATH, which `mounted_files.py` sees to.

It must show nothing that is hidden or denied, and follow nothing that the agent can write. A grant for one of
these files, or for its folder, shows the real one.
"""

import itertools
import os
import re
from contextlib import suppress

from agentdeck.security.credentials.recognition import Syntax, syntax_of
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.examined_files import MAX_BYTES, ExaminedFiles
from agentdeck.security.sandbox.layout import Layout, Mount, MountKind
from agentdeck.security.sandbox.mounted_files import EDITORS_FILE, MOUNTED, MountedFiles, is_text, mode_of
from agentdeck.security.sandbox.sourcing import Shell
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular

_MAX_COPIED_FILES = 200  # of one directory
_MAX_SOURCED_FILES = 500
_NEVER_COPIED = rf"/([^/]*hist(ory|file)|fish_variables|\.git/.*|{EDITORS_FILE})$"


class UsersFiles:
    """`arrange` changes the layout, and fills in `copies`."""

    def __init__(self, spec: SandboxSpec, layout: Layout) -> None:
        self.copies: dict[str, tuple[bytes, int]] = {}  # for the private home: path -> content and mode
        self._spec = spec
        self._layout = layout
        self._home = str(paths.home())
        self._rules = known_paths.home_rules()
        self._examined = ExaminedFiles()
        self.mounted = MountedFiles(spec, layout, self._examined)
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
        self.mounted.arrange(mounts)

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
                        self.copies[file] = data, mode_of(source)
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
            self.copies[path] = copy.data, mode_of(path)
            self.mounted.withheld.update(copy.withheld)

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
        place = self.mounted.place_of(path)
        mount, kind = self._layout.at(place), self._layout.kind_at(place)
        findings = self._examined.findings(place, is_script=True)
        in_home = within(place, self._home)
        if not findings or not (in_home or kind is MountKind.ASK):
            return False
        if kind in MOUNTED:
            self.mounted.add_script(place)
        elif self.mounted.is_granted(place) or kind is MountKind.SCRUBBED:
            return True
        elif kind is MountKind.ASK and not (in_home and mount and mount.target == place):
            self.mounted.lay_copy_over(place, is_script=True)
        elif kind is MountKind.ABSENT and self._is_in_toolchain(place):  # as in a container
            return False
        elif kind in (MountKind.ASK, MountKind.ABSENT, MountKind.PRIVATE, MountKind.COPY):
            self._layout.mounts[place] = Mount(MountKind.COPY, place, os.path.realpath(place))
            self._copy(place, is_script=True)
        return True

    def _is_in_toolchain(self, path: str) -> bool:
        return within_any(path, (f"{self._home}/{name}" for name in self._rules.toolchains))

    def _may_be_shown(self, path: str) -> bool:
        return not any(
            self._spec.boundaries.is_hidden(form) or within_any(form, self._denied) or not is_text(form)
            for form in (path, os.path.realpath(path))
        )

    def _is_writable(self, path: str) -> bool:
        return within_any(path, self._writable) or within_any(os.path.realpath(path), self._writable)

    def _is_credential(self, path: str) -> bool:
        return within_any(os.path.realpath(path), self._spec.boundaries.credentials)


def _is_script(path: str) -> bool:
    return syntax_of(path) in (Syntax.SHELL, Syntax.FISH)
