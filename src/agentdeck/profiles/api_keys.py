"""Swaps an agent's API keys for placeholders, and points it at the runner, which swaps them back."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentdeck.config.profile import ApiKey, KeyPlace, Profile
from agentdeck.profiles.settings_files import dump, get, host_path, parse, put, select
from agentdeck.security.credentials.secrets import MIN_SECRET_LENGTH, RELAY_URL, KeyRoute, is_secret_name
from agentdeck.system import paths

_REMEMBERED_TAIL = 20  # Claude Code stores this much of each key that the user has approved


class KeyReplacement(Struct):
    routes: dict[str, KeyRoute] = {}  # by the first part of the relay's path
    notices: list[str] = []


def replace_keys(
    profile: Profile, variables: dict[str, str], files: dict[Path, bytes], *, on_purpose: Collection[str]
) -> KeyReplacement:
    """Changes `variables` and `files`. The variables that the user passes `on_purpose` stay as they are."""
    replacement, editor = KeyReplacement(), _Files(files)
    swaps: dict[str, str] = {}
    for api_key in profile.api_keys:
        found = {name: variables.get(name) for name in api_key.variables if name not in on_purpose}
        found |= {place.key: table[name] for place in api_key.places for table, name in editor.find(place)}
        keys = {
            swaps.get(key) or _placeholder(source): key
            for source, key in found.items()
            if isinstance(key, str) and len(key) >= MIN_SECRET_LENGTH and not key.startswith(("!", "$", "{"))
        }
        if keys and not any(_user_has(profile, place) for place in api_key.overridden_by):
            swaps |= {key: placeholder for placeholder, key in keys.items()}
            _point_at_relay(api_key, keys, variables, editor, replacement.routes)
    editor.save()
    for name, value in variables.items():
        if name not in on_purpose and value in swaps:
            variables[name] = swaps[value]
    for key, placeholder in swaps.items():
        for old, new in ((key, placeholder), (key[-_REMEMBERED_TAIL:], placeholder[-_REMEMBERED_TAIL:])):
            files.update(
                {path: data.replace(f'"{old}"'.encode(), f'"{new}"'.encode()) for path, data in files.items()}
            )
    bare = [
        name
        for name, value in variables.items()
        if is_secret_name(name)
        and len(value) >= MIN_SECRET_LENGTH
        and name not in on_purpose
        and value not in swaps.values()
    ]
    if bare:
        replacement.notices.append(
            f"The sandbox holds the real {', '.join(bare)}: no base-URL setting of {profile.title} covers it."
        )
    return replacement


def _user_has(profile: Profile, place: KeyPlace) -> bool:
    with suppress(OSError):
        return bool(get(parse(place.file, host_path(profile, place.file).read_bytes()), place.key))
    return False


def _placeholder(source: str) -> str:
    return f"agentdeck-placeholder-{zlib.crc32(source.encode()):08x}"


def _point_at_relay(
    api_key: ApiKey,
    keys: dict[str, str],
    variables: dict[str, str],
    files: "_Files",
    routes: dict[str, KeyRoute],
) -> None:
    def relayed(url: str) -> str:
        if url.startswith(RELAY_URL):
            url = routes[url.rpartition("/")[2]].url
        name = f"{zlib.crc32(url.encode()):08x}"  # the same after a restart, as the files keep it
        routes.setdefault(name, KeyRoute(url, {})).keys.update(keys)
        return f"{RELAY_URL}/{name}"

    default = variables.get(api_key.url_variable) or api_key.url
    logged_in = api_key.unless and any(table[name] for table, name in files.find(api_key.unless))
    for place in api_key.url_places:
        if logged_in and not place.beside:
            continue
        settings = [(table, name) for table, name in files.find(place) if isinstance(table[name], str)]
        for table, name in settings:
            table[name] = relayed(table[name])
            files.changed.add(place.file)
        if not settings and not api_key.url_variable and "*" not in place.key:
            files.create(place, relayed(default))
    if api_key.url_variable and not logged_in:
        variables[api_key.url_variable] = relayed(default)


class _Files:
    def __init__(self, files: dict[Path, bytes]) -> None:
        self.changed: set[str] = set()
        self._files = files
        self._documents: dict[str, Any] = {}

    def find(self, place: KeyPlace) -> Iterator[tuple[dict[str, Any], str]]:
        """Each table that has the value, and its name there."""
        *parents, name = place.key.split(".")
        for table in select(self._document(place.file), parents):
            fits = all(get(table, key) == value for key, value in place.beside.items())
            if fits and isinstance(table, dict) and name in table:
                yield table, name

    def create(self, place: KeyPlace, value: str) -> None:
        if isinstance(document := self._document(place.file), dict):
            put(document, place.key, value)
            self.changed.add(place.file)

    def save(self) -> None:
        self._files.update({paths.home() / name: dump(name, self._documents[name]) for name in self.changed})

    def _document(self, name: str) -> Any:
        if name not in self._documents:
            content = self._files.get(paths.home() / name)
            self._documents[name] = {} if content is None else parse(name, content)
        return self._documents[name]
