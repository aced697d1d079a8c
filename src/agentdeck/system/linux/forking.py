"""Runs a function in a forked child.

Only a single-threaded process may enter a user namespace, and it cannot come back. A fork is such a
process, costs a tenth of a new interpreter, and runs the code that this process started with, even
after an upgrade. The function must not import, log, or take a lock that another thread may hold.
"""

import gc
import json
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NoReturn

_MAX_REPORT_BYTES = 1 << 16
_MAX_DESCRIPTORS = 253  # the kernel's limit for one message
_CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
# A terminal, `timeout` and a shutdown send these to a whole group. They are the parent's to act on, so a
# child ignores them. It has to end when its work is done or its parent has gone.
GROUP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Report:
    """The child's line to its parent. It closes when the child exits or executes a program."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def send(self, value: object = None, descriptors: Sequence[int] = ()) -> None:
        socket.send_fds(self._channel, [json.dumps({"value": value}).encode()], descriptors)

    def wait_until_closed(self) -> None:
        """By the parent, or by its death."""
        self._channel.recv(1)


class Forked:
    """Starts `function`. Of the parent's descriptors it has only `keep` and the standard three."""

    def __init__(self, function: Callable[[Report], None], keep: Collection[int] = ()) -> None:
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
            if not self.pid:
                _be_child(function, theirs, keep)

    def receive(self) -> tuple[Any, list[int]]:
        """The next report. Raises what the child raised, as OSError, or EOFError if there is no more."""
        data, descriptors, _, _ = socket.recv_fds(self._channel, _MAX_REPORT_BYTES, _MAX_DESCRIPTORS)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if not data:
            raise EOFError
        report = json.loads(data)
        if "error" in report:
            raise OSError(*report["error"])
        return report["value"], descriptors

    def close(self) -> None:
        self._channel.close()


def call_in_child(
    function: Callable[[Report], None],
    keep: Collection[int] = (),
    meanwhile: Callable[[], None] | None = None,
) -> tuple[Any, list[int]]:
    """For a function that reports once and returns. The parent spends the wait on `meanwhile`."""
    child = Forked(function, keep)
    try:
        if meanwhile:
            meanwhile()
        return child.receive()
    except EOFError:
        raise OSError("a helper process died") from None
    finally:
        child.close()
        reap_later(child.pid)


def reap_later(pid: int) -> None:
    """A fork's exit takes a millisecond or two, which nobody need wait for."""
    threading.Thread(target=os.waitpid, args=(pid, 0), name="reaper").start()


def _be_child(function: Callable[[Report], None], channel: socket.socket, keep: Collection[int]) -> NoReturn:
    status = 1
    try:
        gc.disable()  # a collected file object would close a number that has been reused
        signal.set_wakeup_fd(-1)
        for number in _CATCHABLE_SIGNALS:
            signal.signal(number, signal.SIG_IGN if number in GROUP_SIGNALS else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _close_all_but({*keep, channel.fileno()})
        function(Report(channel))
        status = 0
    except BaseException as error:
        known = isinstance(error, OSError) and error.errno is not None
        details = [error.errno, error.strerror, error.filename] if known else [repr(error)]  # type: ignore[attr-defined]
        with suppress(OSError):
            channel.send(json.dumps({"error": details}, default=os.fsdecode).encode())
    finally:
        os._exit(status)


def _close_all_but(keep: Collection[int]) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in keep:
            with suppress(OSError):  # one of them was the listing's own
                os.close(descriptor)
