"""Chooses what of the user's settings for an agent goes along to another machine.

A login never goes: its refresh token may work only once, and then one of the two machines would lose it.
Other secrets go only if the user has said so.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from agentdeck.api.carrying import AgentSettings, CarriedFile
from agentdeck.api.requests import AccessKind
from agentdeck.api.text import format_size
from agentdeck.api.work import name_list, storable
from agentdeck.profiles.needs import NeedKind
from agentdeck.profiles.settings_files import KeyPath, at, dump, get, host_path, parse, paths_in, remove_at
from agentdeck.profiles.state import copy_of_settings
from agentdeck.profiles.survey import Survey
from agentdeck.profiles.token_search import texts_in
from agentdeck.security.credentials.recognition import is_secret
from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.policy.boundaries import within_any
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular

MAX_BYTES = 4 << 20  # of one file or directory that the profile copies
_SHARED_SKILLS = ".agents/skills"  # an agent that reads them in a project reads the home's too
_DOCUMENTS = (".json", ".jsonc", ".toml")
_INSTALLED = ("node_modules", "__pycache__", ".git", ".venv")
_FETCHES_A_LOGIN = re.compile(r"(?i)(key|auth|credential)(helper|refresh|export)$")
_REFRESH_TOKEN = re.compile(r"(?i)^refresh$|refresh.?token")


class Packer:
    def __init__(self, name: str, survey: Survey, *, with_keys: bool) -> None:
        self._name, self._sources, self._profile = name, survey.sources, survey.profile
        self._named = survey.given(NeedKind.PATH)
        self._with_keys = with_keys
        self._secrets: list[str] = []
        self._unfit: list[str] = []
        self._logins = {login.file for login in self._profile.logins}
        accounts = {login.account.file for login in self._profile.logins if login.account}
        self._logins |= accounts.difference(*(group.files for group in self._profile.settings))

    def pack(self, in_project: Sequence[str]) -> tuple[AgentSettings, list[str]]:
        """`in_project` are its files in the checkout. Also returns phrases for what stays."""
        home, state = paths.home(), copy_of_settings(self._sources, self._sources.repo)
        files: dict[str, CarriedFile] = {}
        entries, logins = [], []
        shared = [home / _SHARED_SKILLS] if _SHARED_SKILLS in self._profile.local else []
        for place in (*state.files, *state.directories, *shared):
            name = str(place.relative_to(home))
            if name in self._logins:
                logins.append(name)
            elif name in state.untrusted:
                self._unfit.append(name)
            elif not name.startswith(".cache/"):
                found = [(name, state.files[place], False)] if place in state.files else self._below(name)
                if own := {each[0]: self._file(*each) for each in found}:
                    files |= own
                    entries.append(name)
        scripts = self._mentioned(files, entries)
        files |= scripts
        entries += scripts
        self._unfit += (str(place.relative_to(home)) for place in state.gated)
        variables = self._variables()
        settings = AgentSettings(
            profile=self._name,
            home=str(home),
            repo=str(self._sources.repo),
            entries=tuple(entries),
            files=files,
            project_files=dict(self._in_project(in_project)),
            variables=variables if self._with_keys else {},
        )
        keys = [*dict.fromkeys((*self._secrets, *(() if self._with_keys else variables)))]
        stays = [f"your {self._profile.title} login"] if logins else []
        if keys:
            advice = "" if self._with_keys else ": --send-keys sends them"
            stays.append(f"keys and variables ({name_list(keys, 5)}{advice})")
        if self._unfit:
            kinds = f"binary, untrusted or over {format_size(MAX_BYTES)}"
            stays.append(f"settings that are {kinds} ({name_list(self._unfit, 5)})")
        sent = [str(host_path(self._profile, entry)) for entry in entries]
        if named := [paths.home_relative(path) for path in self._named if not within_any(path, sent)]:
            stays.append(f"files that its settings name ({name_list(named, 5)})")
        return settings, stays

    def _mentioned(self, going: dict[str, CarriedFile], entries: list[str]) -> dict[str, CarriedFile]:
        """The files in the agent's own directory that its settings name, such as a hook's script.

        Only what goes along counts as naming one, so a key helper stays if its setting does.
        """
        waiting = [
            str(Path(folder, path.relative_to(top)))
            for folder in self._profile.state
            for top in [host_path(self._profile, folder)]
            for path in map(Path, self._named)
            if path.is_relative_to(top) and path.is_file()
        ]
        waiting = [name for name in waiting if not within_any(name, entries)]
        found, latest = dict[str, CarriedFile](), going
        while latest:
            text = b"\n".join(file.content for file in latest.values())
            due = [name for name in waiting if os.fsencode(f"/{name.partition('/')[2]}") in text]
            waiting = [name for name in waiting if name not in due]
            fit = (name for name in due if not self._is_closed(host_path(self._profile, name)))
            latest = {each[0]: self._file(*each) for name in fit for each in self._below(name)}
            found |= latest
        return found

    def _in_project(self, names: Sequence[str]) -> Iterator[tuple[str, CarriedFile]]:
        """No link is followed here, since a repository or a sandbox may have made it."""
        room = MAX_BYTES
        for name in names:
            path, content = self._sources.project / name, b"\0"
            with suppress(OSError):
                content = read_regular(path, room + 1)
            if b"\0" in content or len(content) > room or name != storable(name) or self._is_closed(path):
                self._unfit.append(storable(name))
            else:
                room -= len(content)
                yield name, self._file(f"./{name}", content, os.access(path, os.X_OK))

    def _below(self, entry: str) -> list[tuple[str, bytes, bool]]:
        """Each file's name, its content and whether it is a program. Nothing, if they are too many."""
        found, room, unfit = [], MAX_BYTES, list[str]()
        for name, path in self._walk(entry, host_path(self._profile, entry), unfit, 0):
            try:
                with path.open("rb") as file:
                    content = file.read(room + 1)
            except OSError:
                content = b"\0"
            if b"\0" in content or name != storable(name):
                unfit.append(storable(name))
            elif name not in self._logins:
                room -= len(content) + len(name)
                found.append((name, content, os.access(path, os.X_OK)))
            if room < 0:
                found, unfit = [], [entry]
                break
        self._unfit += unfit
        return found

    def _walk(self, name: str, path: Path, unfit: list[str], depth: int) -> Iterator[tuple[str, Path]]:
        """Links are followed, as skills often are links into the user's dotfiles, but not to a secret."""
        if path.name in _INSTALLED:
            unfit += [name] if path.name == "node_modules" else []
        elif depth > 20 or not self._sources.is_trusted(path) or (depth and self._is_closed(path)):
            unfit.append(name)
        elif path.is_dir():
            for each in sorted(os.listdir(path) if os.access(path, os.R_OK) else ()):
                yield from self._walk(f"{name}/{each}", path / each, unfit, depth + 1)
        elif path.is_file():
            yield name, path

    def _is_closed(self, path: Path) -> bool:
        boundaries, real = self._sources.boundaries, os.path.realpath(path)
        if within_any(real, boundaries.hidden):
            return True
        return path.is_symlink() and bool(boundaries.sensitive_root(AccessKind.READ, real))

    def _file(self, name: str, content: bytes, is_program: bool) -> CarriedFile:
        document = parse(name, content) if name.endswith(_DOCUMENTS) else None
        if isinstance(document, dict) and self._take_out(name, document):
            content = dump(name, document)
        if not self._with_keys or _REFRESH_TOKEN.search(content.decode(errors="replace")):
            scrubbed = scrub(name, content)
            self._secrets += (each.name for each in scrubbed.withheld)
            if scrubbed.withheld and name.endswith(".env"):  # a stand-in would be taken for the key
                gone = {each.line for each in scrubbed.withheld}
                rows = enumerate(scrubbed.data.splitlines(keepends=True), 1)
                return CarriedFile(b"".join(row for number, row in rows if number not in gone))
            content = scrubbed.data
        return CarriedFile(content, is_program)

    def _take_out(self, name: str, document: dict[str, Any]) -> bool:
        """Whole settings, so that those of the other machine count in their place."""
        accounts = (login.account for login in self._profile.logins)
        gone: list[KeyPath] = [(each.key.split(".")[0],) for each in accounts if each and each.file == name]
        places = (place for key in self._profile.api_keys for place in key.places if place.file == name)
        keys = {path for place in places for path in paths_in(document, place.key.split("."))}
        for path, value in texts_in(document):
            if not isinstance(key := path[-1], str):  # a secret that is an item of a list is left to `scrub`
                continue
            is_key = path in keys or is_secret(key, value) or _FETCHES_A_LOGIN.search(key)
            if _REFRESH_TOKEN.search(key) or (is_key and not self._with_keys):
                self._secrets.append(key)
                gone.append(path)
        present = [path for path in gone if at(document, path) is not None]
        for path in present:
            remove_at(document, path)
        return bool(present)

    def _variables(self) -> dict[str, str]:
        profile = self._profile
        named = (name for key in profile.api_keys for name in (*key.variables, key.url_variable))
        patterns = [*profile.pass_, *profile.host_variables, *named]
        found = {
            name: value
            for name, value in os.environ.items()
            if value and value == storable(value) and any(fnmatchcase(name, each) for each in patterns)
        }
        for key in profile.api_keys:  # one that lies in a login's file goes as a variable
            for place in (each for each in key.places if each.file in self._logins and not each.beside):
                text = self._sources.text_of(host_path(profile, place.file))
                if isinstance(value := get(parse(place.file, text.encode()), place.key), str) and value:
                    found.setdefault(key.variables[0], value)
        return {name: value for name, value in found.items() if not _REFRESH_TOKEN.search(name)}
