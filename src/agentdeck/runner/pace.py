"""Keeps an agent from making the runner do something without end."""

import time


class Pace:
    """Allows `burst` turns at once, and after that one in every `gap` seconds."""

    def __init__(self, *, burst: int, gap: float) -> None:
        self._gap = gap
        self._credit = (burst - 1) * gap
        self._rested_at = 0.0

    def delay(self) -> float:
        """Seconds until the next turn; never more than the gap."""
        return max(0.0, self._rested_at - self._credit - time.monotonic())

    def take_turn(self) -> None:
        now = time.monotonic()
        self._rested_at = min(max(self._rested_at, now), now + self._credit) + self._gap
