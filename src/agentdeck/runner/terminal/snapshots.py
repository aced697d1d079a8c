"""Saves the screen now and then, for after a crash or a reboot."""

from collections.abc import Callable
from contextlib import suppress

from agentdeck.system.throttle import RateLimit, Throttle

_SNAPSHOT_DELAY = 1.0
_SNAPSHOT_GAP = 5.0


class ScreenSnapshots:
    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._saving = Throttle(self._save_now, RateLimit(gap=_SNAPSHOT_GAP))
        self._closed = False

    def on_output(self) -> None:
        if not self._closed:
            self._saving.request(_SNAPSHOT_DELAY)

    def close(self, save_last: Callable[[], None]) -> None:
        """Only the first call counts."""
        if self._closed:
            return
        self._closed = True
        self._saving.cancel()
        with suppress(OSError):
            save_last()

    def _save_now(self) -> None:
        self._saving.limit.take_turn()
        with suppress(OSError):
            self._save()
