"""Tells the event loop when something changes in a few directories."""

import asyncio
import threading
from collections.abc import Callable
from pathlib import Path

_STEP_MS = 50
_POLL_MS = 1000


class DirectoryWatcher:
    """It also calls back once the watch is in place, since something may have changed before that."""

    def __init__(self, directories: set[Path], on_change: Callable[[], None]) -> None:
        self.directories = directories
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher")
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _deliver(self) -> None:
        if not self._stop.is_set():
            self._on_change()

    def _run(self) -> None:
        try:
            self._watch(polling=False)
        except (OSError, RuntimeError):  # out of inotify watches or instances
            self._watch(polling=True)

    def _watch(self, polling: bool) -> None:
        import watchfiles  # not needed for the first frame

        first = True
        for changes in watchfiles.watch(
            *filter(Path.is_dir, self.directories),
            watch_filter=None,
            recursive=False,
            step=_STEP_MS,
            debounce=4 * _STEP_MS,
            rust_timeout=10 * _STEP_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
            force_polling=polling or None,
            poll_delay_ms=_POLL_MS,
            ignore_permission_denied=True,
        ):
            if changes or first:
                self._loop.call_soon_threadsafe(self._deliver)
            first = False
