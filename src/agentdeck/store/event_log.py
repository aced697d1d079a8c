"""An agent's trace, in SQLite. Its runner writes; anyone may read at the same time."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from agentdeck.model.errors import UserError
from agentdeck.model.requests import Verdict
from agentdeck.model.trace import Event, EventType

FORMAT = 1

# Programs and decisions are limited apart, so that a flood of one never pushes out the other.
MAX_EXECS = 1_000_000
MAX_EXEC_BYTES = 400 << 20
MAX_DECISIONS = 100_000

_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, type TEXT NOT NULL, time REAL NOT NULL, parent INTEGER, duration REAL, hint TEXT,
    pid INTEGER, ppid INTEGER, host_pid INTEGER, argv TEXT NOT NULL, cwd TEXT, exit_code INTEGER,
    target TEXT, verdict TEXT
);
CREATE INDEX events_by_parent ON events (parent);
CREATE INDEX decisions ON events (id) WHERE type != 'exec';
CREATE INDEX unfinished ON events (id) WHERE duration IS NULL;
CREATE INDEX failures ON events (id) WHERE exit_code != 0;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
COLUMNS = ", ".join(Event.__struct_fields__)
_UPSERT = (
    f"INSERT OR REPLACE INTO events ({COLUMNS}) VALUES ({', '.join('?' * len(Event.__struct_fields__))})"
)
_decode_argv = msgspec.json.Decoder(tuple[str, ...]).decode


def event_from_row(row: Sequence[Any]) -> Event:
    """For a row selected as COLUMNS."""
    event = Event(**dict(zip(Event.__struct_fields__, row, strict=False)))
    event.type = EventType(event.type)
    event.argv = _decode_argv(str(event.argv))
    event.verdict = event.verdict and Verdict(event.verdict)
    return event


def _row_from_event(event: Event) -> tuple[Any, ...]:
    fields = msgspec.structs.asdict(event)
    fields["argv"] = msgspec.json.encode(event.argv).decode()
    return tuple(fields.values())


def _check_format(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise UserError(f"{path} was written by a newer agentdeck. Upgrade to read it.")
    return version


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection. A log that does not exist yet reads as empty."""
    try:
        if path.exists():
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
                if _check_format(database, path):
                    yield database
                    return
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(_SCHEMA)
            yield database
    except sqlite3.DatabaseError as error:
        raise UserError(f"The trace in {path} cannot be read: {error}") from None


class EventLog:
    """Collects events from any thread; `flush` writes them in one transaction."""

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = NORMAL")
        if not _check_format(self._database, path):
            self._database.executescript(_SCHEMA)
        with self._database:  # what a crash left open ended with that run, at the latest
            self._database.execute(
                "UPDATE events SET"
                " duration = max(0, (SELECT time FROM events ORDER BY id DESC LIMIT 1) - time),"
                " verdict = CASE WHEN type != 'exec' THEN 'cancelled' END WHERE duration IS NULL"
            )
        self._last_id: int = self._one("SELECT coalesce(max(id), 0) FROM events")
        self._trimmed_at = self._last_id
        self._unsaved: dict[int, Event] = {}
        self._unsaved_lock = threading.Lock()
        self._database_lock = threading.Lock()

    def record(self, event: Event) -> bool:
        """Adds an event, giving it its id, or notes a change to one. True if a `flush` is newly due."""
        with self._unsaved_lock:
            if not event.id:
                self._last_id = event.id = self._last_id + 1
            first = not self._unsaved
            self._unsaved[event.id] = event
        return first

    def flush(self) -> None:
        with self._database_lock:
            with self._unsaved_lock:
                events, self._unsaved = self._unsaved, {}
            with self._database:
                self._database.executemany(_UPSERT, map(_row_from_event, events.values()))
                if self._last_id - self._trimmed_at >= 1000:
                    self._trim()

    def close(self) -> None:
        self.flush()
        with self._database_lock:
            self._database.close()

    def _trim(self) -> None:
        self._trimmed_at = self._last_id
        self._database.execute(
            "DELETE FROM events INDEXED BY decisions WHERE type != 'exec' AND id <="
            " (SELECT id FROM events WHERE type != 'exec' ORDER BY id DESC LIMIT 1 OFFSET ?)",
            (MAX_DECISIONS,),
        )
        finished_execs = "type = 'exec' AND duration IS NOT NULL"
        self._database.execute(
            f"DELETE FROM events WHERE id <= ? AND {finished_execs}", (self._last_id - MAX_EXECS,)
        )
        while self._bytes_used() > MAX_EXEC_BYTES:
            oldest = f"SELECT id FROM events WHERE {finished_execs} ORDER BY id LIMIT 1000"
            if not self._database.execute(f"DELETE FROM events WHERE id IN ({oldest})").rowcount:
                break

    def _bytes_used(self) -> int:
        pages: int = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
        return pages * int(self._one("PRAGMA page_size"))

    def _one(self, query: str) -> Any:
        return self._database.execute(query).fetchone()[0]
