"""The tokens that the runner keeps for one sandbox, and who has a say before one is used."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.security.credentials.tokens import Address, Credential, Secret, Site, Tokens

Fields = dict[str, Any]

_FETCHED_SECONDS = 300  # a helper's token may expire, or be replaced


class Use(Struct, frozen=True, kw_only=True):
    """A request that is about to be given real tokens. Nothing of it has been sent yet."""

    client: socket.socket  # the sandbox's own connection, by which the program can be found
    address: Address
    method: str
    query: str
    headers: Sequence[tuple[bytes, bytes]]  # as they came, with placeholders; the names are in lower case
    credentials: Sequence[Credential]
    is_forge: bool  # the host is known to be a forge or a registry
    # Gives at least so many bytes of the body, or all of a shorter one. They are still sent afterwards.
    body_start: Callable[[int], Awaitable[bytes]]


# It may take as long as it likes, and raises the gateway's Denied to refuse. It is cancelled if the program
# gives up.
Inspector = Callable[[Use], Awaitable[None]]


class Answer(Struct, frozen=True):
    """A login host's, whole and unpacked."""

    status: int
    body: bytes
    headers: Sequence[tuple[bytes, bytes]] = ((b"Content-Type", b"application/json"),)


Forward = Callable[[Fields], Awaitable[Answer]]


class Logins(Protocol):
    """Keeps tokens that change while the sandbox runs."""

    def credentials(self) -> Iterable[Credential]:
        """Those that are sent in headers, as they are now."""

    def secrets(self) -> Iterable[str]:
        """All that must not come back in."""

    def is_login_host(self, host: str, port: int) -> bool: ...

    async def answer(self, address: Address, request: Fields, forward: Forward) -> Answer:
        """Handles a request for tokens. It is not cancelled, even if the program leaves."""


class Keyring:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.inspectors: list[Inspector] = []
        self.logins: Logins | None = None
        self._fetched: dict[Credential, tuple[float, Secret]] = {}
        self._fetching = asyncio.Lock()  # one dialog at a time
        # Git LFS is sent its own `Authorization` back, to use next. It gets that masked, and sends it so.
        self.echoes: dict[bytes, bytes] = {}  # masked -> with the placeholder

    async def with_secret(self, credential: Credential) -> Credential:
        """Raises UserError."""
        if not credential.fetch:
            return credential
        async with self._fetching:
            until, secret = self._fetched.get(credential, (0, Secret("")))
            if time.monotonic() >= until:
                secret = await asyncio.to_thread(credential.fetch)
                self._fetched[credential] = time.monotonic() + _FETCHED_SECONDS, secret
        return replace(credential, secret=secret.token, login=secret.login)

    def is_forge(self, host: str, port: int) -> bool:
        return any(each.forge for each in self._known_at(host, port))

    def _known_at(self, host: str, port: int) -> list[Credential]:
        return [each for each in self._credentials() if any(s.is_at(host, port) for s in each.sites)]

    def _credentials(self) -> tuple[Credential, ...]:
        return (*self.tokens.credentials, *(self.logins.credentials() if self.logins else ()))

    def sites_at(self, host: str, port: int) -> list[Site]:
        return sorted(site for site in self.tokens.sites if site.is_at(host, port))

    def credentials_for(self, address: Address) -> list[Credential]:
        return [each for each in self._credentials() if any(site.covers(address) for site in each.sites)]

    def secrets_at(self, host: str, port: int) -> set[str]:
        """Those that this server may know."""
        known = self._known_at(host, port)
        fetched = (self._fetched[each][1].token for each in known if each in self._fetched)
        return {each.secret for each in known}.union(fetched, self.logins.secrets() if self.logins else ())
