"""Finds the package indexes that the user's tools are set to use.

Only the user's own files count. Were a worktree's read too, an agent could have any host called an index.
"""

import fnmatch
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

import msgspec

from agentdeck.security.forges.formats import text_of, xml_tree
from agentdeck.security.policy.hosts import join_target, normalise_host, split_target

_URL = re.compile(r"""(https?)://(?:[^/\s"']*@)?([^/\s"',|?#]+)""")


class _Manager(msgspec.Struct):
    name: str
    variables: list[str]
    files: list[str]
    keys: str
    default: str
    used_with: list[str]
    extra: str = ""
    no_default: str = ""
    rivals: list[str] = []


class _Catalogue(msgspec.Struct):
    manager: list[_Manager]
    downloads: dict[str, str]


class Indexes:
    def __init__(self, environ: Mapping[str, str], home: Path) -> None:
        text = Path(__file__).with_name("indexes.toml").read_text()
        catalogue = msgspec.convert(tomllib.loads(text), _Catalogue)
        self._downloads = catalogue.downloads
        self._configured: dict[str, list[str]] = {}  # index -> the tools that use it
        self._defaults: dict[str, list[str]] = {}
        self._in_use: list[tuple[_Manager, list[str]]] = []
        for manager in catalogue.manager:
            self._defaults.setdefault(manager.default, []).append(manager.name)
            settings = _settings_of(manager, environ, home)
            found = list(_configured(manager, environ, settings))
            targets = list(dict.fromkeys(target for _, target in found))
            for target in targets:
                self._configured.setdefault(target, []).append(manager.name)
            only_extras = all(manager.extra and re.search(manager.extra, setting) for setting, _ in found)
            if manager.no_default and re.search(manager.no_default, settings):
                only_extras = False
            self._in_use.append((manager, [manager.default, *targets] if only_extras else targets))

    def needed_for(self, file_names: Collection[str]) -> dict[str, list[str]]:
        """The indexes that a project with these files installs from, and the tools that use each."""
        needed: dict[str, list[str]] = {}

        def has(patterns: list[str]) -> bool:
            return any(fnmatch.filter(file_names, pattern) for pattern in patterns)

        for manager, targets in self._in_use:
            if has(manager.used_with):
                for target in dict.fromkeys(targets):
                    if target != manager.default or not has(manager.rivals):
                        needed.setdefault(target, []).append(manager.name)
        return needed

    def index_behind(self, target: str) -> str | None:
        """The index, if `target` is where it keeps its downloads."""
        return self._downloads.get(target)

    def note(self, target: str) -> str | None:
        """What the prompt should say, if `target` is an index or its download host."""
        index = self._downloads.get(target, target)
        if not (tools := self._configured.get(index) or self._defaults.get(index)):
            return None
        which = "configured" if index in self._configured else "default"
        subject = f"the {which} package index of {' and '.join(tools)}"
        if index != target:
            return f"Downloads from {subject}."
        downloads = [host for host, owner in self._downloads.items() if owner == index]
        return f"This is {subject}." + "".join(f" Allowing it also allows {host}." for host in downloads)


def _settings_of(manager: _Manager, environ: Mapping[str, str], home: Path) -> str:
    """The text of all its files, without comments."""
    texts = []
    for name in manager.files:
        with suppress(OSError, KeyError):
            texts.append(_settings_in(_locate(name, environ, home)))
    return re.sub(r"(?m)(^|[ \t])[#;].*", "", "\n\n".join(texts))


def _configured(manager: _Manager, environ: Mapping[str, str], settings: str) -> Iterator[tuple[str, str]]:
    """The name of each variable or key that names an index, and that index."""
    values = [(variable, environ.get(variable, "")) for variable in manager.variables]
    # A value goes on over indented lines that set no key of their own, in INI and in TOML lists alike.
    setting = re.compile(
        rf"""(?m)^[ \t]*["']?(?P<key>{manager.keys})["']?[ \t=:](?P<value>.*(?:\n[ \t]+[^=\n]*$)*)"""
    )
    values += [(match["key"], match["value"]) for match in setting.finditer(settings)]
    for name, value in values:
        for scheme, authority in _URL.findall(value):
            with suppress(ValueError):
                host, port = split_target(authority)
                yield name, join_target(normalise_host(host), port or (443 if scheme == "https" else 80))


def _settings_in(path: Path) -> str:
    text = text_of(path.read_bytes()) if path.is_file() else ""  # reading a FIFO would wait for a writer
    if path.suffix == ".xml" and (top := xml_tree(text)) is not None:
        return "".join(
            f"{parent.tag}.{each.tag} = {(each.text or '').strip()}\n"
            for parent in top.iter()
            for each in parent
        )
    return text


def _locate(name: str, environ: Mapping[str, str], home: Path) -> Path:
    if environ.get("XDG_CONFIG_HOME"):
        name = name.replace("~/.config", "$XDG_CONFIG_HOME")
    return home / Template(name).substitute(environ).removeprefix("~/")
