"""Decides when the screen is brought up to date. With nothing to show, it sets no timer."""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from agentdeck.system.throttle import RateLimit, Throttle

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
        self._later = Throttle(self.run)
        self._soon: asyncio.Handle | None = None
        self._ordinary, self._urgent = RateLimit(), RateLimit()

    def user_acted(self) -> None:
        self._schedule(0).everything = True

    def agents_changed(self, keys: Collection[str] | None, urgent: bool = False) -> None:
        """None stands for the roster itself. What is urgent waits only in a flood of its like."""
        due = self._schedule((self._urgent if urgent else self._ordinary).delay())
        due.everything |= keys is None
        due.agents.update(keys or ())
        due.urgent |= urgent

    def _schedule(self, delay: float) -> Due:
        if delay:
            self._later.request(delay)
        elif not self._soon:
            self._soon = asyncio.get_running_loop().call_soon(self.run)
        self.due = self.due or Due()
        return self.due

    def run(self) -> None:
        self._later.cancel()
        if self._soon:
            self._soon.cancel()
        due, self.due, self._soon = self.due, None, None
        if due:
            began = time.thread_time()
            self._update(due)
            cost = time.thread_time() - began
            self._ordinary.take_turn(max(_LEAST_GAP, cost * _REST))
            if due.urgent:
                self._urgent.take_turn(cost * _URGENT_REST)
