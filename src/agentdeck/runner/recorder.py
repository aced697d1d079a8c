"""Writes events to the log in batches, off the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress

from agentdeck.api.trace import Event, EventType
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.store.event_log import EventLog
from agentdeck.system.throttle import RateLimit

_BATCH_SECONDS = 0.04
_RETRY_SECONDS = 1.0
_MAX_BACKLOG_BYTES = 8 << 20


class Recorder:
    def __init__(self, log: EventLog, on_written: Callable[[], None], on_loss: Callable[[str], None]) -> None:
        self._log = log
        self._on_written = on_written
        self._on_loss = on_loss
        self._loop = asyncio.get_running_loop()
        self._due = asyncio.Event()
        self._found_late = Redactor()
        self._writer = asyncio.create_task(self._write_batches())

    def record(self, event: Event) -> None:
        """From any thread. Call it again when the event has changed."""
        if self._log.record(event):
            self._loop.call_soon_threadsafe(self._due.set)
        if self._log.backlog > _MAX_BACKLOG_BYTES and event.type is EventType.EXEC and event.duration:
            with suppress(sqlite3.Error, OSError):  # on the tracer's thread, so further programs wait
                self._log.flush()

    def mask(self, secrets: Sequence[tuple[str, str]], since: float) -> None:
        """Takes them out of what has been recorded since that time. From any thread."""
        self._found_late.add(secrets)
        self._log.mask(self._found_late.redact_again, since)
        with suppress(RuntimeError):  # the search has outlasted the loop
            self._loop.call_soon_threadsafe(self._due.set)

    def close(self) -> None:
        self._writer.cancel()
        with suppress(sqlite3.Error, OSError):
            self._log.close()
        self._on_written()

    async def _write_batches(self) -> None:
        limit = RateLimit(burst=5, gap=0.2)  # each batch competes with the tracer, for which programs wait
        while True:
            await self._due.wait()
            await asyncio.sleep(max(_BATCH_SECONDS, limit.delay()))
            limit.take_turn()
            self._due.clear()
            try:
                await asyncio.to_thread(self._log.flush)
            except (sqlite3.Error, OSError):  # a full disk must not stop the agent
                self._loop.call_later(_RETRY_SECONDS, self._due.set)
            if loss := self._log.loss:
                self._log.loss = None
                self._on_loss(loss)
            self._on_written()
