import os
import random
import socket
import subprocess
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from agentdeck.security.network.socks_wire import encode_request
from tests.support.proxy_bench import ProxyBench
from tests.support.servers import Server, Site, echo, read_all, read_exactly, read_head, read_until
from tests.support.waiting import DEADLINE, eventually

GREETING = b"\x05\x01\x00"
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Stands in for DNS: names under loop.test lead to loopback, and no other name exists."""
    names = []

    def getaddrinfo(host, port, *_, **__):
        name = os.fsdecode(host)
        if name != "127.0.0.1":
            names.append(name)
            if not name.endswith(".loop.test"):
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


@pytest.fixture
def proxy(caplog):
    proxy = ProxyBench()
    yield proxy
    proxy.close()
    assert not caplog.get_records("call"), "the proxy logged a bug"


@pytest.fixture
def serve(proxy):
    """Starts a server that the proxy may reach, and returns its `host:port`."""
    with ExitStack() as servers:

        def start(handler):
            target = f"127.0.0.1:{servers.enter_context(Server(handler)).port}"
            proxy.answer(target, True)
            return target

        yield start


def connect(target):
    return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"


def get(target, headers="", method="GET"):
    return f"{method} http://{target}/path?q=1 HTTP/1.1\r\nHost: {target}\r\n{headers}\r\n"


def tunnel(proxy, target):
    client = proxy.send(connect(target))
    assert read_head(client) == ESTABLISHED
    return client


def curl(proxy_url, *args):
    command = ["curl", "-sS", "--max-time", str(DEADLINE), "--noproxy", "", "-x", proxy_url, *args]
    return subprocess.run(command, capture_output=True)


def test_a_held_connection_goes_on_with_its_early_bytes(proxy):
    with Server(echo) as server, proxy.send(connect(f"127.0.0.1:{server.port}") + "early") as client:
        proxy.wait_held(f"127.0.0.1:{server.port}")
        client.sendall(b" and held")
        assert server.connections == 0
        proxy.answer("localhost", True)
        assert read_head(client) == ESTABLISHED
        assert read_exactly(client, 14) == b"early and held"


@pytest.mark.parametrize("ask", [connect, get])
def test_a_denial_says_why(proxy, ask):
    with proxy.send(ask("Docs.Example.TEST.:8443")) as client:
        proxy.wait_held("docs.example.test:8443")
        proxy.answer("*.example.test", False)
        head, body = read_all(client).split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 403 Forbidden")
    assert body == b"agentdeck: docs.example.test:8443 is blocked: you said no\n"


def test_a_denial_reaches_a_client_that_is_still_uploading(proxy):
    proxy.answer("example.test", False)
    with proxy.send(get("example.test", "Content-Length: 5000000\r\n", "PUT") + "x" * 5_000_000) as client:
        assert read_all(client).startswith(b"HTTP/1.1 403")


def test_a_client_that_leaves_is_no_longer_held(proxy):
    with proxy.send(connect("example.test:443")) as client:
        proxy.wait_held("example.test:443")
        client.sendall(b"never read")
    proxy.wait_held()


@pytest.mark.guard
@pytest.mark.parametrize("protocol", ["connect", "plain", "socks"])
def test_no_lookup_before_a_name_is_allowed(proxy, lookups, protocol):
    def ask(name):
        socks = GREETING + encode_request(name, 80)
        return proxy.send({"connect": connect(f"{name}:80"), "plain": get(name), "socks": socks}[protocol])

    for name, allowed in (("denied.example.test", False), ("allowed.example.test", True)):
        with ask(name) as client:
            proxy.wait_held(f"{name}:80")
            assert lookups == []
            proxy.answer(name, allowed)
            read_all(client)
    assert lookups == ["allowed.example.test"]


@pytest.mark.guard
@pytest.mark.parametrize("allowed", [True, False])
def test_a_name_for_loopback_is_asked_again_and_looked_up_once(proxy, lookups, allowed):
    proxy.answer("*", True)
    with Site() as site, proxy.send(get(f"app.loop.test:{site.port}", "Connection: close\r\n")) as client:
        address = f"127.0.0.1:{site.port}"
        proxy.wait_held(address)
        assert proxy.resolutions[address].name == f"app.loop.test:{site.port}"
        proxy.answer(address, allowed)
        answer = read_all(client)
        assert (site.text in answer, site.connections) == (allowed, int(allowed))
        assert allowed or b"leads to a loopback address" in answer
    assert lookups == ["app.loop.test"]


@pytest.mark.guard
def test_each_request_of_a_kept_connection_is_checked(proxy):
    with Site("one") as one, Site("two") as two:
        proxy.answer(f"localhost:{one.port}", True)
        with proxy.send(get(f"localhost:{one.port}") * 2 + get(f"localhost:{two.port}")) as client:
            read_until(client, b"one")
            read_until(client, b"one")
            proxy.wait_held(f"localhost:{two.port}")
            assert two.connections == 0
            proxy.answer(f"localhost:{two.port}", True)
            read_until(client, b"two")


def test_the_server_sees_the_checked_host_and_no_proxy_headers(proxy):
    proxy.answer("localhost", True)
    headers = (
        "Host: other.test\r\nProxy-Authorization: x\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-CaSe: kept\r\n"
    )
    with Site() as site, proxy.send(f"GET http://u:p@localhost:{site.port}?a HTTP/1.1\r\n{headers}\r\n") as c:
        read_until(c, site.text)
    assert site.heads == [
        f"GET /?a HTTP/1.1\r\nHost: localhost:{site.port}\r\nX-CaSe: kept\r\nConnection: close\r\n\r\n"
    ]


def test_a_stream_arrives_piece_by_piece_and_ends_when_the_client_leaves(proxy, serve):
    left = threading.Event()

    def stream(sock):
        read_head(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        with suppress(OSError):
            read_all(sock)
        left.set()

    with proxy.send(get(serve(stream))) as client:
        read_until(client, b"first\r\n")
        assert not left.is_set()
    assert left.wait(DEADLINE)


def test_a_chunked_upload_after_100_continue(proxy, serve):
    def receive(sock):
        read_head(sock)
        sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = read_until(sock, b"0\r\n\r\n")
        sock.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + (b"got it" if b"cargo" in body else b"lost"))

    with proxy.send(
        get(serve(receive), "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n", "PUT")
    ) as c:
        assert read_head(c).startswith(b"HTTP/1.1 100")
        c.sendall(b"5\r\ncargo\r\n0\r\n\r\n")
        assert b"got it" in read_until(c, b"0\r\n\r\n")


def test_an_upgrade_becomes_a_tunnel(proxy, serve):
    def switch(sock):
        assert b"Upgrade: websocket" in read_head(sock)
        sock.sendall(b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhi ")
        echo(sock)

    with proxy.send(get(serve(switch), "Connection: Upgrade\r\nUpgrade: websocket\r\n")) as client:
        assert b"Upgrade: websocket" in read_head(client)
        client.sendall(b"there")
        assert read_exactly(client, 8) == b"hi there"


@pytest.mark.parametrize("options", [["http://"], ["http://", "-0"], ["http://", "-p"], ["socks5h://"]])
@pytest.mark.parametrize("size", [0, 70_000, 5_000_000])
def test_curl_downloads_intact(proxy, serve, options, size):
    body = random.Random(size).randbytes(size)

    def download(sock):
        while read_head(sock):
            sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (size, body))

    url = f"http://{serve(download)}/"
    done = curl(f"{options[0]}127.0.0.1:{proxy.port}", *options[1:], url, url)
    assert (done.stderr, done.stdout == body * 2) == (b"", True)


def test_head_of_a_large_file_has_no_body(proxy, serve):
    def headers_only(sock):
        read_head(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n")
        read_all(sock)

    with proxy.send(get(serve(headers_only), method="HEAD") * 2) as client:
        assert (
            read_head(client) == read_head(client) == b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n"
        )


def test_a_broken_download_does_not_look_whole(proxy, serve):
    def break_off(sock):
        read_head(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")

    assert curl(f"http://127.0.0.1:{proxy.port}", "-0", f"http://{serve(break_off)}/").returncode != 0


def test_busy_tunnels_keep_their_bytes_apart_and_pass_on_a_half_close(proxy, serve):
    target = serve(echo)

    def round_trip(seed):
        data = random.Random(seed).randbytes(12_000_000)
        with tunnel(proxy, target) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            writer = threading.Thread(target=lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
            writer.start()
            echoed = read_all(client)
            writer.join()
        return echoed == data

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(round_trip, range(6)))


def test_a_client_that_stops_reading_stalls_nobody_else(proxy, serve):
    def flood(sock):
        sock.settimeout(0.3)
        with suppress(TimeoutError):
            while True:
                sock.sendall(b"x" * 1_000_000)
        stalled.set()

    stalled = threading.Event()
    with tunnel(proxy, serve(flood)), tunnel(proxy, serve(echo)) as other:
        assert stalled.wait(DEADLINE)
        other.sendall(b"ping")
        assert read_exactly(other, 4) == b"ping"


@pytest.mark.guard
@pytest.mark.parametrize("answer", [None, False])
def test_revoking_cuts_only_that_host(proxy, serve, answer):
    revoked, kept = serve(echo), serve(echo)
    with tunnel(proxy, revoked) as cut, tunnel(proxy, kept) as control:
        proxy.answer(revoked, answer)
        with pytest.raises(ConnectionResetError):
            cut.recv(1)
        control.sendall(b"ping")
        assert read_exactly(control, 4) == b"ping"


def test_connections_past_the_limit_wait_their_turn():
    proxy = ProxyBench(limit=2)
    with ExitStack() as stack:
        stack.callback(proxy.close)
        clients = [stack.enter_context(proxy.send(connect(f"example.test:{port}"))) for port in (1, 2, 3)]
        proxy.wait_held("example.test:1", "example.test:2")
        clients[0].close()
        proxy.wait_held("example.test:2", "example.test:3")


def test_finished_connections_leave_no_descriptor(proxy, serve):
    def use():
        with tunnel(proxy, target) as client:
            client.sendall(b"x")
            read_exactly(client, 1)
        with proxy.send(get(target)) as client:
            assert b" 502 " in read_head(client)

    target = serve(echo)
    use()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(30):
        use()
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= before, "descriptors to be closed")


def test_a_closed_port_gets_502_or_the_socks_code(proxy):
    proxy.answer("localhost", True)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        with proxy.send(connect(f"127.0.0.1:{port}")) as client:
            assert b"502 Bad Gateway (agentdeck: cannot reach 127.0.0.1" in read_all(client)
        with proxy.send(GREETING + encode_request("127.0.0.1", port)) as client:
            assert read_all(client)[:4] == b"\x05\x00\x05\x05"


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        ("GET / HTTP/1.1\r\nHost: example.test\r\n\r\n", b"HTTP/1.1 400"),
        ("GET https://example.test/ HTTP/1.1\r\nHost: example.test\r\n\r\n", b"HTTP/1.1 400"),
        (connect("example.test"), b"HTTP/1.1 400"),
        (connect("ssh-agent:0"), b"HTTP/1.1 400"),
        (connect("*.example.test:443"), b"HTTP/1.1 400"),
        (get("example.test\\@other.test"), b"HTTP/1.1 400"),
        (get("example.test", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"), b"HTTP/1.1 400"),
        ("GET http://example.test/" + "a" * 500_000, b"HTTP/1.1 431"),
        (get("example.test", "a: b\r\n" * 300), b"HTTP/1.1 431"),
        (b"\x16\x03\x01\x02\x00\x01", b"HTTP/1.1 400"),
        (b"\x05\x01\x01", b"\x05\xff"),
        (GREETING + b"\x05\x02\x00\x01\x7f\x00\x00\x01\x00\x50", b"\x05\x00\x05\x07"),
        (GREETING + b"\x05\x01\x00\x03\x03a\x00b\x00\x50", b"\x05\x00\x05\x01"),
    ],
    ids=range(13),
)
def test_a_bad_request_is_refused_without_asking(proxy, sent, answer):
    with proxy.send(sent) as client:
        assert read_all(client).startswith(answer)
    assert proxy.asked == []


@pytest.mark.parametrize("protocol", ["connect", "plain", "socks"])
@pytest.mark.parametrize("seed", range(4))
def test_a_request_may_arrive_in_any_pieces(proxy, serve, protocol, seed):
    def answer(sock):
        read_until(sock, b"payload")
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\narrived")

    target = serve(answer)
    data = {
        "connect": connect(target).encode(),
        "plain": get(target, "Content-Length: 7\r\n", "POST").encode(),
        "socks": GREETING + encode_request("127.0.0.1", int(target.split(":")[1])),
    }[protocol] + b"payload"
    sizes = random.Random(seed)
    with proxy.send(b"") as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data:
            size = {0: 1, 1: len(data)}.get(seed, sizes.randint(1, 20))
            client.sendall(data[:size])
            data = data[size:]
            proxy.call(lambda: None)  # lets the proxy read the piece
        read_until(client, b"arrived")
    assert proxy.asked == [target]


def test_the_users_http_proxy_gets_allowed_tunnels_and_requests(proxy):
    heads = []

    def upstream(sock):
        heads.append(read_head(sock).decode())
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nbanner")

    with Server(upstream) as server:
        proxy.environ["HTTPS_PROXY"] = proxy.environ["http_proxy"] = (
            f"http://me:p%40ss@127.0.0.1:{server.port}"
        )
        with proxy.send(connect("example.test:443")) as client:
            proxy.wait_held("example.test:443")
            assert server.connections == 0
            proxy.answer("example.test", True)
            assert read_all(client) == ESTABLISHED + b"banner"
        with proxy.send(get("example.test")) as client:
            read_until(client, b"banner")
    assert [head.split(" HTTP")[0] for head in heads] == [
        "CONNECT example.test:443",
        "GET http://example.test/path?q=1",
    ]
    assert all(f"Proxy-Authorization: Basic {b64encode(b'me:p@ss').decode()}" in head for head in heads)


def test_the_users_socks_proxy_gets_the_name_and_the_login(proxy):
    heard = []

    def upstream(sock):
        for size, answer in (
            (4, b"\x05\x02"),
            (7, b"\x01\x00"),
            (19, b"\x05\x00\x00\x03\x01x\x00\x00banner"),
        ):
            heard.append(read_exactly(sock, size))
            sock.sendall(answer)

    proxy.answer("example.test", True)
    with Server(upstream) as server:
        proxy.environ["ALL_PROXY"] = f"socks5h://me:pw@127.0.0.1:{server.port}"
        with proxy.send(connect("example.test:443")) as client:
            assert read_all(client) == ESTABLISHED + b"banner"
    assert heard == [b"\x05\x02\x00\x02", b"\x01\x02me\x02pw", b"\x05\x01\x00\x03\x0cexample.test\x01\xbb"]


def test_a_failing_or_unusable_upstream_is_named_but_its_password_is_not(proxy):
    proxy.answer("example.test", True)
    with Server(lambda sock: (read_head(sock), sock.sendall(b"HTTP/1.1 407 Who\r\n\r\n"))) as server:
        for scheme, cause in (("http", b"it answered 407 Who"), ("ftp", b"https_proxy is not an http://")):
            proxy.environ["https_proxy"] = f"{scheme}://me:hunter2@127.0.0.1:{server.port}"
            with proxy.send(connect("example.test:443")) as client:
                answer = read_all(client)
            assert answer.startswith(b"HTTP/1.1 502") and cause in answer and b"hunter2" not in answer
