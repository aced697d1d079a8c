"""Follows what an agent's settings and instructions name: programs, files, services and variables.

Programs and instructions that the user names are given. Data that a command merely mentions, secrets,
services, and all that a repository names, are for the user to allow.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from agentdeck.config.profile import SettingsFiles
from agentdeck.profiles.needs import Need, NeedKind, host_of
from agentdeck.profiles.sources import Found, Sources, in_a_repository, is_repositorys_link, short_path
from agentdeck.security.credentials.recognition import find_secrets, is_secret
from agentdeck.security.credentials.scrubbing import is_secret_key
from agentdeck.security.credentials.secrets import is_secret_name
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox import known_paths, toolchains
from agentdeck.system import paths
from agentdeck.system.programs import is_program, paths_named

_MAX_DEPTH = 5  # of imports, and of scripts that run scripts
_MAX_MATCHES = 200
_MAX_NESTING = 20
_VARIABLE = re.compile(r"(?:\$\{?|\{env:)([A-Za-z_]\w*)")
_FILE = re.compile(r"\{file:([^}]+)\}")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\}|\{env:HOME\})(?=/)")
_CODE = re.compile(r"(?ms)^ *```.*?^ *```|`[^`\n]*`")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:import|from) +([\w., ]+)")
# How a shell script or a JavaScript program loads a file from its own directory.
_LOADS_BESIDE = re.compile(
    r"""(?m)(?:^|[\s;&])(?:\.|source)\s+"?\$[({]?(?:dirname|0|BASH_SOURCE|(?i:(?:script_?|base_?)?dir|here)\b)"""
    r"""|\b(?:require|import|from)[\s(]+["']\./"""
)
_KEYRING = re.compile(r"\b(?:secret-tool|kwallet-query|keyring get)\b")
_SET_INSIDE = ("HOME", "PATH", "PWD", "USER", "SHELL", "TMPDIR", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")
_PACKAGE_FILES = ("package.json", "pyproject.toml")


class Named:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._profile = sources.profile
        self._followed: set[tuple[Path, bool]] = set()

    def needs(self) -> Iterator[Need]:
        profile, sources = self._profile, self._sources
        scripts = [SettingsFiles(files=(each.file,), commands=(each.key,)) for each in profile.scripts]
        for group in (*scripts, *profile.settings):
            yield from self._in_settings(group)
        for setting in profile.pass_settings:
            for found in sources.find(setting):
                yield from self._variable(found.value, found, for_model=True)
        yield from self._instructions()
        for note in profile.notes:
            applies = any(not note.values or each.value in note.values for each in sources.find(note))
            is_excused = any(sources.find_all([note.file], note.unless_set)) or any(
                map(sources.has, note.unless)
            )
            if applies and not is_excused:
                yield Need(NeedKind.NOTE, note.key, note.text)

    def _in_settings(self, group: SettingsFiles) -> Iterator[Need]:
        find = self._sources.find_all
        for found in find(group.files, group.commands):
            for word in _texts_below(found):
                yield from self._command(word.value.removeprefix("!"), found)
        for found in find(group.files, group.paths):
            if isinstance(found.value, str):
                yield from self._named_path(found.value, found)
        for found in find(group.files, group.urls):
            if host := host_of(found.value):
                yield Need(NeedKind.HOST, host, _named_in(found.file), trusted=found.trusted)
        for found in find(group.files, group.variables):
            yield from self._variable(found.value, found)
        for table in find(group.files, group.expanded):
            for found in _texts_below(table):
                for name in _VARIABLE.findall(found.value):
                    yield from self._variable(name, found)
                for name in _FILE.findall(found.value):
                    yield from self._named_path(name, found)

    # Variables

    def _variable(self, name: Any, found: Found, *, for_model: bool = False) -> Iterator[Need]:
        """A secret is given only if it has a host to go to, since it can then stay outside."""
        if isinstance(name, str) and name not in _SET_INSIDE and os.environ.get(name):
            hosts = _hosts_beside(found)
            by_name = is_secret_name(name) or is_secret_name(found.name)
            secret = by_name or is_secret(name, os.environ[name])
            given = found.trusted and (for_model or not secret or bool(hosts))
            reason = _named_in(found.file)
            yield Need(NeedKind.VARIABLE, name, reason, given, secret, found.trusted, hosts if secret else ())

    # Programs

    def _command(self, text: str, found: Found) -> Iterator[Need]:
        if keyring := _KEYRING.search(text):
            yield Need(
                NeedKind.NOTE,
                keyring[0],
                f"{found.name} in {short_path(found.file)} reads the system keyring, which no sandbox can"
                " reach. Have it read a variable or a file instead.",
            )
        # An argument in a list is one word, whatever spaces it has.
        for path in dict.fromkeys((*paths_named(text), *paths_named(shlex.quote(text)))):
            if is_program(path):
                yield from self._program(path, found.file, found.trusted, _MAX_DEPTH)
            else:
                yield from self._path(path, found.file, found.trusted, asked=True)

    def _program(self, path: Path, named_in: Path, trusted: bool, depth: int) -> Iterator[Need]:
        if (path, trusted) in self._followed or within_any(str(path), known_paths.SYSTEM):
            return
        self._followed.add((path, trusted))
        yield from self._path(path, named_in, trusted)
        if not (trusted and self._sources.is_trusted(path)):
            return
        for part in toolchains.needed_by_command(str(path), os.environ.get("PATH", ""), paths.home()):
            yield from self._path(part, path, trusted)
        if package := _package_around(path):
            yield from self._path(package, named_in, trusted, asked=True)
        text = self._sources.text_of(path, 1 << 16)
        if path.suffix == ".py" or re.match(r"#!.*\b(python|uv)", text):
            yield from self._beside_python(path, text)
            return
        if _LOADS_BESIDE.search(text) and not package:
            yield from self._own_directory(path)
        if depth and (text.startswith("#!") or path.suffix == ".sh"):
            for inner in paths_named(text):
                if is_program(inner):
                    yield from self._program(inner, path, trusted, depth - 1)
                elif inner.is_file():
                    yield from self._path(inner, path, trusted, asked=True)

    def _beside_python(self, script: Path, text: str) -> Iterator[Need]:
        """Python lists a script's directory at the first import, and looks for each module there first."""
        folder = script.resolve().parent
        modules = {name for line in _IMPORT.findall(text) for name in re.findall(r"(?:^|,) *(\w+)", line)}
        if any((folder / f"{name}.py").exists() or (folder / name).is_dir() for name in modules):
            yield from self._own_directory(script)
        if not paths.home().is_relative_to(folder):
            yield Need(NeedKind.LISTING, str(folder), _named_in(script), given=True)

    def _own_directory(self, script: Path) -> Iterator[Need]:
        """Unless the agent gets a copy of it, as of a directory of hooks."""
        folder = script.resolve().parent
        copies = (os.path.realpath(self._sources.path_of(name)) for name in self._profile.copy)
        is_state = folder in map(self._sources.path_of, self._profile.state)  # asked about entry by entry
        if not (is_state or within_any(str(folder), list(copies))):
            yield from self._path(folder, script, trusted=True, asked=True)

    # Files

    def _named_path(self, text: str, found: Found) -> Iterator[Need]:
        text = _HOME.sub("~", text.removeprefix("file://").lstrip("+"))
        with suppress(ValueError):  # a NUL
            pattern = os.path.normpath(found.file.parent / _expand_home(text))
            wild = found.trusted and not os.path.lexists(pattern)
            for path in islice(glob.iglob(pattern, recursive=True), _MAX_MATCHES) if wild else [pattern]:
                yield from self._path(Path(path), found.file, found.trusted, secret=is_secret_key(found.name))

    def _instructions(self) -> Iterator[Need]:
        profile, sources = self._profile, self._sources
        for name in profile.instructions:
            folder, pattern = os.path.split(name)
            for file in sources.path_of(f"{folder}/").glob(pattern):
                yield from self._imports(file, sources.is_trusted(file), _MAX_DEPTH)
        for name in profile.local:
            if name.endswith(".md"):
                for file in sources.project.glob(name):
                    yield from self._imports(file, False, _MAX_DEPTH)
        for parent in sources.project.parents if profile.inherited else ():
            in_repository = in_a_repository(parent)
            for file in (parent / name for name in profile.inherited):
                if os.path.lexists(file) and not self._is_state(file):
                    yield from self._path(file, None, not is_repositorys_link(file))
                    yield from self._imports(file, sources.is_trusted(file) and not in_repository, _MAX_DEPTH)

    def _imports(self, file: Path, trusted: bool, depth: int) -> Iterator[Need]:
        if not (self._profile.imports and depth) or (file, trusted) in self._followed:
            return
        self._followed.add((file, trusted))
        text = _CODE.sub("", self._sources.text_of(file))
        for written in islice(dict.fromkeys(re.findall(self._profile.imports, text)), _MAX_MATCHES):
            name = _expand_home(written.replace("\\ ", " ").partition("#")[0])
            for folder in dict.fromkeys((file.parent, Path(os.path.realpath(file)).parent)):
                if os.path.isfile(path := Path(os.path.normpath(folder / name))):
                    yield from self._path(path, file, trusted)
                    yield from self._imports(path, trusted and self._sources.is_trusted(path), depth - 1)

    def _path(
        self, path: Path, named_in: Path | None, trusted: bool, *, asked: bool = False, secret: bool = False
    ) -> Iterator[Need]:
        sources = self._sources
        if not (os.path.isfile(path) or os.path.isdir(path)):
            return
        real = os.path.realpath(path)
        is_shown = within_any(real, (*known_paths.SYSTEM, *known_paths.KERNEL))
        if is_shown or within(str(paths.home()), real) or sources.boundaries.is_hidden(real):
            return
        # An agent's state counts as credentials as a whole, but its scripts and instructions are there too.
        secret |= within_any(real, sources.boundaries.credentials) and (asked or not self._is_state(path))
        secret |= not is_program(path) and bool(find_secrets(sources.text_of(path), real))
        trusted = trusted and not sources.is_redirected(path)
        reason = _named_in(named_in) if named_in else f"{self._profile.title} reads it above the project"
        yield Need(NeedKind.PATH, str(path), reason, trusted and not (asked or secret), secret, trusted)

    def _is_state(self, path: Path) -> bool:
        return any(path.is_relative_to(self._sources.path_of(name)) for name in self._profile.state)


def _named_in(file: Path) -> str:
    return f"named in {short_path(file)}"


def _expand_home(text: str) -> str:
    return f"{paths.home()}{text[1:]}" if text.startswith("~/") else text


def _texts_below(found: Found) -> Iterator[Found]:
    if isinstance(found.value, str):
        yield found
    elif isinstance(found.value, list):
        yield from (found._replace(value=item) for item in found.value if isinstance(item, str))
    elif isinstance(found.value, dict) and len(found.tables) < _MAX_NESTING:
        tables = (*found.tables, found.value)
        for name, inner in found.value.items():
            yield from _texts_below(found._replace(value=inner, name=name, tables=tables))


def _hosts_beside(found: Found) -> tuple[str, ...]:
    """Those of the server or the provider whose table holds the value."""
    for table in reversed(found.tables[1:]):
        urls = [
            value
            for name, value in table.items()
            if name.lower() in ("url", "httpurl", "baseurl", "base_url")
        ]
        if hosts := tuple(filter(None, map(host_of, urls))):
            return hosts
    return ()


def _package_around(program: Path) -> Path | None:
    """A server that is run from its checkout imports the files beside it."""
    for parent in program.parents[:3]:
        if any(os.path.exists(parent / name) for name in _PACKAGE_FILES):
            return parent
    return None
