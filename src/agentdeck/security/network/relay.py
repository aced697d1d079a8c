"""Moves bytes between sockets inside the kernel.

Most connections carry little, and are served on the event loop. One that brings a flood moves to a thread
until the flood pauses. There it costs fewer system calls, and no keystroke waits for it.
"""

import asyncio
import fcntl
import os
import select
import socket
import sys
import threading
from contextlib import ExitStack, suppress

from agentdeck.security.network.sockets import alongside, reset_on_close, send
from agentdeck.system.nofollow import closing_fd

_PIPE_SIZE = 256 * 1024
_ROUNDS = 8  # in one turn of the event loop, which also has keystrokes to echo
_FLOOD = 4 << 20  # bytes, after which a connection may move to a thread
_FLOOD_PIPE_SIZE = 1 << 20
_PAUSE_MILLISECONDS = 50
_threads = threading.BoundedSemaphore(2)  # each has a large pipe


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
    flood_at = limit - _FLOOD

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
            if count or not limit or limit < flood_at:
                paused.set_result(os.read(pipe_out, count))

    while limit > 0:
        if limit < flood_at:
            limit = await _copy_on_thread(source, sink, limit)
            flood_at = limit - _FLOOD
            continue
        paused: asyncio.Future[bytes] = loop.create_future()
        loop.add_reader(source.fileno(), move, paused)
        try:
            rest = await paused
        finally:
            loop.remove_reader(source.fileno())
        if rest:
            await send(sink, rest)


async def _copy_on_thread(source: socket.socket, sink: socket.socket, limit: int) -> int:
    """Until the source pauses, if a thread is free. Returns what is left of `limit`, or 0 at the end."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[int | OSError] = loop.create_future()

    def deliver(result: int | OSError) -> None:
        if not done.done():
            done.set_result(result)

    def work() -> None:
        try:
            loop.call_soon_threadsafe(deliver, _pump(source.fileno(), sink.fileno(), pipe, stop, limit))
        except OSError as error:
            loop.call_soon_threadsafe(deliver, error)

    if not _threads.acquire(blocking=False):
        return limit
    with ExitStack() as stack:
        stack.callback(_threads.release)
        try:
            pipe = [stack.enter_context(closing_fd(end)) for end in os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)]
            fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, _FLOOD_PIPE_SIZE)
            stop = stack.enter_context(closing_fd(os.eventfd(0)))
            thread = threading.Thread(target=work, name="relay")
            thread.start()
        except (OSError, RuntimeError):  # out of descriptors, pipe memory or threads
            return limit
        stack.callback(thread.join)  # it must not use a descriptor that has been closed
        stack.callback(os.eventfd_write, stop, 1)
        result = await done
    if isinstance(result, OSError):
        raise result
    return result


def _pump(source: int, sink: int, pipe: list[int], stop: int, limit: int) -> int:
    readable, writable = select.poll(), select.poll()
    readable.register(source, select.POLLIN)
    writable.register(sink, select.POLLOUT)
    for each in (readable, writable):
        each.register(stop, select.POLLIN)
    while limit > 0 and list(dict(readable.poll(_PAUSE_MILLISECONDS))) == [source]:
        try:
            count = os.splice(source, pipe[1], min(limit, _FLOOD_PIPE_SIZE), flags=os.SPLICE_F_NONBLOCK)
        except BlockingIOError:
            break
        limit = limit - count if count else 0
        while count:
            with suppress(BlockingIOError):
                count -= os.splice(pipe[0], sink, count, flags=os.SPLICE_F_NONBLOCK)
            if count and stop in dict(writable.poll()):
                return 0
    return limit
