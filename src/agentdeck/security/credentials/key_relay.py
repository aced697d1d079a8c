"""Takes a model request in plain HTTP, puts the real key in, and sends it to that key's provider alone.

No TLS is intercepted: the agent was given an http:// address of the runner, and the TLS is the runner's own.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache, partial
from urllib.parse import urlsplit

import h11

from agentdeck.security.credentials.secrets import KeyRoute
from agentdeck.security.network import http_wire as wire
from agentdeck.security.network.gateway import Gateway, Unreachable
from agentdeck.security.network.http import Side, exchange, serve_requests
from agentdeck.security.network.sockets import CHUNK, CONNECT_TIMEOUT, alongside, receive, send
from agentdeck.security.policy.hosts import normalise_host

# Only these: a provider may repeat any other header, or the body, in its answer.
_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")


async def serve_key_relay(gateway: Gateway, routes: Mapping[str, KeyRoute], sock: socket.socket) -> None:
    await serve_requests(sock, partial(_relay, gateway, routes))


def with_real_keys(headers: wire.Headers, keys: Mapping[str, str]) -> wire.Headers:
    real = {
        f"{scheme}{placeholder}".encode(): f"{scheme}{key.strip()}".encode()
        for placeholder, key in keys.items()
        for scheme in ("", "Bearer ")
    }
    return [
        (name, real.get(value, value) if name.lower() in _KEY_HEADERS else value) for name, value in headers
    ]


async def _relay(
    gateway: Gateway, routes: Mapping[str, KeyRoute], client: Side, request: h11.Request
) -> None:
    name, slash, rest = request.target.removeprefix(b"/").partition(b"/")
    if request.method in (b"CONNECT", b"TRACE") or not (route := routes.get(name.decode())):
        raise h11.RemoteProtocolError("this address serves only the agent's model requests", 404)
    try:
        url = urlsplit(route.url)
        secure = url.scheme != "http"
        host, port = normalise_host(url.hostname or ""), url.port or (443 if secure else 80)
    except ValueError:
        raise Unreachable("the model's base URL is not valid") from None
    destination = wire.Destination(host, port, (url.path.rstrip("/").encode() + slash + rest) or b"/")
    async with (
        gateway.open(client.socket, host, port, plain=not secure) as outbound,
        AsyncExitStack() as stack,
    ):
        outgoing = wire.request_for(
            request, destination, outbound.http_proxy, default_port=443 if secure else 80
        )
        try:
            headers = with_real_keys(outgoing.headers.raw_items(), route.keys)
            outgoing = h11.Request(method=outgoing.method, target=outgoing.target, headers=headers)
        except h11.LocalProtocolError:  # its message would quote the key
            raise Unreachable("the API key has characters that cannot be sent") from None
        line = (
            await stack.enter_async_context(_encrypted(outbound.socket, host)) if secure else outbound.socket
        )
        server = Side(line, h11.CLIENT)
        await server.send(outgoing)
        await exchange(client, server, request)


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    with suppress(KeyError, OSError):  # the agent itself would have trusted these
        context.load_verify_locations(os.environ["NODE_EXTRA_CA_CERTS"])
    return context


@asynccontextmanager
async def _encrypted(sock: socket.socket, host: str) -> AsyncIterator[socket.socket]:
    """A plain socket whose traffic crosses `sock` in TLS."""
    try:
        reader, writer = await asyncio.open_connection(
            sock=sock.dup(), ssl=_tls(), server_hostname=host, ssl_handshake_timeout=CONNECT_TIMEOUT
        )
    except OSError as error:
        raise Unreachable(f"TLS with {host} failed: {getattr(error, 'verify_message', error)}") from None
    plain, inner = socket.socketpair()

    async def outward() -> None:
        with suppress(OSError):
            while data := await receive(inner):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def inward() -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                await send(inner, data)
        inner.shutdown(socket.SHUT_WR)

    with plain, inner:
        plain.setblocking(False)
        inner.setblocking(False)
        try:
            async with alongside(outward()), alongside(inward()):
                yield plain
        finally:
            writer.transport.abort()
