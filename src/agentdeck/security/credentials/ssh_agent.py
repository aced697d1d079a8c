"""Lends the user's ssh-agent: keys can be listed and used, but not read, added, removed or locked."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from agentdeck.security.network.sockets import cancelled_by_hangup, prepare, receive_exactly, send

_LIST_KEYS, _SIGN = 11, 13
_FAILURE = bytes([0, 0, 0, 1, 5])
_LONGEST_MESSAGE = 256 * 1024  # OpenSSH's own limit


async def serve_ssh_agent(
    agent_path: str, may_use: Callable[[socket.socket], Awaitable[bool]], client: socket.socket
) -> None:
    while True:
        message = await _read_message(client)
        answer = _FAILURE
        if message[4] in (_LIST_KEYS, _SIGN):
            with cancelled_by_hangup(client):
                if await may_use(client):
                    answer = await _ask_agent(agent_path, message)
        await send(client, answer)


async def _ask_agent(path: str, message: bytes) -> bytes:
    with prepare(socket.socket(socket.AF_UNIX)) as agent:
        try:
            await asyncio.get_running_loop().sock_connect(agent, path)
            await send(agent, message)
            return await _read_message(agent)
        except OSError:
            return _FAILURE


async def _read_message(sock: socket.socket) -> bytes:
    prefix = await receive_exactly(sock, 4)
    length = int.from_bytes(prefix)
    if not 0 < length <= _LONGEST_MESSAGE:
        raise ConnectionError("not an ssh-agent message")
    return prefix + await receive_exactly(sock, length)
