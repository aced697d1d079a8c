"""The real proxy with tokens, before mock hosts, and with curl in the place of a sandbox's programs."""

import asyncio
import base64
import os
import subprocess
import threading
from contextlib import closing

import pytest

from agentdeck.security.credentials.authority import certify
from agentdeck.security.credentials.keyring import Keyring
from agentdeck.security.credentials.tokens import Credential, Tokens, is_below, site_of
from agentdeck.security.network.access import TokenHosts
from agentdeck.security.network.gateway import Denied
from tests.support.providers import Providers, frame
from tests.support.proxy_bench import ProxyBench
from tests.support.servers import read_exactly, read_head
from tests.support.waiting import DEADLINE, eventually

pytestmark = pytest.mark.guard

SECRET, PLACEHOLDER = "CANARY/0123456789+abcdef", "agentdeck-placeholder-test"
LOGIN = ("-H", f"Authorization: Bearer {PLACEHOLDER}")
API = "https://api.example.test/team"


class Stage:
    def __init__(self, directory, provider):
        self.provider = provider
        self.local = f"localhost:{provider.server_port}"
        sites = tuple(map(site_of, (API, self.local, "https://unproven.invalid")))
        credential = Credential(
            name="test", placeholder=PLACEHOLDER, secret=SECRET, sites=sites, parameters=("key",)
        )
        certificate = certify(site.host for site in sites)
        self.authority = directory / "sandbox.pem"
        self.authority.write_bytes(certificate.authority)
        self.keyring = Keyring(
            Tokens((credential,), frozenset(sites), lambda: certificate, provider.authority.read_bytes())
        )
        self.bench = ProxyBench(interceptor=TokenHosts(self.keyring))
        self.bench.environ["https_proxy"] = provider.url
        self.bench.rules.update({"*": True, "localhost": True})

    def start(self, *args, proxy="http"):
        through = (
            "--noproxy",
            "",
            "-x",
            f"{proxy}://127.0.0.1:{self.bench.port}",
            "--cacert",
            self.authority,
        )
        command = ["curl", "-sSN", "--path-as-is", "-m", str(DEADLINE), *through, *args]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def curl(self, *args, **options):
        return self.start(*args, **options).communicate()[0]

    def was_sent(self):
        seen, self.provider.seen = self.provider.seen, []
        assert seen
        return SECRET in repr(seen)


@pytest.fixture
def stage(tmp_path, monkeypatch):
    async def no_address(self, host):
        return [host] if host == "127.0.0.1" else []  # the mock proxy is asked by name, and no name server

    monkeypatch.setattr("agentdeck.security.network.resolver.Resolver.addresses", no_address)
    with closing(Providers(tmp_path)) as provider:
        stage = Stage(tmp_path, provider)
        yield stage
        stage.bench.close()


def test_a_token_is_put_where_a_login_belongs_and_nowhere_else(stage):
    elsewhere = ("-H", f"User-Agent: {PLACEHOLDER}", "-d", PLACEHOLDER, "-H", "Range: bytes=0-3")
    stage.curl(*LOGIN, *elsewhere, "-H", "X-Forwarded-Host: other.example.test", f"{API}/a?q={PLACEHOLDER}")
    stage.curl("-u", f"me:{PLACEHOLDER}", f"{API}/b?key={PLACEHOLDER}", proxy="socks5h")
    first, second = stage.provider.seen
    assert first.headers["authorization"] == f"Bearer {SECRET}" and repr(first).count(SECRET) == 1
    assert first.headers.keys().isdisjoint(("range", "x-forwarded-host"))
    assert base64.b64decode(second.headers["authorization"][6:]).decode() == f"me:{SECRET}"
    assert second.path == "/team/b?key=CANARY%2F0123456789%2Babcdef"


def test_a_token_stays_with_its_host_and_below_its_path(stage):
    both = stage.authority.with_name("both.pem")
    both.write_bytes(stage.authority.read_bytes() + stage.provider.authority.read_bytes())
    for path in ("/teams", "/team/../x", "/team/%2e%2e/x", "/team/..;/x", "/team/%252e%252e%255cx", "/"):
        stage.curl(*LOGIN, f"https://api.example.test{path}")
        assert not stage.was_sent(), path
    for away in ("https://other.example.test/team/x", "https://api.example.test:8443/team/x", "/x"):
        stage.curl(*LOGIN, "--cacert", both, "--location-trusted", f"{API}/redirect?{away}")
        first, second = stage.provider.seen
        assert SECRET in repr(first) and PLACEHOLDER in repr(second) and stage.was_sent()  # the control
    stage.curl(*LOGIN, "-H", "Host: other.example.test", f"{API}/x")
    stage.curl(*LOGIN, "--cacert", both, "-H", "Host: api.example.test", "https://other.example.test/team/x")
    forged, untouched = stage.provider.seen
    assert forged.headers["host"] == forged.host == "api.example.test" and SECRET not in repr(untouched)
    assert "only requests for a path" in stage.curl(
        *LOGIN, "--request-target", "https://other.example.test/", API
    )
    assert len(stage.provider.seen) == 2


def test_tls_is_ended_for_no_other_host_and_the_real_server_has_to_prove_itself(stage):
    assert "certificate" in stage.curl("https://other.example.test/")  # it shows its own, which curl lacks
    assert stage.curl("--cacert", stage.provider.authority, "https://other.example.test/") == "{}"
    assert "TLS with unproven.invalid failed" in stage.curl(*LOGIN, "https://unproven.invalid/")
    assert not stage.was_sent()


def test_without_tls_a_token_goes_only_where_the_users_own_url_has_none(stage):
    stage.bench.environ["http_proxy"] = stage.provider.url
    stage.curl(*LOGIN, "http://api.example.test:443/team/x")
    assert not stage.was_sent()
    for options in (
        (f"http://{stage.local}/x",),
        ("-p", f"http://{stage.local}/x"),
        (f"https://{stage.local}/x",),
    ):
        assert stage.curl(*LOGIN, *options) == "{}" and stage.was_sent()


@pytest.mark.parametrize("encoding", ["", "gzip", "br"])
def test_a_reply_that_repeats_the_token_does_not_bring_it_in(stage, encoding):
    said = stage.curl(*LOGIN, "-i", "--compressed", f"{API}/echo?{encoding}")
    assert stage.was_sent() and "CANARY" not in said
    if encoding == "br":
        assert "502" in said and "cannot be searched" in said
        return
    assert said.count("Bearer " + "*" * len(SECRET)) == 3 and "User-Agent: curl" in said
    encoded = said.rpartition("\n")[2]
    assert "*" in encoded and b"CANARY" not in base64.b64decode(encoded.replace("*", "A"))
    direct = ["curl", "-s", "-H", f"Authorization: {SECRET}", f"{stage.provider.url}/echo"]
    assert SECRET.encode() in subprocess.check_output(direct)  # the control


def test_a_websocket_gets_the_token_and_does_not_bring_it_back_in_fragments(stage):
    with stage.bench.send(f"CONNECT {stage.local} HTTP/1.1\r\nHost: x\r\n\r\n") as sock:
        read_head(sock)
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a\r\n"
        packed = "Sec-WebSocket-Extensions: permessage-deflate\r\n"
        sock.sendall(f"GET /echo HTTP/1.1\r\nHost: x\r\n{upgrade}{packed}{LOGIN[1]}\r\n\r\n".encode())
        assert b" 101 " in read_head(sock)
        expected = frame(0x89, b"") + frame(0x81, b"Bearer " + b"*" * len(SECRET))
        assert read_exactly(sock, len(expected)) == expected
    assert "deflate" not in repr(stage.provider.seen) and stage.was_sent()


def test_a_stream_is_passed_on_as_it_comes_and_a_connection_outlives_the_servers(stage):
    curl = stage.start(*LOGIN, "-w", "%{num_connects}\n", f"{API}/stream", f"{API}/x", f"{API}/y")
    assert curl.stdout.readline() == "data: first\n"
    stage.provider.next_piece.release(2)
    assert curl.stdout.read() == "\ndata: second\n\n1\n{}0\n{}0\n" and curl.wait() == 0


def test_an_inspector_sees_the_start_of_a_request_and_holds_or_refuses_it(stage, tmp_path):
    seen, decided = [], threading.Event()

    async def inspect(use):
        seen.append((use.method, use.address.path, use.query, (await use.body_start(4))[:4]))
        await asyncio.to_thread(decided.wait, DEADLINE)
        if use.query == "no":
            raise Denied("you said no")

    stage.keyring.inspectors.append(inspect)
    (body := tmp_path / "body").write_bytes(b"PACK" + os.urandom(2_000_000))
    stage.curl(f"{API}/without-a-token")
    curl = stage.start(*LOGIN, "--data-binary", f"@{body}", f"{API}/push?yes")
    eventually(lambda: seen == [("POST", "/team/push", "yes", b"PACK")])
    assert not stage.was_sent()
    decided.set()
    assert curl.communicate()[0] == "{}" and stage.provider.seen[0].body == body.read_bytes()
    assert "you said no" in stage.curl(*LOGIN, f"{API}/push?no") and len(stage.provider.seen) == 1


@pytest.mark.parametrize(
    "path", ["/team", "/team/", "/team/@scope%2fname", "/team/a...b", "/team/.well-known"]
)
def test_ordinary_paths_are_below_their_top(path):
    assert is_below(path, "/team")
