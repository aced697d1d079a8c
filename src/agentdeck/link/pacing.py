"""How much may be on its way over a link, and whether what arrives has been held up. There is no I/O here."""

import sys
import time
from collections import deque
from typing import NamedTuple

LATE_SECONDS = 2.0
_LEAST_WINDOW, _MOST_WINDOW = 16 << 10, 4 << 20
_QUEUE_SECONDS = 0.025  # that bulk may make a key wait
_DRIFT = 0.001  # of one clock against another; far more than real ones have
_CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


def since_boot() -> float:
    """Unlike `time.monotonic`, it goes on while the machine sleeps."""
    return time.clock_gettime(_CLOCK)


class _Sent(NamedTuple):
    end: int
    time: float
    in_flight: int
    filled_window: bool


class Window:
    """Keeps the queues of ssh and the network short, since nothing can overtake what waits in them.

    Each confirmation shows the rate at which the link delivers. The window is what that rate carries in the
    quickest round trip and a little more, so it grows until a queue begins to form.
    """

    def __init__(self) -> None:
        self.sent = self.confirmed = 0  # bytes, in all
        self._size = 2 * _LEAST_WINDOW
        self._quickest = float("inf")
        self._unconfirmed: deque[_Sent] = deque()

    @property
    def room(self) -> int:
        """For the next piece. Several are on their way at a time, or the link would idle between them."""
        return min(self._size - (self.sent - self.confirmed), self._size // 4)

    @property
    def waiting_since(self) -> float | None:
        return self._unconfirmed[0].time if self._unconfirmed else None

    def send(self, size: int, now: float) -> None:
        self.sent += size
        self._unconfirmed.append(_Sent(self.sent, now, self.sent - self.confirmed, self.room <= 0))

    def confirm(self, total: int, now: float) -> None:
        passed = []
        while self._unconfirmed and self._unconfirmed[0].end <= total:
            passed.append(self._unconfirmed.popleft())
        if not passed:
            return
        last = passed[-1]
        self.confirmed, trip = last.end, max(now - last.time, 1e-6)
        filled_window = any(each.filled_window for each in passed)
        # So small a window makes no queue: the route itself has become longer.
        is_longer = filled_window and self._size == _LEAST_WINDOW
        self._quickest = trip if is_longer else min(self._quickest, trip)
        fitting = last.in_flight / trip * (self._quickest + max(_QUEUE_SECONDS, self._quickest / 2))
        if filled_window or fitting > self._size:
            self._size = int(min(max(fitting, _LEAST_WINDOW), _MOST_WINDOW))


class Lateness:
    """The two clocks need not agree: a frame is compared with the quickest one so far."""

    def __init__(self) -> None:
        self._quickest = float("inf")
        self._measured_at = 0.0

    def of(self, sent_at: float, now: float) -> float:
        taken = now - sent_at
        self._quickest = min(taken, self._quickest + (now - self._measured_at) * _DRIFT)
        self._measured_at = now
        return taken - self._quickest
