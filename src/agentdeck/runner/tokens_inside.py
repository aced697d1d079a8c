"""Finds the lasting tokens that have got into a sandbox after all, by a login or a key typed in its pane.

The runner keeps a token outside only if it comes from a host whose TLS it opens. Whatever the way in, though,
the agent saves a token where its profile says that it keeps logins and keys. So those files are read.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentdeck.api.work import name_list
from agentdeck.config.profile import Profile
from agentdeck.profiles.settings_files import KeyPath, at, parse, paths_in
from agentdeck.profiles.token_search import Carrier, is_literal, tokens_in
from agentdeck.security.credentials.tokens import PLACEHOLDER
from agentdeck.system import paths
from agentdeck.system.nofollow import closing_fd, open_nofollow, read_regular

_MAX_FILE_BYTES = 8 << 20
_MAX_FILES = 100  # for one pattern
_NAMED = 3
_OPENS_NOTHING = r"(?i)id_?token|client_?secret"


class TokensInside:
    def __init__(self, profile: Profile, private_home: Path, seeds: Mapping[Path, bytes]) -> None:
        """A token among the `seeds` is there because the user has allowed it."""
        self._private_home, self._seeds = private_home, seeds
        self._logins = {*(login.file for login in profile.logins), *profile.pane_login_files}
        self._places = [place for key in profile.api_keys for place in key.places]
        self._names = sorted(self._logins.union(place.file for place in self._places))
        self.files = [private_home / name for name in self._names]  # the last part may be a pattern

    def notice(self) -> str | None:
        found = [
            label
            for pattern in self._names
            for name in self._matching(pattern)
            for label in self._labels(pattern, name)
        ]
        return (
            "A lasting token from its pane is inside the sandbox, where the agent can read it:"
            f" {name_list(found, _NAMED)}. To keep it out, revoke it, and log in outside agentdeck."
            if found
            else None
        )

    def _matching(self, pattern: str) -> list[str]:
        path = Path(pattern)
        if "*" not in path.name:
            return [pattern]
        with (
            suppress(OSError),
            closing_fd(open_nofollow(self._private_home / path.parent, os.O_DIRECTORY)) as directory,
        ):
            names = sorted(fnmatch.filter(os.listdir(directory), path.name))
            return [str(path.parent / name) for name in names[:_MAX_FILES]]
        return []

    def _labels(self, pattern: str, name: str) -> Iterator[str]:
        with suppress(OSError, RecursionError):
            document = parse(name, read_regular(self._private_home / name, _MAX_FILE_BYTES))
            given = self._seeds.get(paths.home() / name, b"").decode(errors="replace")
            for path in dict.fromkeys(self._lasting(pattern, document)):
                if (
                    is_literal(token := at(document, path))
                    and PLACEHOLDER not in token
                    and token not in given
                ):
                    yield f"{'.'.join(map(str, path))} in ~/{name}"

    def _lasting(self, name: str, document: Any) -> Iterator[KeyPath]:
        for place in self._places:
            if place.file == name:
                yield from paths_in(document, place.key.split("."))
        for token in tokens_in(document) if name in self._logins else ():
            if token.carrier is Carrier.SETTING and not re.fullmatch(_OPENS_NOTHING, token.name):
                beside = at(document, token.path[:-1])
                is_refreshed = any(key.startswith("refresh") and beside[key] for key in beside)
                if not (is_refreshed and token.name.startswith("access")):
                    yield token.path
