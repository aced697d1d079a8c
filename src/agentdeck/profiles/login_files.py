"""One login, as the user has it and as an agent has it."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from agentdeck.config.profile import Login, Profile
from agentdeck.profiles.settings_files import get, host_path, parse, put
from agentdeck.system import paths
from agentdeck.system.files import locked, make_private_dir, write_atomically
from agentdeck.system.linux.nofollow import read_regular, replace_file

BACKUPS_KEPT = 20
_MAX_FILE_BYTES = 8 << 20
# Nothing that an agent would expand or run: pi takes a value that starts with `!` for a command.
_PLAIN = re.compile(r"[A-Za-z0-9][\w.~+/=:#@ -]{0,16383}", re.ASCII)


class StoredLogin(NamedTuple):
    tokens: dict[str, Any]  # empty if there is no login
    details: dict[str, Any]
    account: Any


def is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) <= 100 and all(isinstance(item, str) and is_plain(item) for item in value)
    if isinstance(value, str):
        return bool(_PLAIN.fullmatch(value))
    return isinstance(value, int | float) and abs(value) < 1e18


class LoginFiles:
    def __init__(self, profile: Profile, login: Login, private_home: Path) -> None:
        self.login = login
        self.outside = host_path(profile, login.file).resolve()  # it may be a link into the user's dotfiles
        self.inside = private_home / login.file
        self._profile = profile
        self._private_home = private_home

    def read_outside(self) -> StoredLogin | None:
        """None while the file is being written, or is broken."""
        return self._held(self._outside_document)

    def read_inside(self) -> StoredLogin | None:
        return self._held(self._inside_document)

    def pass_in(self, held: StoredLogin) -> None:
        document = self._inside_document(self.login.file)
        replace_file(self.inside, _merged(document, held.tokens | held.details))
        if (place := self.login.account) and held.account:  # the user may have changed accounts
            document = self._inside_document(place.file)
            if isinstance(document, dict) and get(document, place.key) != held.account:
                replace_file(self._private_home / place.file, _merged(document, {place.key: held.account}))

    def pass_out(self, fields: dict[str, Any], *, replacing: dict[str, Any] | None) -> Path | None:
        """Returns the backup. Raises FileExistsError if the user's tokens are no longer those `replacing`."""
        backups = paths.state_dir() / "logins"
        make_private_dir(backups)
        with locked(backups / ".lock"):
            now = self.read_outside()
            if now is None or (replacing is not None and now.tokens != replacing):
                raise FileExistsError
            backup = None
            if self.outside.exists():
                label = self.login.file.replace("/", "-").lstrip(".")
                earlier = sorted(backups.glob(f"{label}.[0-9]*"))
                backup = backups / f"{label}.{time.time_ns()}"
                write_atomically(backup, self.outside.read_bytes())
                for old in earlier[: 1 - BACKUPS_KEPT]:  # never the new one, though the clock was set back
                    old.unlink()
            make_private_dir(self.outside.parent)
            write_atomically(self.outside, _merged(self._outside_document(self.login.file), fields))
            return backup

    def _held(self, document_of: Callable[[str], Any]) -> StoredLogin | None:
        login = self.login
        if not isinstance(document := document_of(login.file), dict):
            return None

        def fields(keys: tuple[str, ...]) -> dict[str, Any]:
            return {key: value for key in keys if (value := get(document, key)) not in (None, "")}

        account = login.account and get(document_of(login.account.file), login.account.key)
        return StoredLogin(
            fields(login.tokens) if get(document, login.tokens[0]) else {}, fields(login.details), account
        )

    def _outside_document(self, name: str) -> Any:
        return _document(name, host_path(self._profile, name).resolve())

    def _inside_document(self, name: str) -> Any:
        return _document(name, self._private_home / name)


def _document(name: str, path: Path) -> Any:
    try:
        return parse(name, read_regular(path, _MAX_FILE_BYTES))
    except FileNotFoundError:
        return {}
    except OSError:
        return None


def _merged(document: Any, fields: dict[str, Any]) -> bytes:
    document = document if isinstance(document, dict) else {}
    for key, value in fields.items():
        put(document, key, value)
    return json.dumps(document, indent=2).encode()
