"""Saves the screen now and then, for after a crash or a reboot."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

_SETTLE_SECONDS = 1.0
_INTERVAL_SECONDS = 5.0


class ScreenSnapshots:
    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._saved_at = -_INTERVAL_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def on_output(self) -> None:
        if not self._timer and not self._closed:
            delay = max(_SETTLE_SECONDS, self._saved_at + _INTERVAL_SECONDS - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay, self._save_now)

    def close(self, save_last: Callable[[], None]) -> None:
        """Only the first call counts."""
        if self._closed:
            return
        self._closed = True
        if self._timer:
            self._timer.cancel()
        with suppress(OSError):
            save_last()

    def _save_now(self) -> None:
        self._timer, self._saved_at = None, time.monotonic()
        with suppress(OSError):
            self._save()
