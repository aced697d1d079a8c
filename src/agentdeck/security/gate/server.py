"""Serves the gate on a thread of its own. A held request is simply not replied to yet.

Its caller then sleeps in the kernel, while other requests go on. The user's answer arrives from the event
loop through a queue, and the request is run again. A signal that would end the caller withdraws the question.

If anything unexpected goes wrong, the gate closes, and all access through it fails.
"""

import errno
import logging
import os
import select
import signal
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from agentdeck.api.requests import Ruling
from agentdeck.security.gate import wire
from agentdeck.security.gate.access import Access, GatePolicy
from agentdeck.security.gate.mirror import Held, Mirror
from agentdeck.system.linux import procfs

# These end a held call even if handled. EINTR for any handled signal would fail
# the reads of every program that has a timer or children.
_ENDING_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_STOPPING_SIGNALS = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_SIGNAL_CHECK_MS = 100

log = logging.getLogger(__name__)


class _Waiting(Struct):
    request: wire.Request
    approved: frozenset[Access]  # what it may do once the user says yes
    withdraw: Callable[[], object]
    interrupted: bool = False  # the kernel says so only once, whatever the signal


class GateServer:
    def __init__(self, fuse: int, gate_policy: GatePolicy, owner: tuple[int, int]) -> None:
        self._fuse = fuse
        self._gate_policy = gate_policy
        self._mirror = Mirror(gate_policy, owner)
        self._waiting: dict[int, _Waiting] = {}
        self._answers: deque[tuple[int, Ruling]] = deque()
        self._wake = os.eventfd(0)
        self._closing = False
        os.set_blocking(fuse, False)
        self._thread = threading.Thread(target=self._run, name="gate", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Whatever is still held then fails."""
        self._closing = True
        os.eventfd_write(self._wake, 1)
        self._thread.join(timeout=5)  # it may hang on a network file system

    def _run(self) -> None:
        poll = select.poll()
        poll.register(self._fuse, select.POLLIN)
        poll.register(self._wake, select.POLLIN)
        buffer = memoryview(bytearray(wire.BUFFER_SIZE))
        try:
            while not self._closing:
                interrupted = [waiting for waiting in self._waiting.values() if waiting.interrupted]
                ready = dict(poll.poll(_SIGNAL_CHECK_MS if interrupted else None))
                for waiting in interrupted:
                    self._end_if_signalled(waiting)
                if self._wake in ready:
                    self._resume_answered()
                if self._fuse in ready:
                    with suppress(BlockingIOError, FileNotFoundError):  # withdrawn before we read it
                        self._receive(bytes(buffer[: os.readv(self._fuse, [buffer])]))
        except Exception as error:
            if getattr(error, "errno", None) != errno.ENODEV:  # unmounted
                log.exception("the file gate failed, and is closed")
        finally:
            os.close(self._fuse)
            self._mirror.close()

    def _receive(self, message: bytes) -> None:
        request = wire.parse(message)
        if request.op != wire.Op.INTERRUPT:
            self._serve(request, frozenset())
        elif waiting := self._waiting.get(request.arguments[0]):
            waiting.interrupted = True
            self._end_if_signalled(waiting)

    def _serve(self, request: wire.Request, approved: frozenset[Access]) -> None:
        try:
            reply = self._mirror.run(request, approved)
        except Held as held:
            withdraw = self._gate_policy.hold(
                held.access, lambda ruling: self._answer(request.unique, ruling)
            )
            self._waiting[request.unique] = _Waiting(request, approved | {held.access}, withdraw)
        except OSError as error:
            self._reply(request, error=error.errno or errno.EIO)
        except (OverflowError, ValueError):
            self._reply(request, error=errno.EINVAL)
        else:
            if reply is not None:
                self._reply(request, reply)

    def _answer(self, unique: int, ruling: Ruling) -> None:
        self._answers.append((unique, ruling))
        os.eventfd_write(self._wake, 1)

    def _resume_answered(self) -> None:
        os.eventfd_read(self._wake)
        while self._answers:
            unique, ruling = self._answers.popleft()
            if not (waiting := self._waiting.pop(unique, None)):
                continue
            if not ruling.allowed:
                self._reply(waiting.request, error=errno.EACCES)
                continue
            self._serve(waiting.request, waiting.approved)
            if again := self._waiting.get(unique):
                again.interrupted = waiting.interrupted

    def _end_if_signalled(self, waiting: _Waiting) -> None:
        with suppress(OSError):
            signals = procfs.signals(waiting.request.thread)
            harmless = signals.ignored | _STOPPING_SIGNALS | (signals.handled - _ENDING_SIGNALS)
            if signals.pending <= harmless:
                return
        del self._waiting[waiting.request.unique]
        waiting.withdraw()
        self._reply(waiting.request, error=errno.EINTR)

    def _reply(self, request: wire.Request, body: bytes = b"", error: int = 0) -> None:
        with suppress(FileNotFoundError):  # the caller is gone
            os.writev(self._fuse, [wire.reply_header(request.unique, len(body), error), body])
