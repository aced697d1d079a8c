"""Serves the gate on a thread of its own. A held request is simply not replied to yet.

Its caller then sleeps in the kernel, while other requests go on. The user's answer arrives from the event
loop through a queue, and the request is run again. A signal that would end the caller withdraws the question.
A request for a lock that another has waits in the same way, and is tried again at intervals.

If anything unexpected goes wrong, the gate closes, and all access through it fails.
"""

import errno
import logging
import os
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from agentdeck.api.requests import Ruling
from agentdeck.security.gate import wire
from agentdeck.security.gate.access import Access, GatePolicy
from agentdeck.security.gate.cache import KernelCache
from agentdeck.security.gate.checks import Held
from agentdeck.security.gate.detours import LOCKING, Detour, Detours
from agentdeck.security.gate.mirror import Mirror
from agentdeck.security.gate.open_files import Later
from agentdeck.security.gate.places import Places
from agentdeck.security.gate.wire import Op
from agentdeck.security.policy.boundaries import within_any
from agentdeck.system.linux import procfs
from agentdeck.system.linux.libc import syscall

# These end a held call even if handled. EINTR for any handled signal would fail
# the reads of every program that has a timer or children.
_ENDING_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_STOPPING_SIGNALS = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_SIGNAL_CHECK_MS = 100
_LOCK_RETRY_MS = 10
_BURST = 32  # requests in a row, before it looks for other news
_CLONE_FS = 0x200
_OPEN, _OPENDIR, _RELEASE, _RELEASEDIR = map(int, (Op.OPEN, Op.OPENDIR, Op.RELEASE, Op.RELEASEDIR))
_RENAMES = (Op.RENAME, Op.RENAME2)

log = logging.getLogger(__name__)

Step = Callable[[], bytes | None]


class _Waiting(Struct):
    request: wire.Request
    approved: frozenset[Access]  # what it may do once the user says yes
    withdraw: Callable[[], object] | None = None  # if it waits for the user
    retry: Step | None = None  # if it waits for a lock
    detour: Detour | None = None  # if it is a lookup that waits in the place of a change
    may_detour: bool = True
    interrupted: bool = False  # the kernel says so only once, whatever the signal


class GateServer:
    def __init__(self, fuse: int, gate_policy: GatePolicy, owner: tuple[int, int], places: Places) -> None:
        self._fuse = fuse
        self._gate_policy = gate_policy
        self._cache = KernelCache(fuse)
        self._mirror = Mirror(gate_policy, owner, places, self._cache)
        self._detours = Detours(self._mirror.names.nodes)
        self._waiting: dict[int, _Waiting] = {}
        self._errands: deque[Callable[[], None]] = deque()  # from other threads
        self._wake = os.eventfd(0)
        self._buffer = bytearray(wire.BUFFER_SIZE)
        self._retried_at = 0.0
        self._closing = False
        self._unlocked: list[str] = []
        os.set_blocking(fuse, False)
        gate_policy.on_change(partial(self._soon, self._mirror.follow_policy))
        self._thread = threading.Thread(target=self._run, name="gate", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Whatever is still held then fails."""
        self._closing = True
        os.eventfd_write(self._wake, 1)
        self._thread.join(timeout=5)  # it may hang on a network file system

    def keep_unlocked(self, directory: str) -> None:
        """Fails the changes in it that are held under a directory's lock, which a mount there needs."""

        def begin() -> None:
            self._unlocked.append(directory)
            for waiting in list(self._waiting.values()):
                if waiting.withdraw and self._blocks_a_mount(waiting):
                    waiting.withdraw()
                    self._fail(waiting, errno.ESTALE)

        self._soon(begin)

    def _blocks_a_mount(self, waiting: _Waiting) -> bool:
        paths = (access.path for access in waiting.approved)
        return waiting.request.op in LOCKING and any(within_any(path, self._unlocked) for path in paths)

    def _soon(self, errand: Callable[[], None]) -> None:
        self._errands.append(errand)
        os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        try:
            syscall("unshare", _CLONE_FS)  # for a umask of its own
            self._serve_until_closed()
        except Exception as error:
            if getattr(error, "errno", None) != errno.ENODEV:  # unmounted
                log.exception("the file gate failed, and is closed")
        finally:
            with suppress(OSError):
                self._refuse_the_rest()
            os.close(self._fuse)
            self._mirror.close()
            self._cache.close()

    def _serve_until_closed(self) -> None:
        poll, events = select.poll(), None
        poll.register(self._fuse, select.POLLIN)
        poll.register(self._wake, select.POLLIN)
        while not self._closing:
            if not events and self._cache.events:
                poll.register(events := self._cache.events.fileno(), select.POLLIN)
            ready = poll.poll(self._patience() if self._waiting else None)
            if len(ready) != 1 or ready[0][0] != self._fuse:
                self._take_news(dict(ready))
            self._receive_some()
            if self._waiting:
                self._look_after_the_waiting()
            self._cache.send_names(self._is_locked)

    def _take_news(self, ready: dict[int, int]) -> None:
        if self._cache.events and self._cache.events.fileno() in ready:
            self._mirror.names.catch_up()
        if self._wake in ready:
            os.eventfd_read(self._wake)
            while self._errands:
                self._errands.popleft()()

    def _receive_some(self) -> None:
        """A search opens and closes thousands of files and directories, so those requests are not parsed."""
        fuse, buffer, mirror = self._fuse, self._buffer, self._mirror
        buffers, glance = [buffer], wire.GLANCE.unpack_from
        for _ in range(_BURST):
            try:
                size = os.readv(fuse, buffers)
                op, unique, node, thread, first = glance(buffer)
                if op in (_RELEASE, _RELEASEDIR):
                    (mirror.release if op == _RELEASE else mirror.release_listing)(first)
                    os.write(fuse, wire.DONE.pack(wire.DONE.size, 0, unique))
                elif (op == _OPEN and (opened := mirror.open_quickly(node, first & 0xFFFFFFFF, thread))) or (
                    op == _OPENDIR and (opened := mirror.list_quickly(node, thread))
                ):
                    os.write(fuse, wire.OPENED.pack(wire.OPENED.size, 0, unique, *opened))
                else:
                    self._receive(wire.parse(bytes(memoryview(buffer)[:size])))
                    return
            except (BlockingIOError, FileNotFoundError):  # none is left, or it has been withdrawn
                return

    def _receive(self, request: wire.Request) -> None:
        if request.op == Op.INTERRUPT:
            if waiting := self._waiting.get(request.arguments[0]):
                waiting.interrupted = True
        elif detour := self._detours.to_hold(request):
            self._hold(_Waiting(request, frozenset(), detour=detour), detour.access)
        elif not (detour := self._detours.end(request)):
            self._serve(_Waiting(request, frozenset()))
        elif detour.outcome:
            self._reply(request, error=detour.outcome)
        else:
            approved = frozenset([detour.access] if detour.outcome == 0 else [])
            self._serve(_Waiting(request, approved, may_detour=False))

    def _hold(self, waiting: _Waiting, access: Access) -> None:
        unique = waiting.request.unique
        self._waiting[unique] = waiting
        waiting.approved |= {access}
        if self._blocks_a_mount(waiting):
            self._fail(waiting, errno.ESTALE)
            return
        waiting.withdraw = self._gate_policy.hold(
            access, lambda ruling: self._soon(partial(self._resume, unique, ruling))
        )

    def _serve(self, waiting: _Waiting, step: Step | None = None) -> None:
        request = waiting.request
        self._waiting.pop(request.unique, None)
        waiting.withdraw = waiting.retry = None
        try:
            reply = step() if step else self._mirror.run(request, waiting.approved)
        except Held as held:
            if waiting.may_detour and self._detours.begin(request, held.access):
                self._reply(request, error=errno.ESTALE)
            else:
                self._hold(waiting, held.access)
        except Later as later:
            self._waiting[request.unique] = waiting
            if later.stale is None:
                waiting.retry = later.step
            else:
                self._mirror.names.catch_up()
                go_on = partial(self._serve, waiting, later.step)
                self._cache.drop_pages(later.stale, partial(self._soon, go_on))
        except OSError as error:
            self._reply(request, error=error.errno or errno.EIO)
        except (OverflowError, ValueError):
            self._reply(request, error=errno.EINVAL)
        else:
            if reply is not None:
                self._reply(request, reply)

    def _resume(self, unique: int, ruling: Ruling) -> None:
        if waiting := self._waiting.get(unique):
            # After ESTALE the kernel walks the path once more, and so finds what has been mounted on it.
            self._conclude(waiting, 0 if ruling.allowed else errno.ESTALE if ruling.again else errno.EACCES)

    def _conclude(self, waiting: _Waiting, error: int) -> None:
        """A lookup has to succeed in any case, or the kernel would detach the mounts below it."""
        if waiting.detour:
            self._detours.settle(waiting.detour, error)
        if error and not waiting.detour:
            self._fail(waiting, error)
        else:
            self._serve(waiting)

    def _patience(self) -> int | None:
        if any(waiting.retry for waiting in self._waiting.values()):
            return _LOCK_RETRY_MS
        return _SIGNAL_CHECK_MS if any(waiting.interrupted for waiting in self._waiting.values()) else None

    def _look_after_the_waiting(self) -> None:
        is_due = time.monotonic() - self._retried_at >= _LOCK_RETRY_MS / 2000
        if is_due:
            self._retried_at = time.monotonic()
        for waiting in list(self._waiting.values()):
            if waiting.retry and waiting.interrupted:  # the kernel restarts the call if the program wants
                self._fail(waiting, errno.EINTR)
            elif waiting.retry and is_due:
                self._serve(waiting, waiting.retry)
            elif waiting.withdraw and waiting.interrupted and is_due and _is_ending(waiting.request.thread):
                waiting.withdraw()
                self._conclude(waiting, errno.EINTR)

    def _is_locked(self, directory: int) -> bool:
        requests = [
            waiting.request for waiting in self._waiting.values() if waiting.withdraw and not waiting.detour
        ]
        return any(
            request.node == directory or (request.op in _RENAMES and request.arguments[0] == directory)
            for request in requests
        )

    def _refuse_the_rest(self) -> None:
        """A notice on its way keeps the connection open, and may be waiting for one of these."""
        for waiting in list(self._waiting.values()):
            self._fail(waiting, errno.ENOTCONN)
        while not self._cache.finish():
            with suppress(BlockingIOError, FileNotFoundError):
                while os.readv(self._fuse, [self._buffer]):
                    unique = wire.GLANCE.unpack_from(self._buffer)[1]
                    os.write(self._fuse, wire.reply_header(unique, 0, errno.ENOTCONN))

    def _fail(self, waiting: _Waiting, error: int) -> None:
        del self._waiting[waiting.request.unique]
        self._reply(waiting.request, error=error)

    def _reply(self, request: wire.Request, body: bytes = b"", error: int = 0) -> None:
        with suppress(FileNotFoundError):  # the caller is gone
            os.writev(self._fuse, [wire.reply_header(request.unique, len(body), error), body])


def _is_ending(thread: int) -> bool:
    with suppress(OSError):
        signals = procfs.signals(thread)
        harmless = signals.ignored | _STOPPING_SIGNALS | (signals.handled - _ENDING_SIGNALS)
        return not signals.pending <= harmless
    return True
