"""The tokens that the runner keeps for one sandbox, and who has a say before one is used."""

import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from agentdeck.security.credentials.tokens import Address, Credential, Site, Tokens

Fields = dict[str, Any]


class Use(Struct, frozen=True, kw_only=True):
    """A request that is about to be given real tokens. Nothing of it has been sent yet."""

    client: socket.socket  # the sandbox's own connection, by which the program can be found
    address: Address
    method: str
    query: str
    headers: Sequence[tuple[bytes, bytes]]  # as they came, with placeholders; the names are in lower case
    credentials: Sequence[Credential]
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

    def sites_at(self, host: str, port: int) -> list[Site]:
        return sorted(site for site in self.tokens.sites if site.is_at(host, port))

    def credentials_for(self, address: Address) -> list[Credential]:
        held = (*self.tokens.credentials, *(self.logins.credentials() if self.logins else ()))
        return [each for each in held if any(site.covers(address) for site in each.sites)]

    def secrets_at(self, host: str, port: int) -> set[str]:
        """Those that this server may know."""
        known = [each for each in self.tokens.credentials if any(s.is_at(host, port) for s in each.sites)]
        return {each.secret for each in known}.union(self.logins.secrets() if self.logins else ())
