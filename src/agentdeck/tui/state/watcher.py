"""Tells the event loop when something changes in a few directories."""

import asyncio
import threading
from collections.abc import Callable
from pathlib import Path

_STEP_MS = 50
_POLL_MS = 1000


class DirectoryWatcher:
    """Calls back with the directories that changed, and with all of them once the watch is in place."""

    def __init__(self, directories: set[Path], on_change: Callable[[set[Path]], None]) -> None:
        self.directories = directories
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher")
        self._changes: asyncio.Queue[set[Path]] = asyncio.Queue()
        self._delivery = self._loop.create_task(self._deliver())
        self._thread.start()

    def close(self) -> None:
        self._delivery.cancel()
        self._stop.set()
        self._thread.join()

    async def _deliver(self) -> None:
        while True:
            self._loop.call_soon(self._on_change, await self._changes.get())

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
            changed = self.directories if first else {Path(path).parent for _, path in changes}
            first = False
            if changed:
                self._loop.call_soon_threadsafe(self._changes.put_nowait, changed)
