"""What an agent is given of the user's own settings and login for it."""

import json
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit

from agentdeck.config.profile import Profile, Setting
from agentdeck.model.errors import UserError
from agentdeck.model.hosts import join_target, normalise_host, normalise_target
from agentdeck.model.scrubbing import is_secret_key
from agentdeck.system import paths


@dataclass
class AgentState:
    private: tuple[Path, ...]
    files: dict[Path, bytes] = field(default_factory=dict)
    directories: dict[Path, Path] = field(default_factory=dict)  # place -> the user's own
    secrets: list[tuple[str, str]] = field(default_factory=list)


def state_for(profile: Profile, repo: Path, worktree: Path) -> AgentState:
    home = paths.home()
    state = AgentState(tuple(home / name for name in profile.state))
    for name in profile.copy:
        source = users_own(profile, name)
        if source.is_dir():
            state.directories[home / name] = source.resolve()
        elif source.is_file():
            try:
                content = source.read_bytes()
            except OSError as error:
                raise UserError(f"Cannot read {source}: {error.strerror}.") from None
            for setting in profile.projects:
                if setting.file == name:
                    content = _for_one_project(name, content, setting.key, str(repo), str(worktree))
            state.files[home / name] = content
            state.secrets += _secrets_in(_parse(name, content))
    return state


def model_hosts(profile: Profile) -> list[str]:
    """The profile's hosts, and those that the user has pointed the agent at."""
    urls = [os.environ.get(variable) for variable in profile.host_variables]
    urls += [url for setting in profile.host_settings for url in _values_of(profile, setting)]
    hosts = list(map(normalise_target, profile.hosts))
    for url in urls:
        with suppress(ValueError, UserError):
            if isinstance(url, str) and (parts := urlsplit(url)).hostname:
                port = parts.port or (80 if parts.scheme == "http" else 443)
                hosts.append(join_target(normalise_host(parts.hostname), port))
    return hosts


def users_own(profile: Profile, name: str) -> Path:
    if profile.state and (moved := os.environ.get(profile.state_variable)):
        path = PurePath(name)
        return Path(moved) / (
            path.relative_to(profile.state[0]) if path.is_relative_to(profile.state[0]) else path
        )
    return paths.home() / name


def _parse(name: str, content: bytes) -> Any:
    """None for a broken file: that is for the agent itself to complain about."""
    with suppress(ValueError, RecursionError):
        text = content.decode("utf-8-sig")
        return tomllib.loads(text) if name.endswith(".toml") else json.loads(text)
    return None


def _values_of(profile: Profile, setting: Setting) -> list[Any]:
    with suppress(OSError):
        document = _parse(setting.file, users_own(profile, setting.file).read_bytes())
        return list(_select(document, setting.key.split(".")))
    return []


def _select(value: Any, key: Sequence[str]) -> Iterator[Any]:
    if not key:
        yield value
    elif isinstance(value, dict):
        for name, inner in value.items():
            if key[0] in ("*", name):
                yield from _select(inner, key[1:])


def _for_one_project(name: str, content: bytes, key: str, repo: str, worktree: str) -> bytes:
    """Drops other projects, and gives the worktree the repository's entry, which holds the user's trust."""
    document = _parse(name, content)
    for table in _select(document, key.split(".")):
        if isinstance(table, dict):
            entry = table.get(repo)
            table.clear()
            table.update({repo: entry, worktree: entry} if entry else {})
            if not name.endswith(".toml"):
                return json.dumps(document, indent=2).encode()
            import tomlkit  # slow to import

            return tomlkit.dumps(document).encode()
    return content


def _secrets_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets_in(inner, name)
    elif isinstance(value, str) and is_secret_key(key) and key != "env_key":  # that one names a variable
        yield key, value
