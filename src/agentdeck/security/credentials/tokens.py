"""A lasting token, the placeholder that a sandbox holds for it, and the places where it may go."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from agentdeck.security.policy.hosts import is_localhost, join_target, normalise_host

PLACEHOLDER = "agentdeck-placeholder"

# By these, agents tell a subscription's token from an API key, and a token that they can use from others.
TELLING_PREFIX = re.compile(r"sk-ant-oat\d\d-|gh[ou]_|github_pat_")
ANY_PLACEHOLDER = rf"({TELLING_PREFIX.pattern})?{PLACEHOLDER}-[0-9a-f]{{8}}"
_CLIMBS = re.compile(r"(^|[/\\])\.\.|[\x00-\x1f]")
_DECODINGS = 3  # each server on the way may decode a path once more


class Site(Struct, frozen=True, order=True):
    """A host, which may start with `*.` for any one label, and all below a path on it."""

    host: str
    port: int
    path: str = ""  # with no slash at its end
    plain: bool = False  # whether it may be spoken to without TLS

    def __str__(self) -> str:
        return join_target(self.host, None if self.port == 443 else self.port) + self.path

    def is_at(self, host: str, port: int) -> bool:
        same = self.host in (host, "*." + host.partition(".")[2])
        return port == self.port and (same or (is_localhost(host) and is_localhost(self.host)))

    def covers(self, address: "Address") -> bool:
        return (
            self.is_at(address.host, address.port)
            and (address.secure or self.plain)
            and is_below(address.path, self.path)
        )


class Address(Struct, frozen=True):
    """Where one request goes."""

    host: str
    port: int
    path: str  # as it was sent, without the query
    secure: bool


class Secret(Struct, frozen=True):
    token: str
    login: str = ""  # `name:password`, if a name goes with it

    @classmethod
    def of_login(cls, name: str, password: str) -> "Secret":
        return cls(name if password in ("", "x-oauth-basic") else password, f"{name}:{password}")

    def __repr__(self) -> str:
        return "Secret()"


class Credential(Struct, frozen=True, kw_only=True):
    name: str  # for people, such as "GITHUB_TOKEN"
    placeholder: str
    secret: str
    sites: tuple[Site, ...]
    headers: tuple[str, ...] = ()  # that may carry it, beside the usual ones; in lower case
    parameters: tuple[str, ...] = ()  # of the query, that may carry it
    held: bool = False  # it opens more than the agent was set up with, so its first use is put to the user
    login: str = ""  # `name:password`, which replaces both halves of a Basic login
    fetch: Callable[[], Secret] | None = None  # in place of `secret`; blocks, and raises UserError
    forge: bool = False  # its hosts are known to be a forge or a registry
    last_resort: bool = False  # most of what is there is public, so a read is tried without it first

    def __repr__(self) -> str:
        return f"Credential({self.name})"  # without the secret


class Issuer(Struct, frozen=True):
    """Where the sandbox may get the tokens of a new login."""

    site: Site
    sent_to: tuple[Site, ...] = ()  # where an access token goes that comes with no refresh token


class Certificate(Struct, frozen=True):
    """What the runner shows a sandbox in the name of its credentials' hosts. All is PEM."""

    authority: bytes
    chain_and_key: bytes

    def __repr__(self) -> str:
        return "Certificate()"


class Tokens(Struct, frozen=True):
    """The part of a sandbox's specification that is about tokens."""

    credentials: tuple[Credential, ...]
    sites: frozenset[Site]  # those of the credentials and of the logins: TLS is ended for no others
    certificate: Callable[[], Certificate]  # waits until it is made; raises UserError
    trusted: bytes  # the authorities that the user trusts, for the real servers; PEM
    issuers: tuple[Issuer, ...] = ()


def placeholder_for(source: str, secret: str = "") -> str:
    """It depends on where the secret is kept, so an agent's files stay right when the user changes that."""
    prefix = TELLING_PREFIX.match(secret)
    return f"{prefix[0] if prefix else ''}{PLACEHOLDER}-{zlib.crc32(source.encode(errors='replace')):08x}"


def site_of(text: str) -> Site:
    """From a URL, or from `HOST[:PORT][/PATH]`, which needs TLS unless it is local. Raises ValueError."""
    url = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
    if url.scheme not in ("", "http", "https", "ws", "wss"):
        raise ValueError("only HTTP and HTTPS can carry a token")
    name = url.hostname or ""
    host = "*." + normalise_host(name[2:]) if name.startswith("*.") else normalise_host(name)
    unencrypted = url.scheme in ("http", "ws")
    plain = unencrypted or (not url.scheme and is_localhost(host))
    return Site(host, url.port or (80 if unencrypted else 443), url.path.rstrip("/"), plain)


def service_site(url: object) -> Site | None:
    """None unless it is a URL. An MCP server at `/sse` takes its messages beside that path."""
    with suppress(ValueError):
        if isinstance(url, str) and "://" in url:
            site = site_of(url)
            return Site(site.host, site.port, site.path.removesuffix("/sse"), site.plain)
    return None


def is_below(path: str, top: str) -> bool:
    """Servers differ in how they read `..`, `%2e%2e`, `..;` and `\\`, so a path with any is below nothing."""
    if not top:
        return True
    decoded = path
    for _ in range(_DECODINGS):
        decoded = unquote(decoded, errors="replace")
    if _CLIMBS.search(decoded) or unquote(decoded) != decoded or "\ufffd" in decoded:
        return False
    return path == top or path.startswith(top + "/")
