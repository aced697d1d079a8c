"""Puts real tokens into a request, in the place of their placeholders. No I/O.

A token goes only where a server looks for a login. It never goes into a body, or into just any header:
the server might keep that, and show it again later in a form that nobody would recognise.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

from agentdeck.security.credentials.tokens import Credential
from agentdeck.security.network.http_wire import Headers

_FOR_LOGINS = re.compile(r"authorization|(.*[-_])?(api[-_]?key|token|(access|auth|subscription)-key)")
# With these, a front end may take a request to another host or path than the one that was checked.
_REROUTING = (b"forwarded", b"x-forwarded-", b"x-original-", b"x-rewrite-url", b"x-host", b"x-http-host")
# With these, a reply that repeats the token could be fetched in pieces too short to recognise.
_PARTIAL = (b"range", b"if-range", b"request-range")


def put_in(
    target: bytes, headers: Headers, credentials: Iterable[Credential]
) -> tuple[bytes, Headers, list[Credential]]:
    """The request's new target and headers, and those of the credentials that are now in it."""
    used = []
    for credential in credentials:
        new_target = _in_query(target, credential)
        new_headers = [(name, _in_header(name, value, credential)) for name, value in headers]
        if (new_target, new_headers) != (target, headers):
            target, headers = new_target, new_headers
            used.append(credential)
    if used:
        headers = [each for each in headers if not each[0].lower().startswith(_REROUTING + _PARTIAL)]
    return target, headers, used


def _in_header(name: bytes, value: bytes, credential: Credential) -> bytes:
    lower = name.decode().lower()
    if lower not in credential.headers and not _FOR_LOGINS.fullmatch(lower):
        return value
    placeholder, secret = credential.placeholder.encode(), credential.secret.encode(errors="surrogateescape")
    scheme, space, token = value.rpartition(b" ")
    if token == placeholder and re.fullmatch(rb"[\w-]* *", scheme):
        return scheme + space + secret
    if scheme.strip().lower() == b"basic":
        with suppress(ValueError):
            parts = b64decode(token, validate=True).split(b":", 1)
            if placeholder in parts and credential.login:
                return b"Basic " + b64encode(credential.login.encode(errors="surrogateescape"))
            if placeholder in parts:
                return b"Basic " + b64encode(b":".join(secret if p == placeholder else p for p in parts))
    return value


def _in_query(target: bytes, credential: Credential) -> bytes:
    path, mark, query = target.partition(b"?")
    secret = quote(credential.secret, safe="", errors="surrogateescape")
    real = {
        f"{name}={credential.placeholder}".encode(): f"{name}={secret}".encode()
        for name in credential.parameters
    }
    return path + mark + b"&".join(real.get(pair, pair) for pair in query.split(b"&"))
