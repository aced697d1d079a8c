"""Reads and writes the messages by which a program asks a login host for tokens (RFC 6749). No I/O."""

import json
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

from agentdeck.security.credentials.keyring import Answer, Fields
from agentdeck.security.credentials.tokens import Credential

LONGEST_MESSAGE = 1 << 18
_USUAL_LIFETIME = 3600
_FOR_EVER = 1e10

REFRESH_NAMES = ("refresh_token", "refreshToken", "refresh")
ACCESS_NAMES = ("access_token", "accessToken", "access")


def request_fields(content_type: bytes, body: bytes) -> Fields | None:
    """None unless it asks for tokens."""
    fields = _form(body) if _is_form(content_type) else json_fields(body)
    return fields if "grant_type" in fields or refresh_name(fields) else None


def request_body(content_type: bytes, fields: Fields) -> bytes:
    """Written anew, so that the host reads what we have read, even of a body that had a name twice."""
    return (urlencode(fields) if _is_form(content_type) else json.dumps(fields)).encode()


def answer_fields(answer: Answer) -> Fields:
    """Most hosts answer in JSON, whatever they call it, and a few with a form."""
    is_form = _is_form(_content_type(answer))
    return json_fields(answer.body) or (_form(answer.body) if is_form else {})


def with_fields(answer: Answer, fields: Fields) -> Answer:
    content_type = b"" if json_fields(answer.body) else _content_type(answer)
    return Answer(answer.status, request_body(content_type, fields), answer.headers)


def json_fields(body: bytes) -> Fields:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(body), dict):
            return fields
    return {}


def refresh_name(fields: Fields) -> str | None:
    """The field that has a refresh token."""
    return _first_text(fields, REFRESH_NAMES)


def access_name(fields: Fields) -> str | None:
    return _first_text(fields, ACCESS_NAMES)


def lifetime(answer: Fields) -> float:
    """Of its access token, in seconds."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if 0 <= (seconds := float(answer["expires_in"])) < _FOR_EVER:
            return seconds
    return _USUAL_LIFETIME


def with_client_secret(fields: Fields, credentials: Iterable[Credential]) -> Fields:
    for credential in credentials:
        if "client_secret" in credential.parameters and fields.get("client_secret") == credential.placeholder:
            return fields | {"client_secret": credential.secret}
    return fields


def _first_text(fields: Fields, names: Iterable[str]) -> str | None:
    return next((name for name in names if isinstance(fields.get(name), str) and fields[name]), None)


def _content_type(answer: Answer) -> bytes:
    return b"".join(value for name, value in answer.headers if name.lower() == b"content-type")


def _is_form(content_type: bytes) -> bool:
    return b"x-www-form-urlencoded" in content_type.lower()


def _form(body: bytes) -> Fields:
    with suppress(ValueError):
        return dict(parse_qsl(body.decode(), keep_blank_values=True, errors="strict"))
    return {}
