"""Takes the tokens out of the settings and variables that an agent is given.

Each becomes a placeholder. If its host is known, the runner swaps that back on the way there. If not, the
token is withheld, until the user allows it on the set-up card.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from agentdeck.config.profile import Profile
from agentdeck.profiles.api_keys import Destination, Destinations
from agentdeck.profiles.login_files import logins_of
from agentdeck.profiles.project_tokens import tokens_of
from agentdeck.profiles.settings_files import KeyPath, at, dump, host_path, parse, place_at, remove_at
from agentdeck.profiles.state import AgentState
from agentdeck.profiles.token_search import Carrier, Token, is_literal, texts_in, tokens_in
from agentdeck.security.credentials.recognition import Syntax, find_secrets
from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.credentials.tokens import (
    ANY_PLACEHOLDER,
    Credential,
    Site,
    placeholder_for,
)
from agentdeck.security.policy.boundaries import within_any
from agentdeck.security.policy.hosts import join_target
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular, replace_file

_SETTINGS = (".json", ".jsonc", ".toml", ".env")
_MAX_BYTES = 64 << 20
_REMEMBERED_TAIL = 20  # Claude Code stores this much of each key that the user has approved
_ENV_LINE = (
    r"(?m)^[ \t]*(?:export[ \t]+)?([\w.-]+)(?:[ \t]*=|:[ \t])"
    r"""(?:[ \t]*(["'`])((?:\\.|[^\\])*?)\2|([^\r\n]*?)(?=[ \t]#|\r|$))"""
)
_FORMER_RELAY = "http://127.0.0.1:61081/"  # agents made by 0.1 have it as a base URL in their settings


class Taken(NamedTuple):
    """One token, and what became of it."""

    file: str | None  # in the home, or with `./` in the project; None for a variable
    token: Token
    placeholder: str
    destination: Destination
    is_given: bool = False  # as it is, because the user has said so

    @property
    def label(self) -> str:
        key = ".".join(map(str, self.token.path))
        if self.file is None:
            return key
        return f"{key} in {self.file}" if self.file.startswith("./") else f"{key} in ~/{self.file}"


class Placeholders:
    def __init__(
        self, profile: Profile, state: AgentState, variables: dict[str, str], allowed: Collection[str]
    ) -> None:
        """Changes `variables` and `state.files`. `allowed` has the labels of what the user gives as it is."""
        self.taken: list[Taken] = []
        self.covers: dict[Path, bytes] = {}  # for files in directories, which are not copied
        self.login_sites: set[Site] = set()
        self._profile = profile
        self._allowed = allowed
        self._accepted_hosts = state.accepted_hosts
        self._variables = variables
        self._api_keys: dict[str, str] = {}  # key -> placeholder
        self._seen: set[tuple[str | None, KeyPath]] = set()
        home = paths.home()
        copied = {str(path.relative_to(home)): data for path, data in state.files.items()}
        shared = dict(_in_directories(profile, state))
        contents = {name: data for name, data in (shared | copied).items() if self._is_settings(name)}
        self._users = {name: _parse(name, data) for name, data in contents.items()}
        self._documents = {name: _parse(name, data) for name, data in contents.items()}
        self._destinations = Destinations(profile, state, self._users, variables)
        trusted = {
            name: document
            for name, document in self._users.items()
            if (name in copied or name in _named_files(profile)) and not within_any(name, state.untrusted)
        }
        self._trusted_destinations = Destinations(profile, state, trusted, variables)
        self._of_project = [
            Taken(f"./{file[0]}", *found)
            for file in state.project_files
            for found in tokens_of(profile, state, trusted, variables, *file)
        ]
        self._take_logins()
        self._take_api_keys()
        self._take_from_variables()
        for name, data in contents.items():
            if (clean := self._cleaned(name, data)) != data:
                (state.files if name in copied else self.covers)[home / name] = clean

    @property
    def credentials(self) -> Iterator[Credential]:
        for each in (*self.taken, *self._of_project):
            token, (sites, headers, held) = each.token, each.destination
            if sites and not each.is_given:
                yield Credential(
                    name=each.label,
                    placeholder=each.placeholder,
                    secret=token.secret,
                    sites=sites,
                    headers=headers,
                    parameters=(token.name,) if token.carrier is Carrier.URL and token.name else (),
                    held=held,
                )

    @property
    def withheld(self) -> list[Taken]:
        usable = {credential.placeholder for credential in self.credentials} | {*self._api_keys.values()}
        return [each for each in self.taken if not each.is_given and each.placeholder not in usable]

    def refit(self, private_home: Path) -> None:
        """The copies of an earlier run stay the agent's. Only their tokens are brought up to date."""
        relayed = {place.file for api_key in self._profile.api_keys for place in api_key.url_places}
        for name in relayed.union(each.file for each in self.taken if each.file):
            with suppress(OSError):
                content = read_regular(private_home / name, _MAX_BYTES)
                if (document := _parse(name, content)) is not None:
                    self._refit(name, document)
                    if document != _parse(name, content):
                        replace_file(private_home / name, _dump(name, document, content))

    def _refit(self, name: str, document: Any) -> None:
        in_file = [each for each in self.taken if each.file == name]
        for _, token, placeholder, _, is_given in in_file:
            if isinstance(value := at(document, token.path), str):
                if sum(each.token.path == token.path for each in in_file) == 1:
                    value = re.sub(ANY_PLACEHOLDER, placeholder, value)
                if is_given:
                    place_at(document, token.path, value.replace(placeholder, token.text))
                else:
                    place_at(
                        document,
                        token.path,
                        value if placeholder in value else token.replaced_in(value, placeholder),
                    )
        for path, value in list(texts_in(document)):
            if value.startswith(_FORMER_RELAY) and path:
                if users := at(self._users.get(name), path):
                    place_at(document, path, users)
                    continue
                remove_at(document, path)
                if len(path) > 2 and not at(document, path[:-1]):
                    remove_at(document, path[:-1])

    def _is_settings(self, name: str) -> bool:
        return name.endswith(_SETTINGS) or name in _named_files(self._profile)

    def _take_logins(self) -> None:
        for files in logins_of(self._profile, paths.home()):
            self.login_sites |= files.all_sites
            if isinstance(document := self._documents.get(files.login.file), dict | list):
                self._seen |= {(files.login.file, path) for path in files.shield(document)}

    def _take_api_keys(self) -> None:
        for api_key in self._profile.api_keys:
            for name in api_key.variables:
                if is_literal(key := self._variables.get(name, "")):
                    to = self._guarded(partial(Destinations.of_variable, name=name))
                    self._take_api_key(None, (name,), key, name, to)
            for place in api_key.places:
                for path in self._destinations.places_of(place):
                    if is_literal(key := at(self._users[place.file], path)):
                        to = self._guarded(partial(Destinations.of_api_key, api_key=api_key))
                        self._take_api_key(place.file, path, key, place.key, to)

    def _guarded(self, find: Callable[[Destinations], Destination]) -> Destination:
        """A host that only a plugin or a writable file names gets the key after a yes on the card."""
        destination, users = find(self._destinations), find(self._trusted_destinations).sites
        sites = (
            site
            for site in destination.sites
            if site in users or join_target(site.host, site.port) in self._accepted_hosts
        )
        return destination._replace(sites=tuple(sites) or users)

    def _take_api_key(self, file: str | None, path: KeyPath, key: str, source: str, to: Destination) -> None:
        """Wherever one key is, it has one placeholder: an agent may compare them."""
        placeholder = placeholder_for(source, key)
        if placeholder in self._api_keys.values():
            placeholder = placeholder_for(f"{file}:{path}", key)
        placeholder = self._api_keys.setdefault(key.strip(), placeholder)
        self._seen.add((file, path))
        self._take(Taken(file, Token(path, key.strip(), Carrier.SETTING, source), placeholder, to))

    def _take_from_variables(self) -> None:
        for name, value in list(self._variables.items()):
            if value.startswith("{") and (settings := _parse(name, os.fsencode(value))):
                for token in tokens_in(settings):  # as in OPENCODE_CONFIG_CONTENT
                    destination = self._destinations.of_token("", settings, token)
                    self._take_token(None, token._replace(path=(name, *token.path)), destination)
                continue
            tokens: Iterable[Token] = tokens_in({name: value}, of_variables=True)
            if self._destinations.is_sent_as_key(name) and is_literal(value):
                tokens = [Token((name,), value.strip(), Carrier.VARIABLE, name)]
            for token in tokens:
                find = partial(Destinations.of_token, file=None, document={name: value}, token=token)
                self._take_token(None, token, self._guarded(find))
        for each in self.withheld:
            if self._variables.get(name := str(each.token.path[0])) == each.placeholder and each.file is None:
                del self._variables[name]

    def _cleaned(self, name: str, content: bytes) -> bytes:
        users, document = self._users[name], self._documents[name]
        if document is None:  # a broken file may be broken only to us
            is_login = any(login.file == name for login in self._profile.logins)
            return b"" if is_login or b"\0" in content else scrub(name, content).data
        for token in tokens_in(users, of_variables=name.endswith(".env")):
            self._take_token(name, token, self._destinations.of_token(name, users, token))
        keys = self._api_keys | {each.token.secret: each.placeholder for each in self._of_project}
        tails = {key[-_REMEMBERED_TAIL:]: new[-_REMEMBERED_TAIL:] for key, new in keys.items()}
        for path, value in list(texts_in(document)) if tails else ():
            is_remembered = "customApiKeyResponses" in path
            if path and (new := (tails if is_remembered else self._api_keys).get(value)):
                place_at(document, path, new)
        if document == users and not name.endswith(".env") and not _comments_have_secrets(content):
            return content
        return _dump(name, document, content)

    def _take_token(self, file: str | None, token: Token, destination: Destination) -> None:
        if (file, token.path) not in self._seen:
            earlier = sum((each.file, each.token.path) == (file, token.path) for each in self.taken)
            source = f"{file}:{token.path}:{earlier}"
            placeholder = self._api_keys.get(token.secret) or placeholder_for(source, token.secret)
            taken = Taken(file, token, placeholder, destination)
            # A variable that the profile names in full is meant to arrive, as a placeholder if it can.
            is_named = file is None and token.path[0] in self._profile.pass_ and len(token.path) == 1
            is_given = taken.label in self._allowed or (is_named and not destination.sites)
            self._take(taken._replace(is_given=is_given and token.secret not in self._api_keys))

    def _take(self, taken: Taken) -> None:
        self.taken.append(taken)
        file, (path, text, _, _), placeholder, _, is_given = taken
        if is_given:
            return
        if file is not None:
            document = self._documents[file]
            place_at(document, path, taken.token.replaced_in(at(document, path), placeholder))
        else:
            name, quoted = str(path[0]), json.dumps(text)[1:-1] if len(path) > 1 else text
            self._variables[name] = self._variables[name].replace(quoted, placeholder).strip()


def _named_files(profile: Profile) -> set[str]:
    places = (
        place for key in profile.api_keys for place in (*key.places, *key.url_places, *key.overridden_by)
    )
    names = {each.file for each in profile.logins} | {each.file for each in (*places, *profile.host_settings)}
    return names.union(*(group.files for group in profile.settings))


def _in_directories(profile: Profile, state: AgentState) -> Iterator[tuple[str, bytes]]:
    """The settings files that the agent sees in the user's own directories."""
    home = paths.home()
    for pattern in sorted(_named_files(profile).union(profile.token_files)):
        for place in state.directories:
            if (home / pattern).is_relative_to(place) and not pattern.startswith("./"):
                top = host_path(profile, str(place.relative_to(home)))
                below = (home / pattern).relative_to(place)
                for file in top.glob(str(below)) if below.parts else [top]:
                    with suppress(OSError):
                        name = (place / file.relative_to(top)).relative_to(home)
                        yield str(name), read_regular(file.resolve(), _MAX_BYTES)


def _parse(name: str, content: bytes) -> Any:
    if not name.endswith(".env"):
        return parse(name, content)
    lines = re.finditer(_ENV_LINE, os.fsdecode(content).removeprefix("\ufeff"))
    return {line[1]: line[3] if line[2] else line[4].strip() for line in lines}


def _dump(name: str, document: Any, original: bytes) -> bytes:
    """Without comments, in which people keep their former keys."""
    if not name.endswith(".env"):
        return dump(name, document)
    lines = re.finditer(_ENV_LINE, os.fsdecode(original).removeprefix("\ufeff"))
    quotes = {line[1]: line[2] or "" for line in lines}
    return os.fsencode(
        "".join(f"{key}={quotes[key]}{value}{quotes[key]}\n" for key, value in document.items())
    )


def _comments_have_secrets(content: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(content)
        return False
    comments = re.findall(r"(?m)(?:^|\s)(?:#|//|/\*)+(.*)", os.fsdecode(content))
    return bool(comments and find_secrets("\n".join(comments), syntax=Syntax.SETTINGS))
