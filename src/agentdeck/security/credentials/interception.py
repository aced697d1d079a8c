"""Stands between a sandbox and a host that one of its tokens belongs to.

The gateway has allowed the connection, and made it. Here we play the server to the sandbox, with a
certificate that only this sandbox trusts, and the client to the real server, whose certificate we check.
Each request goes through these steps:

    address     its host is the one that the gateway allowed, whatever its `Host` or its TLS greeting say
    swapping    the tokens whose sites cover that address take the place of their placeholders
    inspectors  may hold or refuse it, if it now has a token; only then is a helper asked for that token
    replies     the answer is searched for tokens on its way back

What it must keep true:

- A token leaves only for a site of its own, over TLS unless the user's own URL has none.
- No redirect is followed. The program follows it, with its placeholder, and that request is judged anew.
- Nothing reaches the sandbox unsearched. What cannot be searched ends the connection.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import h11

from agentdeck.api.errors import UserError
from agentdeck.security.credentials import oauth
from agentdeck.security.credentials.keyring import Answer, Fields, Keyring, Use
from agentdeck.security.credentials.replies import Mask, Unpacker, Unreadable, WebSocketMask
from agentdeck.security.credentials.swapping import put_in
from agentdeck.security.credentials.tokens import Address, Credential
from agentdeck.security.forges.acts import NPM_AUDIT
from agentdeck.security.network import http_wire as wire
from agentdeck.security.network.gateway import Denied, Line, Outbound, Unreachable
from agentdeck.security.network.http import IDLE_TIMEOUT, Side, from_server, serve_requests
from agentdeck.security.network.sockets import alongside, cancelled_by_hangup, describe, peek
from agentdeck.security.network.streams import Stream
from agentdeck.security.network.tls import TlsStream
from agentdeck.security.policy.hosts import is_localhost, join_target
from agentdeck.system.linux.libc import memfd_create

T = TypeVar("T")

_TLS_HANDSHAKE = b"\x16"
_LOGIN_TIMEOUT = 30
_LONGEST_TRIAL = 4 << 20
_ABOUT_THE_BODY = (b"content-length", b"content-encoding", b"transfer-encoding")


async def serve(keyring: Keyring, inner: socket.socket, line: Line) -> None:
    """`inner` carries what the sandbox says to the host, and what it hears."""
    with suppress(OSError):
        secure = await asyncio.wait_for(peek(inner), IDLE_TIMEOUT) == _TLS_HANDSHAKE
        stream = Stream(inner)
        if secure:
            context = _as_server(keyring.tokens.certificate().chain_and_key)
            stream = await TlsStream(inner, context, None).shake_hands()
        await _Conversation(keyring, line, stream, secure).run()


@cache
def _as_server(chain_and_key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with open(memfd_create("certificate"), "wb", buffering=0) as file:  # `ssl` reads only from a path
        file.write(chain_and_key)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


@cache
def _as_client(trusted: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    context.set_default_verify_paths()
    with suppress(ssl.SSLError, ValueError):  # with a damaged one, fewer servers are trusted
        context.load_verify_locations(cadata=trusted.decode())
    return context


class _Body:
    """A request's, whose start may be looked at before it is sent."""

    def __init__(self, client: Side) -> None:
        self._client = client
        self._read = bytearray()
        self.is_whole = False

    async def start(self, count: int) -> bytes:
        while len(self._read) < count and not self.is_whole:
            if self._client.http.they_are_waiting_for_100_continue:
                await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
            event = await self._client.next()
            if isinstance(event, h11.Data):
                self._read += event.data
            else:
                self.is_whole = True
        return bytes(self._read)

    async def pieces(self) -> AsyncIterator[bytes]:
        while piece := await self.start(1):
            self._read.clear()
            yield piece


class _Conversation:
    """One connection of the sandbox's, and the one to the server that goes with it."""

    def __init__(self, keyring: Keyring, line: Line, stream: Stream, secure: bool) -> None:
        self._keyring = keyring
        self._line = line
        self._client = Side(stream, h11.SERVER)
        self._secure = secure
        self._server: Side | None = None
        self._outbound = line.outbound
        # This machine has several names, and the certificate may have only the one that the user gave.
        self._host = keyring.sites_at(line.host, line.port)[0].host if is_localhost(line.host) else line.host
        self._secrets: set[str] = set()
        self._mask = Mask(())
        self._takes_cookies = True  # a session would let the sandbox act as the user, unasked

    async def run(self) -> None:
        await serve_requests(self._client, self._serve)

    async def _serve(self, request: h11.Request) -> None:
        try:
            await self._pass_on(request)
        except Unreadable as error:
            raise Unreachable(f"the answer of {self._host} cannot be searched for tokens: {error}") from None

    async def _pass_on(self, request: h11.Request) -> None:
        wire.refuse_two_lengths(request)
        if request.method in (b"CONNECT", b"TRACE") or not request.target.startswith(b"/"):
            raise h11.RemoteProtocolError("a host that has a token of yours takes only requests for a path")
        path, _, query = request.target.decode().partition("?")
        address, body = Address(self._host, self._line.port, path, self._secure), _Body(self._client)
        credentials = self._keyring.credentials_for(address)
        sent = [(name, self._keyring.echoes.get(value, value)) for name, value in wire.passed_on(request)]
        target, headers, used = put_in(request.target, sent, credentials)
        self._learn_secrets()
        self._takes_cookies = not any(each.held for each in used)
        if used and all(each.last_resort for each in used) and await self._is_public(request, path, body):
            return
        if used:
            use = Use(
                client=self._line.client,
                address=address,
                method=request.method.decode(),
                query=query,
                headers=list(request.headers),
                credentials=used,
                is_forge=self._keyring.is_forge(address.host, address.port),
                body_start=body.start,
            )
            for inspect in self._keyring.inspectors:
                with cancelled_by_hangup(self._line.client):
                    await inspect(use)
            target, headers, _ = put_in(
                request.target, sent, [await self._with_secret(each) for each in used]
            )
            self._learn_secrets()
            self._expect_echo(sent, headers)
        logins = self._keyring.logins
        if logins and request.method == b"POST" and logins.is_login_host(address.host, address.port):
            start = await body.start(oauth.LONGEST_MESSAGE)
            kind = wire.header(request, b"content-type")
            if body.is_whole and (fields := oauth.request_fields(kind, start)):
                fields = oauth.with_client_secret(fields, credentials)
                forward = partial(self._ask_for_tokens, request, target, headers)
                await self._say(await _to_the_end(logins.answer(address, fields, forward)))
                return
        await self._exchange(await self._send_head(request, target, headers), body)

    async def _is_public(self, request: h11.Request, path: str, body: _Body) -> bool:
        """Tries a read with no login, and passes the answer on unless it is a refusal."""
        is_audit = request.method == b"POST" and NPM_AUDIT.fullmatch(path)
        if request.method not in (b"GET", b"HEAD") and not is_audit:
            return False
        content = await body.start(_LONGEST_TRIAL)
        if not body.is_whole:
            return False
        headers = [each for each in wire.passed_on(request) if each[0].lower() != b"authorization"]
        server = await self._send_head(request, request.target, headers)
        if content:
            await server.send(h11.Data(content))
        await server.send(h11.EndOfMessage())
        head = await _final_head(server)
        if head.status_code in (101, 401, 403, 404):
            return False
        await self._pass_reply(server, head)
        return True

    async def _with_secret(self, credential: Credential) -> Credential:
        try:
            return await self._keyring.with_secret(credential)
        except UserError as error:
            raise Denied(f"there is no token from {credential.name}: {error}") from None

    def _expect_echo(self, sent: wire.Headers, swapped: wire.Headers) -> None:
        before, after = (
            [v for name, v in each if name.lower() == b"authorization"] for each in (sent, swapped)
        )
        if len(before) != 1 or self._takes_cookies or not after[0].startswith(b"Basic "):
            return
        if (masked := self._mask.whole(after[0])) != after[0]:
            self._keyring.echoes[masked] = before[0]

    def _learn_secrets(self) -> None:
        """Those that have been replaced are kept: a server may still repeat one."""
        secrets = self._secrets | self._keyring.secrets_at(self._host, self._line.port)
        if secrets != self._secrets:
            self._secrets, self._mask = secrets, Mask(secrets)

    # Towards the server

    async def _connected(self) -> Side:
        """The server may have hung up since its last answer, or while the request was held."""
        server, self._server = self._server, None
        is_open = _is_silent(self._outbound.socket)
        if server and is_open and server.is_done and not server.unparsed:
            server.http.start_next_cycle()
        else:
            if server or not is_open:
                self._outbound = await self._line.reconnect()
            server = Side(await self._secured(self._outbound), h11.CLIENT)
        self._server = server
        return server

    async def _secured(self, outbound: Outbound) -> Stream:
        if not self._secure:
            return Stream(outbound.socket)
        try:
            context = _as_client(self._keyring.tokens.trusted)
            return await TlsStream(outbound.socket, context, self._host).shake_hands()
        except OSError as error:
            why = getattr(error, "verify_message", None) or getattr(error, "reason", None) or describe(error)
            raise Unreachable(f"TLS with {self._host} failed: {why}") from None

    async def _send_head(self, request: h11.Request, target: bytes, headers: wire.Headers) -> Side:
        server = await self._connected()
        port, proxy = self._line.port, self._outbound.http_proxy
        authority = join_target(self._host, None if port == (443 if self._secure else 80) else port).encode()
        names = {name.lower() for name, _ in headers}
        gzip = b"gzip" in wire.header(request, b"accept-encoding").lower() and b"range" not in names
        replaced = (b"accept-encoding", b"expect", b"sec-websocket-extensions")
        headers = [
            (b"Host", authority),
            *(each for each in headers if each[0].lower() not in replaced),
            (b"Accept-Encoding", b"gzip" if gzip else b"identity"),
            *(wire.upgrade_headers(request) if _is_websocket(request) else []),
            *(proxy.headers if proxy else []),
        ]
        try:
            url = b"http://" + authority + target if proxy else target
            await server.send(h11.Request(method=request.method, target=url, headers=headers))
        except h11.LocalProtocolError:  # its message would quote the token
            raise Unreachable("the token has characters that cannot be sent") from None
        return server

    async def _pass_body(self, server: Side, body: _Body) -> None:
        """Ends only when the client leaves, or sends its next request early."""
        more_to_come = False
        try:
            async for piece in body.pieces():
                await server.send(h11.Data(piece))
            await server.send(h11.EndOfMessage())
            next_request = await self._client.stream.receive()
            self._client.http.receive_data(next_request)
            more_to_come = bool(next_request)
        except asyncio.CancelledError:
            more_to_come = True
            raise
        finally:
            if not more_to_come:  # the server should learn that the client has left, and stop its work
                with suppress(OSError):
                    server.socket.shutdown(socket.SHUT_WR)

    # Back into the sandbox

    async def _exchange(self, server: Side, body: _Body) -> None:
        # Both at once: a server may answer before it has read the whole request.
        async with alongside(self._pass_body(server, body)):
            head = await _final_head(server)
            if head.status_code != 101:
                await self._pass_reply(server, head)
                return
        if not _is_websocket(head):
            raise Unreadable("it goes on in another protocol")
        await self._client.send(self._masked(head, wire.passed_on(head) + wire.upgrade_headers(head)))
        await self._pass_websocket(server)

    async def _pass_reply(self, server: Side, head: h11.Response) -> None:
        unpacker = Unpacker(wire.header(head, b"content-encoding"))
        headers = _for_unpacked(head) if unpacker.is_needed else wire.passed_on(head)
        headers = [each for each in headers if self._takes_cookies or each[0].lower() != b"set-cookie"]
        await self._client.send(self._masked(head, headers))
        async for piece in _unpacked_body(server, unpacker):
            if data := self._mask.feed(piece):
                await self._client.send(h11.Data(data))
        if data := self._mask.finish():
            await self._client.send(h11.Data(data))
        await self._client.send(h11.EndOfMessage())

    async def _pass_websocket(self, server: Side) -> None:
        client, frames = self._client, WebSocketMask(self._mask)

        async def outward() -> None:
            with suppress(OSError):
                data = client.unparsed or await client.stream.receive()
                while data:
                    await server.stream.send(data)
                    data = await client.stream.receive()
                server.socket.shutdown(socket.SHUT_WR)

        async with alongside(outward()):
            data = server.unparsed or await server.stream.receive()
            while data:
                await client.stream.send(b"".join(frames.feed(data)))
                data = await server.stream.receive()

    def _masked(self, head: Any, headers: wire.Headers) -> h11.Event:
        hide = self._mask.whole
        shown = [(hide(name), hide(value)) for name, value in headers]
        event: h11.Event = type(head)(status_code=head.status_code, reason=hide(head.reason), headers=shown)
        return event

    # A request for tokens, which is read and answered whole

    async def _ask_for_tokens(
        self, request: h11.Request, target: bytes, headers: wire.Headers, fields: Fields
    ) -> Answer:
        content = oauth.request_body(wire.header(request, b"content-type"), fields)
        headers = [each for each in headers if each[0].lower() not in _ABOUT_THE_BODY]
        self._learn_secrets()
        try:
            async with asyncio.timeout(_LOGIN_TIMEOUT):
                server = await self._send_head(
                    request, target, [*headers, (b"Content-Length", b"%d" % len(content))]
                )
                await server.send(h11.Data(content))
                await server.send(h11.EndOfMessage())
                head, body = await _final_head(server), b""
                async for piece in _unpacked_body(server, Unpacker(wire.header(head, b"content-encoding"))):
                    body += piece
                    if len(body) > oauth.LONGEST_MESSAGE:
                        raise Unreadable("it is too long")
        except OSError as error:
            raise Unreachable(f"{self._host} did not answer: {describe(error)}") from None
        return Answer(head.status_code, body, _for_unpacked(head))

    async def _say(self, answer: Answer) -> None:
        self._learn_secrets()
        headers = [*answer.headers, (b"Content-Length", b"%d" % len(answer.body))]
        await self._client.send(self._masked(h11.Response(status_code=answer.status, headers=[]), headers))
        if answer.body:
            await self._client.send(h11.Data(self._mask.whole(answer.body)))
        await self._client.send(h11.EndOfMessage())


def _for_unpacked(head: h11.Response) -> wire.Headers:
    return [each for each in wire.passed_on(head) if each[0].lower() not in _ABOUT_THE_BODY]


def _is_websocket(head: wire.Head) -> bool:
    return wire.header(head, b"upgrade").lower() == b"websocket"


def _is_silent(sock: socket.socket) -> bool:
    """Between two requests, a server that says anything is saying goodbye."""
    try:
        sock.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


async def _final_head(server: Side) -> Any:
    head = await from_server(server)
    while head.status_code < 200 and head.status_code != 101:
        head = await from_server(server)
    if head.status_code == 407:  # passed on, it would look like our own demand
        raise Unreachable("the user's proxy wants a login: it answered 407")
    return head


async def _unpacked_body(server: Side, unpacker: Unpacker) -> AsyncIterator[bytes]:
    while isinstance(event := await from_server(server), h11.Data):
        for piece in unpacker.feed(bytes(event.data)):
            yield piece
            await asyncio.sleep(0)  # a few bytes may unpack to very many
    unpacker.finish()


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A refresh that has been sent has spent the user's token, so its answer has to be waited for."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.exception()
        raise
