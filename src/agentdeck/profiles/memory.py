"""An agent's memory: it starts with the user's, and what it adds is offered back.

The agent works on a copy in its private home. Beside that, outside the sandbox, lies each file as the agent
got it. The difference between the two is what it has learned. Memory is read as instructions by the user's
own, unconfined agent, so nothing goes back until the user has seen it, and then only what was seen.
"""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentdeck.api.errors import UserError
from agentdeck.api.home import Learned
from agentdeck.api.text import printable
from agentdeck.config.profile import Profile
from agentdeck.profiles.settings_files import dump, get, host_matches, host_path, own_path, parse
from agentdeck.security.sandbox.layout import overlay_dir
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths
from agentdeck.system.documents import read_optional, write_document
from agentdeck.system.files import write_atomically
from agentdeck.system.nofollow import read_regular

FORMAT = 1
_MAX_FILES = 500
_MAX_BYTES = 256 << 10
_MAX_TABLE_BYTES = 4 << 20
_LONGEST_NAME = 200  # past this, Claude Code cuts a project's name and adds a hash


class _Known(Struct):
    files: dict[str, str] = {}  # by name in the home, as the user has seen them
    shown: list[Learned] = []


class Memory:
    def __init__(self, profile: Profile, directory: AgentDir, repo: Path) -> None:
        self._profile = profile
        self._repo = repo
        self._home = directory.sandbox.resolve() / "home"
        self._record = directory.path / "memory.json"

    def users_files(self) -> dict[str, Path]:
        """By name in the home."""
        found = {}
        for folder, pattern in self._patterns(self._users_name()):
            for name in islice(host_matches(self._profile, folder, pattern), _MAX_FILES):
                if (file := host_path(self._profile, name)).is_file():
                    found[name] = file
        return found

    def note_start(self, files: dict[str, bytes]) -> None:
        """A file is put in the private home only once, so an earlier start's counts."""
        known = self._known()
        if new := {name: _text(data) for name, data in files.items() if name not in known and _is_name(name)}:
            write_document(self._record, _Known(known | new), version=FORMAT)

    def learned(self) -> list[Learned]:
        known, found = self._known() if self._profile.memory else {}, []
        for name, text in self._agents_files().items():
            before = known.get(name)
            if text != before and (place := self._users_place(name)):
                own = _text(place.read_bytes()) if place.is_file() else None
                merged = text if own in (None, before) else _with_additions(own or "", before or "", text)
                if merged.strip() != (own or "").strip():
                    found.append(Learned(name, str(place), own, merged, text))
        return found

    def show(self) -> list[Learned]:
        if (found := self.learned()) != self.last_shown():
            write_document(self._record, _Known(self._known(), found), version=FORMAT)
        return found

    def last_shown(self) -> list[Learned]:
        return self._read().shown

    def keep(self, shown: Sequence[Learned]) -> None:
        """Writes what the user was shown, if the user's own file is still as it was then."""
        for each in shown:
            place = self._users_place(each.name)
            is_as_shown = place and each.before == (_text(place.read_bytes()) if place.is_file() else None)
            if not place or str(place) != each.path or not is_as_shown:
                raise UserError(f"{printable(each.path)} has changed since it was shown. Look at it again.")
            self._register_project(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            content, mode = each.after.encode(), 0o600
            if each.before is not None:
                mode = place.stat().st_mode & 0o777
                if each.after.startswith(each.before):  # so bytes that are not UTF-8 stay as they are
                    content = place.read_bytes() + each.after[len(each.before) :].encode()
            write_atomically(place.resolve(), content, mode=mode)
            self.dismiss([each])

    def dismiss(self, shown: Sequence[Learned]) -> None:
        if seen := {each.name: each.agents for each in shown}:
            write_document(self._record, _Known(self._known() | seen), version=FORMAT)

    def _known(self) -> dict[str, str]:
        return self._read().files

    def _read(self) -> _Known:
        return read_optional(
            self._record, _Known, version=FORMAT, holds="the memory that the agent began with"
        )

    def _patterns(self, project: str | None) -> Iterator[tuple[str, str]]:
        """Each as a directory, and a pattern for the files in it."""
        for pattern in self._profile.memory:
            if project or "{project}" not in pattern:
                fixed = os.path.dirname(pattern.partition("*")[0])
                yield fixed.replace("{project}", project or ""), pattern[len(fixed) + 1 :]

    def _users_name(self) -> str | None:
        if table := self._profile.project_names:
            with suppress(OSError):
                return self._name_in(host_path(self._profile, table.file).read_bytes())
            return None
        name = re.sub(r"[^A-Za-z0-9]", "-", str(self._repo))
        return name if len(name) <= _LONGEST_NAME else None

    def _agents_name(self) -> str | None:
        """An agent names a project that the user's own has not seen yet."""
        if table := self._profile.project_names:
            with suppress(OSError):
                return self._name_in(read_regular(self._home / table.file, _MAX_TABLE_BYTES))
        return self._users_name()

    def _free_name(self) -> str:
        """For such a project among the user's. The agent's choice could be the name of another one."""
        taken = list(self._users_table()[1].values())
        above = [each.partition("{project}")[0] for each in self._profile.memory if "{project}" in each]
        first = re.sub(r"[^a-z0-9]+", "-", self._repo.name.lower()).strip("-") or "project"
        return next(
            name
            for name in chain([first], (f"{first}-{number}" for number in count(1)))
            if name not in taken
            and not any(os.path.lexists(host_path(self._profile, each + name)) for each in above)
        )

    def _users_table(self) -> tuple[Any, dict[str, Any]]:
        """The document that names the user's projects, and the table in it. None if it cannot be read."""
        if not (table := self._profile.project_names):
            return None, {}
        file = host_path(self._profile, table.file)
        document = parse(table.file, file.read_bytes()) if file.exists() else {}
        names = document
        for part in table.key.split("."):
            names = names.setdefault(part, {}) if isinstance(names, dict) else None
        return (document, names) if isinstance(names, dict) else (None, {})

    def _register_project(self, place: Path) -> None:
        """So that the user's own agent finds the memory at `place`."""
        table = self._profile.project_names
        if not table or self._users_name():
            return
        name = self._free_name()
        own = {folder for folder, _ in self._patterns(name)} - {folder for folder, _ in self._patterns(None)}
        if any(place.is_relative_to(host_path(self._profile, folder)) for folder in own):
            file, (document, names) = host_path(self._profile, table.file), self._users_table()
            if document is None:
                raise UserError(f"Cannot add this project to {file}, which is damaged. Mend or delete it.")
            names[str(self._repo)] = name
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file.resolve(), dump(table.file, document), mode=0o600)

    def _name_in(self, content: bytes) -> str | None:
        table = self._profile.project_names
        names = table and get(parse(table.file, content), table.key)
        name = names.get(str(self._repo)) if isinstance(names, dict) else None
        return name if isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name) else None

    def _agents_files(self) -> dict[str, str]:
        found = {}
        for folder, pattern in self._patterns(self._agents_name()):
            for root in self._private_places(folder):
                for file in sorted(islice(root.glob(pattern), _MAX_FILES)) if root.resolve() == root else ():
                    with suppress(OSError):  # a symlink, among others
                        data, name = read_regular(file, _MAX_BYTES + 1), f"{folder}/{file.relative_to(root)}"
                        if len(data) <= _MAX_BYTES and _is_name(name):
                            found[name] = _text(data)
        return found

    def _private_places(self, folder: str) -> Iterator[Path]:
        """A directory that is copied whole has the agent's changes in a layer, which counts last."""
        yield self._home / folder
        for copied in filter(Path(folder).is_relative_to, self._profile.copy):
            layer = overlay_dir(self._home.parent, str(paths.home() / copied)) / "upper"
            yield layer / Path(folder).relative_to(copied)

    def _users_place(self, name: str) -> Path | None:
        """None for a name that is no part of the memory."""
        agents = self._agents_name()
        users = agents and (self._users_name() or self._free_name())
        pairs = zip(self._patterns(agents), self._patterns(users), strict=True)
        for (folder, pattern), (own, _) in pairs:
            below = Path(name).is_relative_to(folder) and ".." not in Path(name).parts
            if below and Path(name).match(os.path.basename(pattern)):
                return own_path(self._profile, own) / Path(name).relative_to(folder)
        return None


def _with_additions(own: str, before: str, after: str) -> str:
    """For a file that has changed on both sides: the user's, and at its end the agent's new lines."""
    old, new, present = before.splitlines(), after.splitlines(), set(own.splitlines())
    changes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    added = [line for kind, _, _, start, end in changes if kind != "equal" for line in new[start:end]]
    fresh = "".join(f"{line}\n" for line in added if line not in present)
    return f"{own}\n{fresh}" if fresh and own and not own.endswith("\n") else own + fresh


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _is_name(name: str) -> bool:
    return name.isprintable()
