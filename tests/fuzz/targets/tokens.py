"""What a sandbox sends to a token's host: a path, a header, and a request for tokens."""

import posixpath
from base64 import b64encode
from urllib.parse import unquote

from agentdeck.security.credentials import oauth
from agentdeck.security.credentials.swapping import put_in
from agentdeck.security.credentials.tokens import Credential, is_below

_CREDENTIAL = Credential(name="", placeholder="held", secret="\x01real", sites=(), parameters=("key",))
SEEDS = [
    b"/top/a/%2e%2e/b?key=held",
    b"Bearer held",
    b"Basic " + b64encode(b"me:held"),
    b"grant_type=refresh_token&refresh_token=held&refresh_token=other",
    b'{"grant_type": "refresh_token", "refresh_token": "held", "expires_in": "60"}',
]
WORDS = [b"/top/", b"..", b"%2e", b"%25", b"%5c", b"held", b"?key=", b"Basic ", b"refresh_token", b"1e999"]


def check(data: bytes) -> None:
    path = data.decode("latin-1")
    if is_below(path, "/top"):
        for reading in (path, unquote(path), unquote(unquote(path))):
            assert posixpath.normpath(reading.replace("\\", "/") + "/x").startswith("/top/")

    sent = [(b"Authorization", data), (b"Referer", data)]
    target, headers, used = put_in(data, sent, [_CREDENTIAL])
    assert headers[1] == sent[1] and target.partition(b"?")[0] == data.partition(b"?")[0]
    assert bool(used) == ((target, headers) != (data, sent))

    for kind in (b"application/json", b"application/x-www-form-urlencoded"):
        if fields := oauth.request_fields(kind, data):
            body = oauth.request_body(kind, fields)
            assert oauth.request_body(kind, oauth.request_fields(kind, body)) == body
    assert 0 <= oauth.lifetime(oauth.json_fields(data)) < 1e10
