"""The runner's socket: takes messages from any number of clients, and keeps watchers informed."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure, Ok
from agentdeck.runner.listening import Listening
from agentdeck.runner.peer import Peer

Reply = Message | None  # None stands for Ok
Handler = Callable[[Peer, Message], Reply | Awaitable[Reply]]

_FAREWELL_SECONDS = 1.0

log = logging.getLogger(__name__)


class Server:
    def __init__(self, path: Path, handle: Handler, on_close: Callable[[Peer], None]) -> None:
        self.watchers: set[Peer] = set()
        self._path = path
        self._handle = handle
        self._on_close = on_close
        self._peers: set[Peer] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._listening: Listening | None = None

    async def start(self) -> None:
        self._listening = Listening(self._path, self._accept)

    def broadcast(self, message: Message) -> None:
        for peer in self.watchers:
            peer.when_ready(type(message), partial(peer.send, message))

    async def close(self) -> None:
        """Gives clients a moment to read the last messages. A frozen one is not waited for."""
        if self._listening:
            self._listening.close()
        for peer in self._peers:
            peer.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                while self._peers:
                    await asyncio.sleep(0.001)

    def _accept(self) -> Peer:
        return Peer(self._receive, self._forget)

    def _forget(self, peer: Peer) -> None:
        self._peers.discard(peer)
        self.watchers.discard(peer)
        self._on_close(peer)

    def _receive(self, peer: Peer, call: int, message: Message) -> None:
        self._peers.add(peer)
        try:
            reply = self._handle(peer, message)
        except Exception as error:
            reply = _failure(error)
        if inspect.isawaitable(reply):
            task = asyncio.create_task(self._reply_later(peer, call, reply))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif call:
            peer.send(reply or Ok(), call)

    async def _reply_later(self, peer: Peer, call: int, pending: Awaitable[Reply]) -> None:
        try:
            reply = await pending
        except Exception as error:
            reply = _failure(error)
        if call:
            peer.send(reply or Ok(), call)


def _failure(error: Exception) -> Failure:
    if not isinstance(error, UserError):
        log.error("could not handle a message", exc_info=error)
    return Failure(str(error) or type(error).__name__)
