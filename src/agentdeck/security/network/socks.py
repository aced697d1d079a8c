"""Serves one SOCKS5 client."""

import asyncio
import socket
from collections.abc import Callable
from typing import TypeVar

from agentdeck.security.network import socks_wire as wire
from agentdeck.security.network.gateway import Denied, Gateway, Unreachable
from agentdeck.security.network.relay import relay
from agentdeck.security.network.sockets import receive, send, send_last
from agentdeck.security.network.socks_wire import Reply

T = TypeVar("T")

_HANDSHAKE_TIMEOUT = 60


async def serve_socks(client: socket.socket, gateway: Gateway) -> None:
    try:
        async with asyncio.timeout(_HANDSHAKE_TIMEOUT):
            methods, rest = await _read(client, wire.parse_greeting, b"")
            if wire.NO_AUTHENTICATION not in methods:
                await send_last(client, bytes([wire.VERSION, wire.NO_METHOD]))
                return
            await send(client, bytes([wire.VERSION, wire.NO_AUTHENTICATION]))
            host, port, early = await _read(client, wire.parse_request, rest)
        async with gateway.open(client, host, port) as outbound:
            await send(client, wire.encode_reply(Reply.SUCCEEDED))
            await send(outbound.socket, early)
            await relay(client, outbound.socket)
        return
    except wire.SocksError as error:
        reply = error.reply
    except Denied:
        reply = Reply.NOT_ALLOWED
    except Unreachable as error:
        refused = isinstance(error.__cause__, ConnectionRefusedError)
        reply = Reply.CONNECTION_REFUSED if refused else Reply.HOST_UNREACHABLE
    await send_last(client, wire.encode_reply(reply))


async def _read(client: socket.socket, parse: Callable[[bytes], T | None], data: bytes) -> T:
    while (message := parse(data)) is None:
        if not (more := await receive(client)):
            raise ConnectionError("the client left")
        data += more
    return message
