"""A SOCKS5 client's greeting and request."""

from agentdeck.security.network import socks_wire as wire
from agentdeck.security.policy.hosts import normalise_host
from tests.fuzz.splits import splits

_GREETING = b"\x05\x01\x00"
_LONGEST_MESSAGE = 4 + 256 + 2
SEEDS = [
    *(_GREETING + wire.encode_request(host, 443) + b"early" for host in ("example.test", "192.0.2.7", "::1")),
    _GREETING + b"\x05\x02\x00\x01\x7f\x00\x00\x01\x00\x50",
]
WORDS = [b"\x05\x01\x00\x03", b"0x7f.1", b"::ffff:", "é。".encode()]


def read(pieces: list[bytes]) -> tuple[bytes, str, int, bytes] | wire.Reply | None:
    """The methods, host, port and early data; or the refusal; or None while there is more to come."""
    methods, waiting = None, b""
    for number, piece in enumerate(pieces, 1):
        waiting += piece
        if methods is None and (greeting := wire.parse_greeting(waiting)):
            methods, waiting = greeting
        try:
            if methods is not None and (request := wire.parse_request(waiting)):
                host, port, early = request
                return methods, host, port, early + b"".join(pieces[number:])
        except wire.SocksError as error:
            return error.reply
        assert len(waiting) < _LONGEST_MESSAGE
    return None


def check(data: bytes) -> None:
    whole = read([data])
    assert all(read(pieces) == whole for pieces in splits(data))
    assert whole is not wire.Reply.SUCCEEDED
    if isinstance(whole, tuple):
        _, host, port, early = whole
        assert normalise_host(host) == host and 0 < port < 65536 and data.endswith(early)
        assert wire.parse_request(wire.encode_request(host, port)) == (host, port, b"")
