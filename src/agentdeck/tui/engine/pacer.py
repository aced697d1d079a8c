"""Decides when the screen is brought up to date. With nothing to show, it sets no timer."""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

_LEAST_GAP = 0.03  # between updates that no key of the user's caused
# Seconds of rest for each second of drawing, so that busy agents leave time for the keyboard.
_REST, _URGENT_REST = 10, 2


@dataclass
class Due:
    """What the next update has to cover."""

    everything: bool = False
    agents: set[str] = field(default_factory=set)
    urgent: bool = False


class Pacer:
    def __init__(self, update: Callable[[Due], None]) -> None:
        self.due: Due | None = None
        self._update = update
        self._timer: asyncio.TimerHandle | None = None
        self._soon: asyncio.Handle | None = None
        self._rested_at = self._urgently_rested_at = 0.0

    def user_acted(self) -> None:
        self._schedule(0).everything = True

    def agents_changed(self, keys: Collection[str] | None, urgent: bool = False) -> None:
        """None stands for the roster itself. What is urgent waits only in a flood of its like."""
        due = self._schedule((self._urgently_rested_at if urgent else self._rested_at) - time.monotonic())
        due.everything |= keys is None
        due.agents.update(keys or ())
        due.urgent |= urgent

    def _schedule(self, delay: float) -> Due:
        loop = asyncio.get_running_loop()
        if delay <= 0:
            self._soon = self._soon or loop.call_soon(self.run)
        elif not self._timer or self._timer.when() > loop.time() + delay:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(delay, self.run)
        self.due = self.due or Due()
        return self.due

    def run(self) -> None:
        for handle in filter(None, (self._timer, self._soon)):
            handle.cancel()
        due, self.due, self._timer, self._soon = self.due, None, None, None
        if due:
            began = time.thread_time()
            self._update(due)
            cost, now = time.thread_time() - began, time.monotonic()
            self._rested_at = now + max(_LEAST_GAP, cost * _REST)
            if due.urgent:
                self._urgently_rested_at = now + cost * _URGENT_REST
