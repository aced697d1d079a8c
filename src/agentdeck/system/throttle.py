"""Keeps a flood of changes from causing a flood of work.

A `RateLimit` only keeps accounts: it says how long to wait. A `Throttle` adds the timer.
"""

import asyncio
import time
from collections.abc import Callable


class RateLimit:
    """Each turn earns a rest, of `gap` seconds unless the turn says otherwise.

    The first `burst` turns need not wait. Where rests differ, `credit` is how many seconds may be owed.
    """

    def __init__(
        self,
        *,
        gap: float = 0.0,
        burst: int = 1,
        credit: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._gap = gap
        self._credit = credit + (burst - 1) * gap
        self._clock = clock
        self._rested_at = 0.0

    def delay(self) -> float:
        """Seconds until the next turn; never more than the last turn's rest."""
        return max(0.0, self._rested_at - self._credit - self._clock())

    def take_turn(self, rest: float | None = None) -> None:
        now = self._clock()
        owed = min(max(self._rested_at - now, 0.0), self._credit)
        self._rested_at = now + owed + (self._gap if rest is None else rest)


class Throttle:
    """Calls `action` on the event loop, once for any number of requests. Unasked, it sets no timer.

    The action takes its turn of `limit` itself, since only it knows whether it did any work, and how much.
    """

    def __init__(self, action: Callable[[], object], limit: RateLimit | None = None) -> None:
        self.limit = limit or RateLimit()
        self._action = action
        self._timer: asyncio.TimerHandle | None = None

    @property
    def pending(self) -> bool:
        return self._timer is not None

    def request(self, delay: float = 0.0) -> None:
        """Asks for a call in `delay` seconds, or when the limit allows. Of two requests the earlier holds."""
        loop = asyncio.get_running_loop()
        due = loop.time() + max(delay, self.limit.delay())
        if self._timer is None or due < self._timer.when():
            self.cancel()
            self._timer = loop.call_at(due, self._run)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _run(self) -> None:
        self._timer = None
        self._action()
