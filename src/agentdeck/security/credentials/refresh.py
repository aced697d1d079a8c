"""Passes an agent's refresh of a login on to the provider. The refresh token never enters the sandbox.

A refresh token often works once, and a provider that sees one twice may end the whole login. So the user's
file is the only place where it is kept, and every runner does this, one at a time, under a lock:

1. Read the user's file. With no login there, the user has logged out, and the agent is told so.
2. A placeholder names the tokens that it stood for. If they have been replaced since, another agent was
   quicker, and this one gets the same answer as that one did.
3. Otherwise send the real token, and write the provider's answer to the user's file.

Nothing that the sandbox says is ever written to that file. A login that is made in a pane is kept for that
agent alone, also outside its sandbox, until the user accepts it.
"""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.security.credentials import oauth
from agentdeck.security.credentials.keyring import Answer, Fields, Forward
from agentdeck.security.credentials.tokens import (
    PLACEHOLDER,
    TELLING_PREFIX,
    Address,
    Credential,
    Issuer,
    Site,
)
from agentdeck.security.network.gateway import Denied, Unreachable
from agentdeck.system.documents import read_optional, write_document
from agentdeck.system.files import locked, make_private_dir, write_atomically

OWN_LOGINS_FORMAT = 1
_OWN_LOGINS_KEPT = 20
_LOCK_SECONDS = 90
_LOCK_POLL_SECONDS = 0.05
_WORTH_SHARING = 600  # seconds of life; agents refresh a token that has less than a few minutes left
_LOGGED_OUT = Answer(400, b'{"error": "invalid_grant", "error_description": "You have logged out."}')

_Refresh = Callable[[str], Awaitable[Answer]]


class RefreshToken(NamedTuple):
    secret: str
    placeholder: str


class UsersLogin(Protocol):
    """One login in a file of the user's."""

    sites: tuple[Site, ...]  # where it is refreshed
    stem: str  # how each placeholder of its refresh token begins
    outside: Path  # the file
    meeting_place: Path  # a directory that all runners share

    def refresh_token(self) -> RefreshToken | None: ...

    def credentials(self) -> list[Credential]:
        """Its tokens that are sent in headers."""

    def back_up(self) -> Path | None:
        """Raises OSError if a refresh could not be saved."""

    def save(self, answer: Fields) -> Fields:
        """Returns the answer as the sandbox may see it."""


class OwnLogin(Struct):
    sites: tuple[Site, ...]
    answer: Fields  # the provider's latest, with the real refresh token
    time: float
    asked: bool = False  # whether the user has said if it should become theirs
    became: str = ""  # the stem of the user's login, once it has
    sent_to: tuple[Site, ...] = ()  # if it is never refreshed: where its access token goes, which then lasts

    @property
    def secret(self) -> str:
        name = oauth.access_name(self.answer) if self.sent_to else oauth.refresh_name(self.answer)
        return str(self.answer.get(name or "", ""))

    def credentials(self, placeholder: str) -> Iterator[Credential]:
        """Its token may open more than the agent needs, as GitHub's does. That is asked about."""
        if self.sent_to:
            name, secret = "a login made in its pane", self.secret
            own = Credential(name=name, placeholder=placeholder, secret=secret, sites=self.sent_to)
            hosts = tuple(replace(site, path="") for site in (*self.sites, *self.sent_to))
            yield own
            yield replace(own, sites=hosts, held=True, forge=True)


class _OwnLogins(Struct):
    by_placeholder: dict[str, OwnLogin] = {}


class Refresher:
    """The keyring's `Logins`. `record` writes to the trace: the file, whether it was allowed, and why."""

    def __init__(
        self,
        logins: Sequence[UsersLogin],
        issuers: Sequence[Issuer],
        own_file: Path,
        record: Callable[[Path, bool, str], None],
    ) -> None:
        self._logins = logins
        self._issuers = [*issuers, *(Issuer(site) for login in logins for site in login.sites)]
        self._own_file = own_file
        self._record = record
        holds = "the logins that were made in the agent's pane"
        self.own = read_optional(own_file, _OwnLogins, version=OWN_LOGINS_FORMAT, holds=holds).by_placeholder
        self.own_turn = asyncio.Lock()

    def credentials(self) -> Iterator[Credential]:
        for login in self._logins:
            yield from login.credentials()
        for placeholder, own in self.own.items():
            yield from own.credentials(placeholder)

    def secrets(self) -> Iterator[str]:
        yield from (credential.secret for credential in self.credentials())
        yield from (token.secret for login in self._logins if (token := login.refresh_token()))
        yield from (login.secret for login in self.own.values())

    def is_login_host(self, host: str, port: int) -> bool:
        return any(each.site.is_at(host, port) for each in self._issuers)

    async def answer(self, address: Address, request: Fields, forward: Forward) -> Answer:
        if not (name := oauth.refresh_name(request)):
            return self._new_login(address, await forward(request))
        given: str = request[name]
        if PLACEHOLDER not in given:  # the sandbox's own business
            return await forward(request)
        if request.get("grant_type", "refresh_token") != "refresh_token":
            raise Denied("a refresh token is used only to refresh its login")
        # A server that repeats the request must not seem to have issued tokens.
        dropped = (*oauth.REFRESH_NAMES, *oauth.ACCESS_NAMES, "id_token")
        rest = {key: value for key, value in request.items() if key not in dropped}

        async def refresh(secret: str) -> Answer:
            return await forward(rest | {name: secret})

        own = self.own.get(given)
        stem = own.became if own else given
        login = next((each for each in self._logins if stem.startswith(each.stem)), None)
        if login and any(site.covers(address) for site in login.sites):
            return await self._refresh_users(login, given, refresh)
        if own and not own.became and not own.sent_to and any(site.covers(address) for site in own.sites):
            return await self._refresh_own(given, own, refresh)
        raise Denied(f"that login is not refreshed at {address.host}{address.path}")

    def keep(self, login: OwnLogin) -> str:
        """Returns its placeholder."""
        prefix = TELLING_PREFIX.match(login.secret)
        placeholder = f"{prefix[0] if prefix else ''}{PLACEHOLDER}-own-{os.urandom(8).hex()}"
        self.own = dict([*self.own.items(), (placeholder, login)][-_OWN_LOGINS_KEPT:])
        self.save_own()
        return placeholder

    def save_own(self) -> None:
        with suppress(OSError):  # they then last for as long as the agent runs
            write_document(self._own_file, _OwnLogins(self.own), version=OWN_LOGINS_FORMAT)

    def _new_login(self, address: Address, answer: Answer) -> Answer:
        fields = oauth.answer_fields(answer)
        issuers = [each for each in self._issuers if each.site.is_at(address.host, address.port)]
        login = OwnLogin(tuple(each.site for each in issuers), fields, time.time())
        if not (name := oauth.refresh_name(fields)):
            login.sent_to = tuple(site for each in issuers for site in each.sent_to)
            name = oauth.access_name(fields) if login.sent_to else None
        return oauth.with_fields(answer, fields | {name: self.keep(login)}) if name else answer

    async def _refresh_own(self, placeholder: str, own: OwnLogin, refresh: _Refresh) -> Answer:
        async with self.own_turn:
            answer = await refresh(own.secret)
            if not (fields := _issued(answer)):
                return _refusal(answer)
            name = oauth.refresh_name(fields)
            own.answer, own.time = fields if name else fields | {"refresh_token": own.secret}, time.time()
            self.save_own()
            return oauth.with_fields(answer, fields | {name: placeholder} if name else fields)

    async def _refresh_users(self, login: UsersLogin, given: str, refresh: _Refresh) -> Answer:
        try:
            async with turn_at(login):
                if not (token := login.refresh_token()):
                    return _LOGGED_OUT
                if token.placeholder != given and (shared := _last_answer(login, token)):
                    return Answer(200, json.dumps(shared).encode())
                backup = login.back_up()
                answer = await refresh(token.secret)
                now = login.refresh_token()
                if now and now.secret != token.secret and not _issued(answer):
                    token, answer = now, await refresh(now.secret)  # the user's own CLI takes no lock of ours
                if not (fields := _issued(answer)):
                    return _refusal(answer)
                if (now := login.refresh_token()) is None or now.secret != token.secret:
                    raise Unreachable("the login changed while it was being refreshed; try again")
                shown = login.save(fields)
                _note_answer(login, shown)
        except OSError as error:
            why = f"the login was not refreshed, as the result could not be saved: {error.strerror or error}"
            self._record(login.outside, False, why)
            raise Unreachable(why) from None
        self._record(login.outside, True, f"saved a refreshed login; the old one is in {backup}")
        return oauth.with_fields(answer, shown)


@asynccontextmanager
async def turn_at(login: UsersLogin) -> AsyncIterator[None]:
    """Across all runners. Raises OSError or Unreachable."""
    make_private_dir(login.meeting_place)
    deadline = time.monotonic() + _LOCK_SECONDS
    with ExitStack() as held:
        while True:
            with suppress(BlockingIOError):
                held.enter_context(locked(login.meeting_place / f".{login.stem}.lock", wait=False))
                break
            if time.monotonic() > deadline:
                raise Unreachable("another agent has been refreshing this login for too long; try again")
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield


def _issued(answer: Answer) -> Fields:
    """Empty if the provider refused."""
    fields = oauth.answer_fields(answer)
    has_tokens = oauth.access_name(fields) or oauth.refresh_name(fields)
    return fields if answer.status // 100 == 2 and has_tokens else {}


def _refusal(answer: Answer) -> Answer:
    """A success that we do not understand may have new tokens somewhere in it."""
    if answer.status // 100 == 2 and "error" not in oauth.answer_fields(answer):
        raise Unreachable("the login host's answer has no access_token or refresh_token, so it is withheld")
    return answer


def _note_answer(login: UsersLogin, shown: Fields) -> None:
    with suppress(OSError):  # the next agent then refreshes again
        if token := login.refresh_token():
            note = {"placeholder": token.placeholder, "time": time.time(), "answer": shown}
            write_atomically(_note_of(login), json.dumps(note).encode(), durable=False)


def _last_answer(login: UsersLogin, token: RefreshToken) -> Fields | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        note = json.loads(_note_of(login).read_bytes())
        age = time.time() - note["time"]
        left = oauth.lifetime(note["answer"]) - age
        if note["placeholder"] == token.placeholder and age >= 0 and left > _WORTH_SHARING:
            return dict(note["answer"], expires_in=int(left))
    return None


def _note_of(login: UsersLogin) -> Path:
    return login.meeting_place / f".{login.stem}.answer"
