"""One login, as the user has it, and as an agent has it: with placeholders for its lasting tokens."""

import copy
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from agentdeck.config.profile import Login, Profile
from agentdeck.profiles.settings_files import KeyPath, at, get, own_path, parse, place_at, remove_at
from agentdeck.security.credentials.tokens import Credential, Site, placeholder_for, service_site, site_of
from agentdeck.system import paths
from agentdeck.system.files import locked, make_private_dir, remove_unfinished, write_atomically
from agentdeck.system.nofollow import read_regular, replace_file

if TYPE_CHECKING:  # these bring asyncio and ssl along, which `new` has no use for
    from agentdeck.security.credentials.keyring import Fields
    from agentdeck.security.credentials.refresh import RefreshToken

BACKUPS_KEPT = 20
_MAX_FILE_BYTES = 8 << 20
# Nothing that an agent would expand or run: pi takes a value that starts with `!` for a command.
_PLAIN = re.compile(r"[\w-][\w.~+/=:#@ -]{0,16383}", re.ASCII)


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


def logins_of(profile: Profile, private_home: Path) -> list["LoginFiles"]:
    """A login whose keys have a `*` stands for each such entry that the user has now, if it names a host."""
    found = []
    for login in profile.logins:
        table, star, _ = login.tokens[0].partition("*")
        if not star:
            found.append(LoginFiles(profile, login, private_home))
            continue
        entries = at(_document(login.file, own_path(profile, login.file).resolve()), _parts(table))
        names = (
            entries if isinstance(entries, dict) else range(len(entries) if isinstance(entries, list) else 0)
        )
        each = (LoginFiles(profile, login, private_home, name) for name in names)
        found += [files for files in each if files.all_sites]
    return found


class LoginFiles:
    def __init__(self, profile: Profile, login: Login, private_home: Path, entry: str | int = "") -> None:
        self.login = login
        self.outside = own_path(profile, login.file).resolve()  # it may be a link into the user's dotfiles
        self.inside = private_home / login.file
        self.meeting_place = paths.logins_dir()
        self.is_closed: Callable[[], bool] = lambda: False  # by the user's rules, which counts as a logout
        self._profile = profile
        self._private_home = private_home
        self._entry = entry
        self._unsaved: tuple[dict[str, Any], dict[str, Any]] | None = None  # the spent tokens, and the new
        named = (*login.hosts_from, *(place for places in login.sent_to.values() for place in places))
        document = _document(login.file, self.outside) if named else {}
        # The entry is known by these too, so its tokens cannot follow it to another server.
        self._urls = {key: at(document, _parts(key, entry)) for key in named if "://" not in key}
        self.stem = self._placeholder(login.tokens[0])
        hosts = [*login.hosts, *(str(self._urls[key]) for key in login.hosts_from if self._urls[key])]
        self.sites = tuple(_token_endpoints(hosts, login.paths))
        self._sent_to = {
            key: tuple(filter(None, (service_site(self._urls.get(place, place)) for place in places)))
            for key, places in login.sent_to.items()
        }

    @property
    def all_sites(self) -> set[Site]:
        """A host that takes its tokens in a header counts only if the user has the login."""
        return set(self.sites).union(*(credential.sites for credential in self.credentials()))

    # The user's side

    def read_outside(self) -> StoredLogin | None:
        """None while the file is being written, or is broken."""
        held = self._users()
        return held and held._replace(account=self._outside_account())

    def refresh_token(self) -> "RefreshToken | None":
        from agentdeck.security.credentials.refresh import RefreshToken

        held, key = self._users(), self.login.tokens[0]
        if held and self.sites and isinstance(secret := held.tokens.get(key), str):
            return RefreshToken(secret, self.shown(held.tokens)[key])
        return None

    def credentials(self) -> list[Credential]:
        if not self._sent_to or self.is_closed():
            return []
        document = _document(self.login.file, self.outside)
        values = self._values(document, self._sent_to) | (self._unsaved[1] if self._unsaved else {})
        return [
            Credential(
                name=f"the login in ~/{self.login.file}",
                placeholder=self._placeholder(key),
                secret=values[key],
                sites=sites,
                parameters=("client_secret",) if _role(key) == "clientsecret" else (),
            )
            for key, sites in self._sent_to.items()
            if isinstance(values.get(key), str)
        ]

    def back_up(self) -> Path | None:
        make_private_dir(self.meeting_place)
        if not self.outside.exists():
            return None
        if not os.access(self.outside.parent, os.W_OK):
            raise PermissionError(f"{self.outside.parent} cannot be written")
        content, label = self.outside.read_bytes(), self.login.file.replace("/", "-").lstrip(".")
        earlier = sorted(self.meeting_place.glob(f"{label}.[0-9]*"))
        if earlier and earlier[-1].read_bytes() == content:
            return earlier[-1]
        backup = self.meeting_place / f"{label}.{time.time_ns()}"
        write_atomically(backup, content)
        for old in earlier[: 1 - BACKUPS_KEPT]:  # never the new one, though the clock was set back
            old.unlink(missing_ok=True)
        return backup

    def save(self, answer: "Fields") -> "Fields":
        """If the disk takes nothing, the tokens are kept in memory, and `save_again` has to follow."""
        held = self._held(_document(self.login.file, self.outside), None)
        earlier = self._unsaved[1] if self._unsaved else {}
        self._unsaved = (held.tokens if held else {}), earlier | self.tokens_in(answer, time.time())
        with suppress(OSError):
            self.save_again()
        token = self.refresh_token()
        shown = {credential.secret: credential.placeholder for credential in self.credentials()}
        shown |= {token.secret: token.placeholder} if token else {}
        return {
            key: shown.get(value, value) if isinstance(value, str) else value for key, value in answer.items()
        }

    def save_again(self) -> None:
        if self._unsaved:
            with suppress(FileExistsError):  # the user has logged in or out since
                self.pass_out(self._unsaved[1], replacing=self._unsaved[0])
            self._unsaved = None

    def tokens_in(self, answer: "Fields", when: float) -> dict[str, Any]:
        """The provider's answer under this file's keys, each of which is understood by its name."""
        from agentdeck.security.credentials import oauth

        refresh, *others = self.login.tokens
        old = self._values(_document(self.login.file, self.outside), others)
        by_role = {_role(name): value for name, value in answer.items()}
        tokens = {refresh: answer.get(oauth.refresh_name(answer) or "")}
        for key in others:
            role = _role(key)
            if "expir" in role:
                tokens[key] = _time_like(old.get(key), when + oauth.lifetime(answer))
            elif role == "lastrefresh":
                tokens[key] = _time_like(old.get(key, ""), when)
            elif role in by_role or role == "idtoken" or (key != others[0] and "access" not in role):
                tokens[key] = by_role.get(role)
            else:
                tokens[key] = answer.get(oauth.access_name(answer) or "")
        return {key: value for key, value in tokens.items() if value}

    def pass_out(self, fields: dict[str, Any], *, replacing: dict[str, Any] | None) -> Path | None:
        """Returns the backup. Raises FileExistsError if the user's tokens are no longer those `replacing`."""
        make_private_dir(self.meeting_place)
        with locked(self.meeting_place / ".lock"):  # a file may hold several logins
            document = _document(self.login.file, self.outside)
            now = self._held(document, None)
            if now is None or (replacing is not None and now.tokens != replacing):
                raise FileExistsError
            backup = self.back_up()
            make_private_dir(self.outside.parent)
            self._put(document, fields)
            write_atomically(self.outside, _encoded(document))
            with suppress(OSError):
                remove_unfinished(self.outside)  # it holds tokens, perhaps among the user's dotfiles
            return backup

    # The agent's side

    def shown(self, tokens: dict[str, Any]) -> dict[str, Any]:
        """With placeholders. That of a refresh token tells one generation of tokens from the next."""
        from hashlib import sha256  # slow to import

        shown = tokens | {key: self._placeholder(key) for key in tokens.keys() & self._sent_to.keys()}
        if (key := self.login.tokens[0]) in tokens and key not in self._sent_to:
            texts = [value for value in tokens.values() if isinstance(value, str)]
            shown[key] = f"{self.stem}-{sha256(json.dumps(sorted(texts)).encode()).hexdigest()[:12]}"
        return shown

    def shield(self, document: Any) -> set[KeyPath]:
        """Puts the placeholders into a copy of the user's file. Returns the places that it has seen to."""
        values = self._values(document, (*self.login.tokens, *self._sent_to))
        tokens = {key: value for key, value in values.items() if key in self.login.tokens}
        self._put(document, self.shown(values) | self.shown(tokens))
        entry = self._entry_in(document)
        return {_parts(key, entry) for key in values if entry is not None}

    def read_inside(self) -> StoredLogin | None:
        place = self.login.account
        account = place and get(_document(place.file, self._private_home / place.file), place.key)
        return self._held(_document(self.login.file, self.inside), account)

    def pass_in(self, held: StoredLogin) -> None:
        document = _document(self.login.file, self.inside)
        if self._entry == "":
            document = document if isinstance(document, dict) else {}
        elif not self._held(document, None) or self._entry_in(document) is None:
            document = self._with_users_entry(document)
        self.shield(document)
        self.write_inside(self.shown(held.tokens) | held.details, document)
        if (place := self.login.account) and held.account:  # the user may have changed accounts
            document = _document(place.file, self._private_home / place.file)
            if isinstance(document, dict) and get(document, place.key) != held.account:
                place_at(document, _parts(place.key), held.account)
                replace_file(self._private_home / place.file, _encoded(document))

    def write_inside(self, fields: dict[str, Any], document: Any = None) -> None:
        document = _document(self.login.file, self.inside) if document is None else document
        self._put(document, fields)
        replace_file(self.inside, _encoded(document))

    def log_out_inside(self) -> None:
        document = _document(self.login.file, self.inside)
        if (entry := self._entry_in(document)) is None:
            return
        table = self._table(entry)
        keys = [_parts(key) for key in (*self.login.tokens, *self.login.details) if "*" not in key]
        for path in filter(None, (*keys, table)):
            remove_at(document, path)
        replace_file(self.inside, _encoded(document))

    # Finding its way in a file

    def _table(self, entry: str | int) -> KeyPath:
        """The place of all that belongs to this login."""
        table, star, _ = self.login.tokens[0].partition("*")
        return (*_parts(table), entry) if star else _parts(table)[:-1]

    def _entry_in(self, document: Any) -> str | int | None:
        """What `*` stands for there. In a list, the entry may have moved."""
        if self._entry == "":
            return ""
        entries = at(document, self._table(self._entry)[:-1])
        candidates = range(len(entries)) if isinstance(entries, list) else [self._entry]
        for each in candidates:
            if all(at(document, _parts(key, each)) == url for key, url in self._urls.items()):
                return each
        return None

    def _with_users_entry(self, document: Any) -> Any:
        users = _document(self.login.file, self.outside)
        entry = self._entry_in(users)
        document = document if type(document) is type(users) else type(users)()
        if entry is not None:
            own = copy.deepcopy(at(users, self._table(entry)))
            if isinstance(document, list):
                document.append(own)
            else:
                place_at(document, self._table(entry), own)
        return document

    def _values(self, document: Any, keys: Iterable[str]) -> dict[str, Any]:
        if (entry := self._entry_in(document)) is None:
            return {}
        return {key: value for key in keys if (value := at(document, _parts(key, entry))) not in (None, "")}

    def _put(self, document: Any, fields: dict[str, Any]) -> None:
        if (entry := self._entry_in(document)) is not None:
            for key, value in fields.items():
                place_at(document, _parts(key, entry), value)

    def _held(self, document: Any, account: Any) -> StoredLogin | None:
        if not isinstance(document, dict if self._entry == "" else dict | list):
            return None
        tokens = self._values(document, self.login.tokens)
        is_logged_in = not tokens.keys().isdisjoint((self.login.tokens[0], *self._sent_to))
        return StoredLogin(
            tokens if is_logged_in else {}, self._values(document, self.login.details), account
        )

    def _users(self) -> StoredLogin | None:
        held = self._held({} if self.is_closed() else _document(self.login.file, self.outside), None)
        if held and self._unsaved and held.tokens == self._unsaved[0]:
            return held._replace(tokens=held.tokens | self._unsaved[1])
        return held

    def _outside_account(self) -> Any:
        place = self.login.account
        return place and get(_document(place.file, own_path(self._profile, place.file).resolve()), place.key)

    def _placeholder(self, key: str) -> str:
        entry = "" if isinstance(self._entry, int) else self._entry
        return placeholder_for(f"{self.outside}:{key}:{entry}:{sorted(map(str, self._urls.values()))}")


def _token_endpoints(hosts: list[str], below: tuple[str, ...]) -> Iterator[Site]:
    for host in hosts:
        with suppress(ValueError):
            site = site_of(host)
            yield from (Site(site.host, site.port, path.rstrip("/"), site.plain) for path in below or [""])


def _parts(key: str, entry: str | int = "") -> KeyPath:
    return tuple(entry if part == "*" else part for part in key.split(".") if part)


def _role(key: str) -> str:
    return re.sub(r"[^a-z]", "", key.rpartition(".")[2].lower())


def _time_like(old: Any, seconds: float) -> int | str:
    """As text, in seconds or in milliseconds, whichever the file had."""
    if isinstance(old, str):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
    return int(seconds if isinstance(old, int | float) and 1e9 <= old < 1e11 else seconds * 1000)


def _document(name: str, path: Path) -> Any:
    try:
        return parse(name, read_regular(path, _MAX_FILE_BYTES))
    except FileNotFoundError:
        return {}
    except OSError:
        return None


def _encoded(document: Any) -> bytes:
    return json.dumps(document, indent=2).encode()
