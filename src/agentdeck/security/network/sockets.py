"""Non-blocking sockets on the event loop. asyncio's streams would keep `splice` from the descriptor."""

import asyncio
import os
import select
import socket
import struct
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from agentdeck.security.policy.hosts import AddressClass, address_class
from agentdeck.system.files import socket_address

T = TypeVar("T")

CHUNK = 64 * 1024
CONNECT_TIMEOUT = 30
_HEAD_START = 0.25  # that one address gets before the next is tried too (RFC 8305)
_LINGER = 2
_WATCH_SECONDS = 0.1


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def prepare(sock: socket.socket, *, loopback: bool = True) -> socket.socket:
    sock.setblocking(False)
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if loopback:  # where BBR is the default, its pacing only costs time here
            with suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    return sock


def listen(sock: socket.socket, address: str, port: int) -> socket.socket:
    """Closes the socket if it fails. Connections inherit its options."""
    try:
        prepare(sock)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        sock.listen(socket.SOMAXCONN)
    except OSError:
        sock.close()
        raise
    return sock


def listen_at(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(path) as address:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def reset_on_close(sock: socket.socket) -> None:
    """The peer then sees an error, and cannot take a cut stream for a whole one."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def describe(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    return os.strerror(error.errno) if error.errno else str(error) or "timed out"


async def receive(sock: socket.socket, limit: int = CHUNK) -> bytes:
    await asyncio.sleep(0)  # sock_recv does not yield while there is data, so a flood would own the loop
    return await asyncio.get_running_loop().sock_recv(sock, limit)


async def receive_exactly(sock: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        if not (more := await receive(sock, count - len(data))):
            raise ConnectionError("it closed the connection")
        data += more
    return bytes(data)


async def send(sock: socket.socket, data: bytes) -> None:
    await asyncio.get_running_loop().sock_sendall(sock, data)


async def send_last(sock: socket.socket, data: bytes) -> None:
    """Closing a socket with unread input resets it, which could destroy this answer on its way."""
    with suppress(OSError):
        async with asyncio.timeout(_LINGER):
            await send(sock, data)
            sock.shutdown(socket.SHUT_WR)
            while await receive(sock):
                pass


async def peek(sock: socket.socket) -> bytes:
    """The next byte, which stays unread; empty at the end of the stream."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(sock.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sock.fileno())
    return sock.recv(1, socket.MSG_PEEK)


@contextmanager
def cancelled_by_hangup(sock: socket.socket) -> Iterator[None]:
    """Cancels the current task if the peer leaves, however much of its input is still unread."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def hung_up() -> None:
        loop.remove_reader(watcher.fileno())
        task.cancel()

    with select.epoll() as watcher:
        watcher.register(sock, select.EPOLLRDHUP)
        loop.add_reader(watcher.fileno(), hung_up)
        try:
            yield
        finally:
            loop.remove_reader(watcher.fileno())


@asynccontextmanager
async def alongside(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Runs `work` during the block. It has let go of its sockets by the time the block ends."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def unless(is_over: Callable[[], bool], work: Coroutine[Any, Any, T]) -> T | None:
    """The result of `work`, or None if `is_over` comes true first. For what the kernel does not announce."""
    async with alongside(work) as task:
        while not (await asyncio.wait([task], timeout=_WATCH_SECONDS))[0]:
            if is_over():
                return None
        return task.result()


async def connect(addresses: Sequence[str], port: int) -> socket.socket:
    """A connection to whichever of these numeric addresses answers first."""
    untried = list(addresses)
    attempts: list[asyncio.Task[socket.socket]] = []
    winner = None
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            while untried or not all(attempt.done() for attempt in attempts):
                if untried:
                    attempts.append(asyncio.create_task(_connect_one(untried.pop(0), port)))
                await asyncio.wait(
                    [attempt for attempt in attempts if not attempt.done()],
                    timeout=_HEAD_START if untried else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if winner := next((a for a in attempts if a.done() and not a.exception()), None):
                    return winner.result()
        return attempts[0].result()  # raises its error
    finally:
        for attempt in attempts:
            if attempt is not winner:
                attempt.cancel()
                attempt.add_done_callback(_discard)


def _discard(attempt: asyncio.Task[socket.socket]) -> None:
    if not attempt.cancelled() and not attempt.exception():
        attempt.result().close()


async def _connect_one(address: str, port: int) -> socket.socket:
    sock = prepare(
        socket.socket(family_of(address)), loopback=address_class(address) is AddressClass.LOOPBACK
    )
    try:
        await asyncio.get_running_loop().sock_connect(sock, (address, port))
    except BaseException:
        sock.close()
        raise
    return sock
