"""Moves bytes between sockets inside the kernel."""

import asyncio
import fcntl
import os
import socket
import sys
import threading
from contextlib import suppress

from agentdeck.security.network.sockets import alongside, reset_on_close, send

_PIPE_SIZE = 256 * 1024
_ROUNDS = 8  # in one turn of the event loop, which also has keystrokes to echo


class _Pipe(threading.local):
    """All connections of an event loop share one pipe, which is empty whenever the loop has control.

    A pipe for each would soon spend the user's quota of pipe memory, and slow all their other programs.
    """

    ends: tuple[int, int] | None = None

    def open(self) -> tuple[int, int]:
        if self.ends is None:
            self.ends = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            with suppress(OSError):
                fcntl.fcntl(self.ends[1], fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        return self.ends


_pipe = _Pipe()


async def relay(one: socket.socket, other: socket.socket) -> None:
    """Both ways, until both have ended. An end is passed on as an end, and a failure as a reset."""
    try:
        async with alongside(_one_way(other, one)) as back, alongside(_one_way(one, other)) as forth:
            done, _ = await asyncio.wait([back, forth], return_when=asyncio.FIRST_EXCEPTION)
            for direction in done:
                direction.result()
    except BaseException:
        reset_on_close(one)
        reset_on_close(other)
        raise


async def _one_way(source: socket.socket, sink: socket.socket) -> None:
    await copy(source, sink)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def copy(source: socket.socket, sink: socket.socket, limit: int = sys.maxsize) -> None:
    """Until `source` ends or `limit` bytes have passed."""
    loop = asyncio.get_running_loop()
    pipe_out, pipe_in = _pipe.open()

    def move(paused: asyncio.Future[bytes]) -> None:
        """Ends `paused` with what the sink had no room for, or with nothing at the end."""
        nonlocal limit
        for _ in range(_ROUNDS):
            if paused.done():
                return
            try:
                count = os.splice(
                    source.fileno(), pipe_in, min(limit, _PIPE_SIZE), flags=os.SPLICE_F_NONBLOCK
                )
            except BlockingIOError:
                return
            except OSError as error:
                paused.set_exception(error)
                return
            limit = limit - count if count else 0
            with suppress(OSError):  # a lasting error comes up again when the rest is sent
                count -= os.splice(pipe_out, sink.fileno(), count, flags=os.SPLICE_F_NONBLOCK)
            if count or not limit:
                paused.set_result(os.read(pipe_out, count))

    while limit > 0:
        paused: asyncio.Future[bytes] = loop.create_future()
        loop.add_reader(source.fileno(), move, paused)
        try:
            rest = await paused
        finally:
            loop.remove_reader(source.fileno())
        if rest:
            await send(sink, rest)
