"""What a proxy changes in HTTP messages, with no I/O."""

import re
from http import HTTPStatus
from typing import Any, NamedTuple

import h11

from agentdeck.security.network.upstream import Upstream
from agentdeck.security.policy.hosts import join_target, normalise_host, split_target

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse

LONGEST_HEAD = 128 * 1024
_MAX_HEADERS = 256
_TOO_MANY_HEADERS = re.compile(rb"(?:(?!\r?\n)[^\n]*+\n){%d}" % (_MAX_HEADERS + 2))
_FRAMING = {b"content-length", b"transfer-encoding"}
_ONE_HOP = {b"connection", b"keep-alive", b"upgrade", b"te", b"host"}
_FOR_PROXIES = {b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"}


class Destination(NamedTuple):
    host: str
    port: int
    path: bytes  # empty for CONNECT


def next_event(connection: h11.Connection) -> Any:
    """As h11's, but refuses a head that would take megabytes once parsed."""
    awaits_head = connection.their_state in (h11.IDLE, h11.SEND_RESPONSE)
    if awaits_head and _TOO_MANY_HEADERS.match(connection.trailing_data[0]):
        raise h11.RemoteProtocolError(f"more than {_MAX_HEADERS} headers", 431)
    return connection.next_event()


def refuse_two_lengths(request: h11.Request) -> None:
    if header(request, b"content-length") and header(request, b"transfer-encoding"):
        raise h11.RemoteProtocolError("a request cannot have both Content-Length and Transfer-Encoding")


def destination_of(request: h11.Request) -> Destination:
    """Raises h11.RemoteProtocolError, with a message for the client."""
    refuse_two_lengths(request)
    if request.method == b"CONNECT":
        authority, path, default_port = request.target, b"", None
    elif url := re.fullmatch(
        rb"(?i)(?:http|ws)://(?:[^/?#@\\]*@)?([^/?#]*)/?([^#]*)(?:#.*)?", request.target
    ):
        authority, path, default_port = url[1], b"/" + url[2], 80
    else:
        raise h11.RemoteProtocolError("this is a proxy: send an http:// URL, or CONNECT for anything else")
    try:
        host, port = split_target(authority.decode())
        if not (port := port or default_port):
            raise ValueError("it has no port")
        return Destination(normalise_host(host), port, path)
    except ValueError as error:
        raise h11.RemoteProtocolError(f"the host is not valid: {error}") from None


def header(head: Head, name: bytes) -> bytes:
    return b",".join(value for key, value in head.headers if key == name)


def passed_on(head: Head) -> Headers:
    """The headers that are meant for the far end."""
    named = {token.strip() for token in header(head, b"connection").lower().split(b",")}
    dropped = _ONE_HOP | _FOR_PROXIES | (named - _FRAMING)
    if header(head, b"transfer-encoding"):
        dropped.add(b"content-length")
    return [(name, value) for name, value in head.headers.raw_items() if name.lower() not in dropped]


def upgrade_headers(head: Head) -> Headers:
    protocols = header(head, b"upgrade")
    return [(b"Connection", b"Upgrade"), (b"Upgrade", protocols)] if protocols else []


def request_for(request: h11.Request, destination: Destination, proxy: Upstream | None) -> h11.Request:
    """Its Host is the one that was checked, so it cannot name another site on the same server."""
    host, port, path = destination
    authority = join_target(host, None if port == 80 else port).encode()
    return h11.Request(
        method=request.method,
        target=b"http://" + authority + path if proxy else path,
        headers=[
            (b"Host", authority),
            *passed_on(request),
            *(upgrade_headers(request) or [(b"Connection", b"close")]),
            *(proxy.headers if proxy else []),
        ],
    )


def refusal(status: int, why: str, *, with_body: bool = True) -> bytes:
    """The reason is in the status line too, since few clients show the body of a failed CONNECT."""
    line = f"agentdeck: {why}".encode("unicode_escape")[:500]
    head = (
        b"HTTP/1.1 %d %s (%s)\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
    ) % (status, HTTPStatus(status).phrase.encode(), line, len(line) + 1)
    return head + line + b"\n" if with_body else head
