"""Lets a thread that is blocked in `waitpid` hear of readable descriptors too.

Waiting for both with a signalfd takes four syscalls for each stop of a traced thread. This takes one.
"""

import select
import signal
import threading

_RING_AGAIN_SECONDS = 0.001  # a signal that comes just before the `waitpid` does not interrupt it


class Doorbell:
    """Make it on the main thread."""

    def __init__(self) -> None:
        self.is_ringing = False
        self._descriptors = select.epoll()
        self._answered = threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: None)
        threading.Thread(target=self._ring, args=[threading.get_ident()], daemon=True).start()

    def watch(self, descriptor: int) -> None:
        self._descriptors.register(descriptor, select.EPOLLIN)

    def unwatch(self, descriptor: int) -> None:
        self._descriptors.unregister(descriptor)

    def ready(self, *, wait: bool) -> list[tuple[int, int]]:
        """At most one descriptor, with its events: dealing with it may close others."""
        return self._descriptors.poll(-1 if wait else 0, maxevents=1)

    def answered(self) -> None:
        self.is_ringing = False
        self._answered.set()

    def _ring(self, waiter: int) -> None:
        while select.select([self._descriptors], [], []):
            self._answered.clear()
            while not self._answered.is_set():
                self.is_ringing = True
                signal.pthread_kill(waiter, signal.SIGUSR1)
                self._answered.wait(_RING_AGAIN_SECONDS)
