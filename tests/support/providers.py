"""Model providers and login hosts under their real names, behind a mock of the user's proxy.

The proxy takes CONNECT for any host, and is then that host, with a certificate of its own. So nothing leaves
loopback. It plays the scripted model, also over a websocket, and gives refresh tokens that work once.
"""

import base64
import gzip
import hashlib
import json
import os
import ssl
import threading
import time
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

import pytest

from agentdeck.security.credentials.authority import certify
from tests.support import model_server

HOSTS = (
    *("localhost", "*.example.test", "*.anthropic.com", "*.claude.com", "*.openai.com", "chatgpt.com"),
    *("*.googleapis.com", "*.x.ai", "openrouter.ai", "api.github.com", "*.githubcopilot.com"),
    *("github.com", "*.kimi.com", "*.pi.dev", "opencode.ai", "api.ghe.example.test"),
)
GITHUB_TOKEN = "gho_CANARY0123456789"
_WEBSOCKET_SALT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Seen(NamedTuple):
    host: str  # that the connection was made to
    method: str
    path: str
    headers: dict[str, str]  # the names in lower case
    body: bytes


def jwt(**claims):
    claims["https://api.openai.com/auth"] = {"chatgpt_account_id": "me", "chatgpt_plan_type": "pro"}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.c2ln"


def frame(first, payload):
    length = bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + len(payload).to_bytes(2)
    return bytes([first]) + length + payload


class Providers(model_server.ModelServer):
    def __init__(self, directory):
        super().__init__()
        self.RequestHandlerClass = _Handler
        certificate = certify(HOSTS)
        self.authority = directory / "providers.pem"
        self.authority.write_bytes(certificate.authority)
        (key := directory / "providers.key").write_bytes(certificate.chain_and_key)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(key)
        self.seen = []
        self.refresh_token = "CANARY-refresh-0"  # the one that works now
        self.refreshes = []  # every token that was offered
        self.issued = 0
        self.lifetime = 3600
        self.may_answer = threading.Event()  # a refresh
        self.may_answer.set()
        self.next_piece = threading.Semaphore(0)
        self.lock = threading.Lock()

    def issue(self, scope="user:inference"):
        self.issued += 1
        self.refresh_token = f"CANARY-refresh-{self.issued}"
        return {
            "access_token": jwt(exp=int(time.time()) + self.lifetime, number=self.issued),
            "id_token": jwt(email="me@example.test"),
            "refresh_token": self.refresh_token,
            "expires_in": self.lifetime,
            "token_type": "Bearer",
            "scope": scope,
        }

    def to(self, host):
        return [each for each in self.seen if each.host == host]


@contextmanager
def standing_in(world):
    """Set up as the user's proxy, with an authority that the user trusts."""
    with closing(Providers(world.home)) as providers:
        os.environ["https_proxy"] = providers.url
        os.environ["SSL_CERT_FILE"] = os.environ["NODE_EXTRA_CA_CERTS"] = str(providers.authority)
        yield providers
        providers.may_answer.set()


@pytest.fixture
def provider(world):
    with standing_in(world) as providers:
        yield providers


def use_built_in_providers(world):
    """For after the `model` fixture. They are allowed again, since the proxy keeps all on loopback."""
    for variable in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        del os.environ[variable]
    world.configure("")
    codex = world.home / ".codex/config.toml"
    codex.write_text(codex.read_text().replace('model_provider = "mock"', ""))
    world.write(".pi/agent/models.json", '{"providers": {}}')


class _Handler(model_server.ModelHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    host = "localhost"

    def setup(self):
        if self.request.recv(1, 2) == b"\x16":  # peeks at the start of a TLS greeting
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def do_CONNECT(self):
        self.host = self.path.rpartition(":")[0]
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.setup()
        self.close_connection = False

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.host, self.command, self.path, headers, body))
        last = self.path.partition("?")[0].rpartition("/")[2]
        if headers.get("upgrade") == "websocket":
            self._websocket(last)
        elif own := getattr(self, f"_at_{last}", None):
            own(body)
        elif last in ("messages", "responses", "completions") or ":streamGenerateContent" in last:
            if headers.get("content-encoding") == "zstd":  # Codex's, which then gets a greeting
                body = b"{}"
            self.converse(json.loads(body))
        else:
            self._send(
                200 if "example.test" in self.host or self.host == "localhost" else 404, "text/plain", "{}"
            )

    do_POST = do_PUT = do_GET

    def _at_token(self, body):
        server = self.server
        fields = json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
        with server.lock:
            if "refresh_token" in fields:
                server.refreshes.append(fields["refresh_token"])
            is_valid = fields.get("refresh_token") == server.refresh_token or fields.get("code") == "good"
            is_valid |= fields.get("device_code") == "d"
            scope = "user:inference chatgpt.tokens.use.direct"
            answer = server.issue(scope) if is_valid else {"error": "invalid_grant"}
        server.may_answer.wait()
        if self.path.endswith("?form"):
            self._send(200, "application/x-www-form-urlencoded", urlencode(answer))
        else:
            answer = {"data": answer} if self.path.endswith("?nested") else answer
            self._send(200 if is_valid else 400, "application/json", json.dumps(answer))

    def _at_code(self, _):
        """The start of GitHub's device flow."""
        codes = {"device_code": "d", "user_code": "ABCD-1234", "expires_in": 900, "interval": 1}
        page = "https://github.com/login/device"
        pages = {"verification_uri": page, "verification_uri_complete": page}
        self._send(200, "application/json", json.dumps(codes | pages))

    def _at_access_token(self, _):
        answer = {"access_token": GITHUB_TOKEN, "token_type": "bearer", "scope": "read:user"}
        self._send(200, "application/json", json.dumps(answer))

    def _at_user(self, _):
        self._send(200, "application/json", '{"login": "me", "id": "me", "email": "me@example.test"}')

    def _at_orgs(self, _):
        self._send(200, "application/json", '[{"id": "shop", "name": "Shop"}]')

    def _at_echo(self, _):
        """Repeats the request's headers in one of its own, and in its body, a few bytes to a chunk."""
        text = f"{self.headers}{base64.b64encode(str(self.headers).encode()).decode()}".encode()
        encoding = self.path.partition("?")[2]
        self.send_response(200, self.headers["Authorization"])
        self.send_header("X-Seen", self.headers["Authorization"])
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Content-Encoding", encoding or "identity")
        self.end_headers()
        text = gzip.compress(text) if encoding == "gzip" else text
        for piece in [*(text[at : at + 5] for at in range(0, len(text), 5)), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def _at_stream(self, _):
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        for word in (b"first", b"second"):
            self.wfile.write(b"data: %s\n\n" % word)
            self.server.next_piece.acquire(timeout=30)

    def _at_redirect(self, _):
        self.send_response(307)
        self.send_header("Location", self.path.partition("?")[2])
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _websocket(self, last):
        accept = hashlib.sha1(self.headers["Sec-WebSocket-Key"].encode() + _WEBSOCKET_SALT).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        self.close_connection = True
        if last == "echo":
            text = self.headers["Authorization"].encode()
            self.wfile.write(frame(0x01, text[:15]) + frame(0x89, b"") + frame(0x80, text[15:]))
            return
        while self._message() is not None:
            self.server.authorizations.append(self.headers["Authorization"])
            for event in model_server.STREAMS["/responses"](None, model_server.GREETING):
                self.wfile.write(frame(0x81, json.dumps(event).encode()))

    def _message(self):
        head = self.rfile.read(2)
        if len(head) < 2 or head[0] & 0x0F == 8:
            return None
        length = head[1] & 0x7F
        length = int.from_bytes(self.rfile.read({126: 2, 127: 8}[length])) if length > 125 else length
        key, data = self.rfile.read(4), self.rfile.read(length)
        return bytes(byte ^ key[at % 4] for at, byte in enumerate(data))
