"""The JSON and TOML files in which agents keep their settings."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from agentdeck.config.profile import Profile
from agentdeck.system import paths

KeyPath = tuple[str | int, ...]

_XDG_VARIABLES = {
    ".config/": "XDG_CONFIG_HOME",
    ".cache/": "XDG_CACHE_HOME",
    ".local/share/": "XDG_DATA_HOME",
    ".local/state/": "XDG_STATE_HOME",
}
_MAX_LENIENT_LENGTH = 1 << 17
_COMMENT_OR_LAST_COMMA = re.compile(r"""("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/|,(?=\s*[]}])""", re.DOTALL)


class CarriedProfile(Profile, frozen=True, kw_only=True):
    """For a repository that came from another machine, with the user's settings: see `carried.py`."""

    carried: Path  # takes the place of the home, for these files and directories:
    entries: frozenset[str]


def host_path(profile: Profile, name: str) -> Path:
    """Where the user has the file that a sandbox has at `name` in its home."""
    if isinstance(profile, CarriedProfile) and any(map(PurePath(name).is_relative_to, profile.entries)):
        return profile.carried / name
    return own_path(profile, name)


def host_matches(profile: Profile, folder: str, pattern: str) -> Iterator[str]:
    """The names of the user's files in `folder` that match."""
    carried = [profile.carried / folder] if isinstance(profile, CarriedProfile) else []
    for top in dict.fromkeys((host_path(profile, folder), *carried)):
        yield from (os.path.join(folder, match.relative_to(top)) for match in top.glob(pattern))


def own_path(profile: Profile, name: str) -> Path:
    """As `host_path`, but never among the settings that came from another machine."""
    if profile.state and (moved := paths.named_by(profile.state_variable)):
        path, state = PurePath(name), profile.state[0]
        return Path(moved) / (path.relative_to(state) if path.is_relative_to(state) else path)
    for default, variable in _XDG_VARIABLES.items():
        if name.startswith(default) and os.path.isabs(base := os.environ.get(variable, "")):
            return Path(base) / name.removeprefix(default)
    return paths.home() / name


def parse(name: str, content: bytes) -> Any:
    """None for a broken file: that is for the agent itself to complain about."""
    with suppress(ValueError, RecursionError):
        text = content.decode("utf-8-sig")
        if name.endswith(".toml"):
            return tomllib.loads(text)
        with suppress(ValueError):
            return json.loads(text)
        if len(text) < _MAX_LENIENT_LENGTH:  # some agents allow both; twice, for a comma before a comment
            return json.loads(_COMMENT_OR_LAST_COMMA.sub(r"\1", _COMMENT_OR_LAST_COMMA.sub(r"\1", text)))
    return None


def dump(name: str, document: Any) -> bytes:
    if not name.endswith(".toml"):
        return json.dumps(document, indent=2).encode()
    import tomlkit  # slow to import

    return tomlkit.dumps(document).encode()


def select(document: Any, key: str) -> Iterator[Any]:
    """`key` is dotted, or empty for the whole. `*` stands for any name, and for each item of a list."""
    return (at(document, path) for path in paths_in(document, key.split(".") if key else ()))


def get(document: Any, key: str) -> Any:
    return next(select(document, key), None)


def paths_in(value: Any, key: Sequence[str], path: KeyPath = ()) -> Iterator[KeyPath]:
    """Where `select` finds its values."""
    if not key:
        yield path
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if key[0] in ("*", name):
                yield from paths_in(inner, key[1:], (*path, name))


def at(document: Any, path: KeyPath) -> Any:
    """None if there is no such value."""
    for name in path:
        if not isinstance(document, dict | list):
            return None
        try:
            document = document[name]  # type: ignore[index]
        except (LookupError, TypeError):
            return None
    return document


def place_at(document: Any, path: KeyPath, value: object) -> None:
    """Makes the tables on the way."""
    for name, following in pairwise(path):
        if not isinstance(at(document, (name,)), list if isinstance(following, int) else dict):
            document[name] = {}
        document = document[name]
    document[path[-1]] = value


def remove_at(document: Any, path: KeyPath) -> None:
    with suppress(LookupError, TypeError):
        del at(document, path[:-1])[path[-1]]
