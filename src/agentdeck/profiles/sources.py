"""Reads an agent's settings on the host, and knows whose word each file is.

Settings name hosts, files and variables, and following them widens a sandbox. So a file is *trusted* only
if no sandbox and no repository can have written it, or any symlink on the way to it. What a trusted file
names is given to the agent. What another one names is only put to the user.
"""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from agentdeck.api.requests import AccessKind
from agentdeck.config.profile import Profile, Projects, Setting
from agentdeck.profiles.settings_files import at, host_path, parse, paths_in, select
from agentdeck.security.policy.boundaries import Boundaries, within
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular
from agentdeck.system.symlinks import resolve_noting_links

_MAX_MATCHES = 200
_MAX_BYTES = 64 << 20  # ~/.claude.json grows with every project
DOTENV_LINE = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"(.*?)"|'(.*?)'|([^\s#]*))""")


class Found(NamedTuple):
    """One value in a settings file."""

    value: Any
    name: str  # the last part of its key
    tables: tuple[dict[str, Any], ...]  # those around it, outermost first
    file: Path
    trusted: bool


class Sources:
    def __init__(
        self,
        profile: Profile,
        repo: Path,
        boundaries: Boundaries,
        writable: Iterable[str] = (),
        project: Path | None = None,
    ) -> None:
        """`project` is the checkout, if that is not `repo`. `writable` is what else sandboxes may write."""
        self.profile = profile
        self.repo = repo
        self.project = project or repo
        self.boundaries = boundaries
        self._writable = [os.path.realpath(place) for place in (str(repo), str(self.project), *writable)]
        self._documents: dict[str, tuple[Any, bool]] = {}

    def path_of(self, name: str) -> Path:
        if name.startswith("./"):
            return self.project / name
        return Path(name) if os.path.isabs(name) else host_path(self.profile, name)

    def is_writable(self, real: str) -> bool:
        """By a sandbox. A grant for a directory leaves the credentials and start-up files in it closed."""
        closed = self.boundaries.sensitive_root(AccessKind.WRITE, real) or ""
        return any(within(real, place) and len(place) >= len(closed) for place in self._writable)

    def is_trusted(self, path: Path) -> bool:
        links: dict[str, None] = {}
        real = resolve_noting_links(str(path), links)
        return not any(map(self.is_writable, (real, *links)))

    def is_redirected(self, path: Path) -> bool:
        """Whether it leads elsewhere by a symlink that a sandbox or a repository may have planted."""
        return not self.is_trusted(path) and not self.is_writable(os.path.realpath(path))

    def text_of(self, path: Path, limit: int = 1 << 20) -> str:
        """Empty unless it is a regular file."""
        with suppress(OSError, ValueError):
            return read_regular(os.path.realpath(path), limit).decode("utf-8-sig", errors="replace")
        return ""

    def find(self, setting: Setting) -> Iterator[Found]:
        """Leaves out what is switched off."""
        if not setting.file:
            return
        document, trusted = self._document(setting.file)
        for path in paths_in(document, setting.key.split(".") if setting.key else ()):
            around = (at(document, path[:end]) for end in range(len(path)))
            tables = tuple(each for each in around if isinstance(each, dict))
            name = next((each for each in reversed(path) if isinstance(each, str)), "")
            is_off = any(each.get("enabled") is False or each.get("disabled") is True for each in tables)
            if at(document, path) is not None and not is_off:
                yield Found(at(document, path), name, tables, self.path_of(setting.file), trusted)

    def find_all(self, files: Sequence[str], keys: Sequence[str]) -> Iterator[Found]:
        """A name with wildcards stands for the files of plugins, which are not the user's word."""
        for name in files if keys else ():
            is_pattern = "*" in name
            for file in self._matches(name) if is_pattern else [name]:
                for found in (found for key in keys for found in self.find(Setting(file, key))):
                    yield found._replace(trusted=False) if is_pattern else found

    def _matches(self, pattern: str) -> list[str]:
        folder = os.path.dirname(pattern.partition("*")[0])
        matches = self.path_of(f"{folder}/").glob(pattern[len(folder) :].lstrip("/"))
        return sorted(map(str, islice(matches, _MAX_MATCHES)))

    def own_variables(self) -> Iterator[Found]:
        """Those that the agent sets for itself. A later one wins."""
        for group in self.profile.settings:
            if group.env is not None:
                for found in self.find_all(group.files, [f"{group.env}.*".lstrip(".")]):
                    if isinstance(found.value, str | int):
                        yield found._replace(value=str(found.value))

    def environment(self, *, trusted_only: bool) -> dict[str, str]:
        """As the agent has it outside a sandbox."""
        own = {each.name: each.value for each in self.own_variables() if each.trusted or not trusted_only}
        return {**os.environ, **own}

    def has(self, name: str) -> bool:
        """Whether the user has this file, or this variable if it is written as `$NAME`."""
        if name.startswith("$"):
            return bool(self.environment(trusted_only=False).get(name[1:]))
        return os.path.exists(self.path_of(name))

    def _document(self, name: str) -> tuple[Any, bool]:
        if name not in self._documents:
            path = self.path_of(name)
            text = self.text_of(path) if name.startswith("./") else self.text_of(path, _MAX_BYTES)
            document = _parse_dotenv(text) if name.endswith(".env") else parse(name, text.encode())
            for projects in self.profile.projects:
                if projects.file == name:
                    keep_projects(projects, document, {self.repo: self.repo})
            self._documents[name] = document, not name.startswith("./") and self.is_trusted(path)
        return self._documents[name]


def keep_projects(projects: Projects, document: Any, places: Mapping[Path, Path]) -> bool:
    """Drops other projects. Each repository's place in the sandbox gets its entry, with the user's trust."""
    for table in select(document, projects.key):
        if isinstance(table, dict):
            kept: dict[str, Any] = {}
            for repo, inside in places.items():
                kept |= {place: own for place, own in table.items() if place.startswith(f"{repo}/")}
                if (entry := entry_for(projects, table, repo)) is not None:
                    kept |= dict.fromkeys(map(str, (repo, inside)), entry)
            table.clear()
            table.update(kept)
            return True
    return False


def entry_for(projects: Projects, table: Any, repo: Path) -> Any:
    if not isinstance(table, dict):
        return None
    entries = {
        os.path.dirname(place): entry for place, entry in table.items() if entry == projects.means_parent
    }
    entries.update(table)
    for place in (repo, *repo.parents) if projects.inherited else (repo,):
        if entries.get(str(place)) is not None:
            return entries[str(place)]
    return None


def short_path(path: Path) -> str:
    """For the user to read."""
    return f"~/{path.relative_to(paths.home())}" if path.is_relative_to(paths.home()) else str(path)


def _parse_dotenv(text: str) -> dict[str, str]:
    lines = filter(None, map(DOTENV_LINE.match, io.StringIO(text)))
    return {line[1]: line[2] or line[3] or line[4] or "" for line in lines}


def is_proxy_variable(name: str) -> bool:
    return name.lower() in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def in_a_repository(directory: Path) -> bool:
    """A project may lie inside another repository, whose files are a stranger's too."""
    return any(
        os.path.lexists(each / ".git") and each != paths.home() for each in (directory, *directory.parents)
    )


def is_repositorys_link(path: Path) -> bool:
    return os.path.realpath(path) != str(path) and in_a_repository(path.parent)
