"""The user's own proxy, as their `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy` describe it."""

import socket
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from agentdeck.security.network import socks_wire as wire
from agentdeck.security.network.sockets import receive_exactly, send
from agentdeck.security.policy.hosts import is_localhost, join_target, normalise_host, split_target

_DEFAULT_PORTS = {"http": 80, "socks5": 1080, "socks5h": 1080}
_LONGEST_HEAD = 16 * 1024


class Upstream(Struct, frozen=True):
    speaks_http: bool  # or else SOCKS5
    host: str
    port: int
    login: tuple[bytes, bytes] | None

    def __repr__(self) -> str:
        return f"Upstream({join_target(self.host, self.port)})"  # without the password

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        return [(b"Proxy-Authorization", b"Basic " + b64encode(b":".join(self.login)))] if self.login else []

    async def tunnel(self, sock: socket.socket, host: str, port: int) -> None:
        """Turns a connection to the proxy into one to the host. Reads nothing past the proxy's answer."""
        await (self._http_tunnel if self.speaks_http else self._socks_tunnel)(sock, host, port)

    async def _http_tunnel(self, sock: socket.socket, host: str, port: int) -> None:
        target = join_target(host, port).encode()
        headers = b"".join(b"%s: %s\r\n" % header for header in [(b"Host", target), *self.headers])
        await send(sock, b"CONNECT %s HTTP/1.1\r\n%s\r\n" % (target, headers))
        head = b""
        while not head.endswith((b"\n\r\n", b"\n\n")):
            if len(head) > _LONGEST_HEAD:
                raise ConnectionError("its answer is not HTTP")
            head += await receive_exactly(sock, 1)
        status = head.splitlines()[0].partition(b" ")[2].strip()
        if not status.startswith(b"2"):
            raise ConnectionError(f"it answered {status[:80].decode('ascii', 'replace')}")

    async def _socks_tunnel(self, sock: socket.socket, host: str, port: int) -> None:
        methods = [wire.NO_AUTHENTICATION, *([wire.PASSWORD] if self.login else [])]
        await send(sock, bytes([wire.VERSION, len(methods), *methods]))
        _, method = await receive_exactly(sock, 2)
        if method == wire.PASSWORD and self.login:  # RFC 1929
            await send(sock, b"\x01" + b"".join(bytes([len(part[:255])]) + part[:255] for part in self.login))
            if (await receive_exactly(sock, 2))[1]:
                raise ConnectionError("it refused the user name and password")
        elif method != wire.NO_AUTHENTICATION:
            raise ConnectionError("it wants a login")
        await send(sock, wire.encode_request(host, port))
        start = await receive_exactly(sock, 5)
        if start[1] != wire.Reply.SUCCEEDED:
            raise ConnectionError(f"it answered with SOCKS error {start[1]}")
        try:
            await receive_exactly(sock, wire.message_length(start) - len(start))
        except wire.SocksError:
            raise ConnectionError("its answer is not SOCKS5") from None


def choose_upstream(environ: Mapping[str, str], host: str, port: int, *, plain: bool) -> Upstream | None:
    """None to connect directly. An unusable setting raises OSError, so that the proxy is never bypassed."""

    def setting(name: str) -> str:
        return (environ.get(name) or environ.get(name.upper(), "")).strip()

    exceptions = setting("no_proxy").replace(",", " ").split()
    if is_localhost(host) or any(_excepts(entry, host, port) for entry in exceptions):
        return None
    for name in ("http_proxy" if plain else "https_proxy", "all_proxy"):
        if url := setting(name):
            return _parse(name, url)
    return None


def _parse(name: str, url: str) -> Upstream:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        default_port = _DEFAULT_PORTS[parts.scheme]
        host, port = normalise_host(parts.hostname or ""), parts.port or default_port
    except (KeyError, ValueError):  # the message leaves the URL out: it may hold a password
        raise OSError(f"the user's {name} is not an http:// or socks5:// URL") from None
    login = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    return Upstream(parts.scheme == "http", host, port, login if any(login) else None)


def _excepts(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, an address or a network, or a domain (with all below it) and perhaps a port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        name, only_port = split_target(entry)
        if only_port in (None, port):
            return name == "*" or f".{host}".endswith("." + normalise_host(name.lstrip("*.")))
    return False
