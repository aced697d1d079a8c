"""The head of a request to the proxy, and what the proxy would send on."""

import h11

from agentdeck.security.network import http_wire as wire
from agentdeck.security.network.upstream import Upstream
from agentdeck.security.policy.hosts import normalise_host, split_target
from tests.fuzz.splits import splits

_UPSTREAM = Upstream(True, "proxy.example.test", 3128, None)
SEEDS = [
    b"CONNECT example.test:443 HTTP/1.1\r\nHost: example.test\r\n\r\n",
    b"GET http://user@Example.test.:8080/a?b#c HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: x\r\n\r\n",
    b"POST http://[::1]/ HTTP/1.0\r\nConnection: content-length, x\r\nX: y\r\nContent-Length: 2\r\n\r\nhi",
    b"GET ws://0x7f.1 HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nTransfer-Encoding: chunked\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
]
WORDS = [
    *b"CONNECT http:// HTTP/1.0 Host: Connection: Upgrade: Content-Length: Transfer-Encoding:chunked".split(),
    *b"Expect:100-continue Proxy-Authorization: @ # \\ [::ffff:1.2.3.4]".split(),
    b"\r\n",
]


def read(pieces: list[bytes]) -> tuple[h11.Request, wire.Destination] | None:
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=wire.LONGEST_HEAD)
    try:
        for piece in pieces:
            connection.receive_data(piece)
            if isinstance(request := wire.next_event(connection), h11.Request):
                return request, wire.destination_of(request)
    except h11.RemoteProtocolError as error:
        check_refusal(wire.refusal(error.error_status_hint, str(error)))
    return None


def check_refusal(refusal: bytes) -> None:
    """Whatever it quotes, it is one whole response with our three headers."""
    client = h11.Connection(h11.CLIENT)
    client.receive_data(refusal)
    assert len(client.next_event().headers) == 3
    client.next_event()
    assert isinstance(client.next_event(), h11.EndOfMessage) and not client.trailing_data[0]


def check(data: bytes) -> None:
    whole = read([data])
    assert all(read(pieces) == whole for pieces in splits(data))
    if not whole:
        return
    request, destination = whole
    assert normalise_host(destination.host) == destination.host and 0 < destination.port < 65536
    if request.method == b"CONNECT":
        return
    for upstream in (None, _UPSTREAM):
        server = h11.Connection(h11.SERVER, max_incomplete_event_size=wire.LONGEST_HEAD)
        server.receive_data(h11.Connection(h11.CLIENT).send(wire.request_for(request, destination, upstream)))
        arrived = server.next_event()
        host, port = split_target(wire.header(arrived, b"host").decode())
        assert (host, port or 80) == destination[:2] and not server.trailing_data[0]
        assert wire.destination_of(arrived) == destination if upstream else arrived.target.startswith(b"/")
        assert not wire.header(arrived, b"proxy-authorization")
        for name in (b"content-length", b"transfer-encoding"):  # or the two would disagree on where it ends
            assert wire.header(arrived, name) == wire.header(request, name)
