"""Serves one HTTP client: CONNECT, and plain requests, each of which is checked on its own."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import h11

from agentdeck.security.network import http_wire as wire
from agentdeck.security.network.gateway import Denied, Gateway, Unreachable
from agentdeck.security.network.relay import copy, relay
from agentdeck.security.network.sockets import (
    alongside,
    describe,
    peek,
    reset_on_close,
    send,
)
from agentdeck.security.network.streams import Stream

IDLE_TIMEOUT = 300
_SPLICED_BODY = 1024 * 1024  # from this size on, speed is worth more than keeping the connection


class Side:
    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.socket = stream.socket
        self.http = h11.Connection(role, max_incomplete_event_size=wire.LONGEST_HEAD)

    async def next(self) -> Any:
        while (event := wire.next_event(self.http)) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.receive())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)

    @property
    def unparsed(self) -> bytes:
        return self.http.trailing_data[0]

    @property
    def is_done(self) -> bool:
        """Whether an exchange has ended, and another may follow."""
        return self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}


async def serve_http(sock: socket.socket, gateway: Gateway) -> None:
    client = Side(Stream(sock), h11.SERVER)
    await serve_requests(client, partial(_serve, gateway, client))


async def serve_requests(client: Side, serve: Callable[[h11.Request], Awaitable[None]]) -> None:
    request = None
    try:
        while isinstance(request := await asyncio.wait_for(client.next(), IDLE_TIMEOUT), h11.Request):
            await serve(request)
            if not client.is_done:
                break
            client.http.start_next_cycle()
        await client.stream.end()
        return
    except h11.RemoteProtocolError as error:
        status, why = error.error_status_hint, str(error)
    except Denied as error:
        status, why = 403, str(error)
    except Unreachable as error:
        status, why = 502, str(error)
    if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
        bodiless = isinstance(request, h11.Request) and request.method == b"HEAD"
        await client.stream.end(wire.refusal(status, why, with_body=not bodiless))
    else:
        reset_on_close(client.socket)


async def _serve(gateway: Gateway, client: Side, request: h11.Request) -> None:
    destination = wire.destination_of(request)
    plain = request.method != b"CONNECT"
    async with gateway.open(client.socket, destination.host, destination.port, plain=plain) as outbound:
        if plain:
            server = Side(Stream(outbound.socket), h11.CLIENT)
            await server.send(wire.request_for(request, destination, outbound.http_proxy))
            await _exchange(client, server, request)
        else:
            await send(client.socket, b"HTTP/1.1 200 Connection established\r\n\r\n")
            await send(outbound.socket, client.unparsed)
            await relay(client.socket, outbound.socket)


async def _exchange(client: Side, server: Side, request: h11.Request) -> None:
    # Both at once: a server may answer before it has read the whole request.
    async with alongside(_pass_request_body(client, server)) as upload:
        try:
            switched = await _pass_response(client, server, request)
        except Unreachable:
            if upload.done() and isinstance(error := upload.exception(), h11.RemoteProtocolError):
                raise error from None
            raise
    if switched:
        await send(client.socket, server.unparsed)
        await send(server.socket, client.unparsed)
        await relay(client.socket, server.socket)


async def _pass_request_body(client: Side, server: Side) -> None:
    more_to_come = False
    try:
        while isinstance(event := await client.next(), h11.Data):
            await server.send(event)
        await server.send(h11.EndOfMessage())
        more_to_come = bool(await peek(client.socket))
    except asyncio.CancelledError:
        more_to_come = True
        raise
    finally:
        if not more_to_come:  # the server should learn that the client has left, as it would with no proxy
            with suppress(OSError):
                server.socket.shutdown(socket.SHUT_WR)


async def _pass_response(client: Side, server: Side, request: h11.Request) -> bool:
    """Returns whether the connection has switched to another protocol."""
    while isinstance(head := await from_server(server), h11.InformationalResponse):
        switching = head.status_code == 101
        if switching or request.http_version != b"1.0":
            headers = wire.passed_on(head) + (wire.upgrade_headers(head) if switching else [])
            await client.send(
                h11.InformationalResponse(status_code=head.status_code, reason=head.reason, headers=headers)
            )
        if switching:
            return True
    if head.status_code == 407:  # passed on, it would look like our own demand
        raise Unreachable("the user's proxy wants a login: it answered 407")
    headers = wire.passed_on(head)
    length = next((int(value) for name, value in headers if name.lower() == b"content-length"), 0)
    spliced = length >= _SPLICED_BODY and request.method != b"HEAD" and head.status_code not in (204, 304)
    if spliced:  # h11 does not see that body, so it cannot find the start of another exchange
        headers.append((b"Connection", b"close"))
    await client.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=headers))
    if spliced:
        start = server.unparsed[:length]
        await send(client.socket, start)
        await copy(server.socket, client.socket, length - len(start))
        return False
    while isinstance(event := await from_server(server), h11.Data):
        await client.send(event)
    chunked = request.http_version != b"1.0"
    await client.send(event if chunked else h11.EndOfMessage())  # only chunks can be followed by trailers
    return False


async def from_server(server: Side) -> Any:
    """h11's own message is left out, since it may quote a token."""
    try:
        return await server.next()
    except h11.RemoteProtocolError:
        raise Unreachable("the server closed the connection, or its answer is not HTTP") from None
    except OSError as error:
        raise Unreachable(f"the server's answer broke off: {describe(error)}") from None
