"""An agent's trace, in SQLite. Its runner writes; anyone may read at the same time."""

import math
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.api.requests import Verdict
from agentdeck.api.trace import Event, EventType
from agentdeck.system.causes import cause_of
from agentdeck.system.documents import NewerDocument

FORMAT = 1

# Programs and decisions are limited apart, so that a flood of one never pushes out the other.
MAX_EXECS = 1_000_000
MAX_EXEC_BYTES = 400 << 20
MAX_DECISIONS = 100_000
_MAX_KEPT_BYTES = 1 << 20  # of memory, while the disk takes nothing
_EVENT_BYTES, _WORD_BYTES = 400, 60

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

_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

Stamp = list[tuple[int, ...]]  # the inode, size and time of a database and of its journal


def event_from_row(row: Sequence[Any]) -> Event:
    """For a row selected as COLUMNS."""
    event = Event(**dict(zip(Event.__struct_fields__, row, strict=False)))
    try:
        event.type = EventType(event.type)
        event.argv = _decode_argv(str(event.argv))
        event.verdict = event.verdict and Verdict(event.verdict)
    except (ValueError, msgspec.DecodeError):
        raise sqlite3.DatabaseError(f"entry {event.id} is malformed") from None
    return event


def _row_from_event(event: Event) -> tuple[Any, ...]:
    fields = msgspec.structs.asdict(event)
    fields["argv"] = msgspec.json.encode(event.argv).decode()
    return tuple(fields.values())


def _mask(event: Event, redact: Callable[[str], str]) -> bool:
    """True if that has changed it."""
    whole = "\0".join(filter(None, (*event.argv, event.cwd, event.target, event.hint)))
    if redact(whole) == whole:
        return False
    event.argv = tuple(map(redact, event.argv))
    event.cwd, event.target, event.hint = (
        text and redact(text) for text in (event.cwd, event.target, event.hint)
    )
    return True


def _bytes_in_memory(event: Event) -> int:
    return _EVENT_BYTES + _WORD_BYTES * len(event.argv) + sum(map(len, event.argv))


def _check_format(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise NewerDocument(path)
    return version


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection. A log that does not exist yet reads as empty."""
    try:
        if path.exists():
            with closing(connect_to_read(path)) as database:
                if _check_format(database, path):
                    yield database
                    return
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(_SCHEMA)
            yield database
    except sqlite3.DatabaseError as error:
        advice = " Delete it to begin a new trace: no work is in it." if is_damage(error) else ""
        raise UserError(f"The trace in {path} cannot be read: {error}.{advice}") from None


class EventLog:
    """Collects events from any thread; `flush` writes them in one transaction.

    A damaged log is set aside as `events.damaged`, and a new one begun. A `throwaway` log is deleted
    once it is closed, so it is not made before the first `flush`, and closing writes nothing.
    """

    def __init__(self, path: Path, *, throwaway: bool = False) -> None:
        self.loss: str | None = None  # a sentence on what is missing
        self.backlog = 0  # bytes of what has ended since the last `flush` began
        self._path = path
        self._throwaway = throwaway
        self._closed = False
        self._stamp: Stamp | None = None  # of the files as we left them; None if they are damaged or not made
        self._unsaved: dict[int, Event] = {}
        self._unfinished: dict[int, Event] = {}  # what later events descend from
        self._redact: Callable[[str], str] | None = None
        self._unmasked_since = math.inf  # rows from this time on have yet to go through `_redact`
        self._has_remnants = False  # of masked text, in the files' unused space
        self._unsaved_lock = threading.Lock()
        self._database_lock = threading.Lock()
        if throwaway:
            self._database = sqlite3.connect(":memory:", check_same_thread=False)
            self._trimmed_at = self._last_id = 0
            return
        try:
            self._open_or_begin_anew()
        except sqlite3.Error as error:
            raise UserError(f"The trace in {path} cannot be written: {cause_of(error)}.") from None
        self._trimmed_at = self._last_id = int(self._one("SELECT coalesce(max(id), 0) FROM events"))

    def record(self, event: Event) -> bool:
        """Adds an event, giving it its id, or notes a change to one. True if a `flush` is newly due."""
        with self._unsaved_lock:
            if not event.id:
                self._last_id = event.id = self._last_id + 1
            first = not self._unsaved
            self._unsaved[event.id] = event
            if event.duration is None:
                self._unfinished[event.id] = event
            else:
                self._unfinished.pop(event.id, None)
                self.backlog += _bytes_in_memory(event)
        return first

    def mask(self, redact: Callable[[str], str], since: float) -> None:
        """From the next `flush` on, it applies to all events since that time, written or not."""
        with self._unsaved_lock:
            self._redact, self._unmasked_since = redact, min(since, self._unmasked_since)

    def flush(self) -> None:
        """Raises sqlite3.Error or OSError, and then keeps what it can for the next try."""
        with self._database_lock:
            if self._closed:
                return
            with self._unsaved_lock:
                events, self._unsaved, self.backlog = self._unsaved, {}, 0
                redact, since, self._unmasked_since = self._redact, self._unmasked_since, math.inf
            try:
                if not self._stamp or damaged_since(self._stamp, self._path):
                    self._begin_anew()
                    with self._unsaved_lock:
                        events.update(self._unfinished)
                if redact:
                    events = self._masked(events, redact, since)
                self._write(events.values())
            except (sqlite3.Error, OSError) as error:
                if redact:
                    self.mask(redact, since)
                if isinstance(error, sqlite3.Error) and is_damage(error):
                    self._stamp = None
                self._keep(events, error)
                raise
            if self._has_remnants:
                self._wipe_remnants()

    def close(self) -> None:
        try:
            if not self._throwaway:
                self.flush()
        finally:
            with self._database_lock:
                self._closed = True
                self._database.close()

    def _open_or_begin_anew(self) -> None:
        try:
            self._open()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            self._begin_anew()

    def _open(self) -> None:
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = NORMAL")
        self._database.execute("PRAGMA secure_delete = FAST")  # or all that is trimmed is written once more
        if not _check_format(self._database, self._path):
            self._database.executescript(_SCHEMA)
        with self._database:  # what a crash left open ended with that run, at the latest
            self._database.execute(
                "UPDATE events SET"
                " duration = max(0, (SELECT time FROM events ORDER BY id DESC LIMIT 1) - time),"
                " verdict = CASE WHEN type != 'exec' THEN 'cancelled' END WHERE duration IS NULL"
            )
        self._one("SELECT max(id) FROM events")
        self._stamp = stamp_of(self._path)

    def _begin_anew(self) -> None:
        self._stamp = None
        self._database.close()
        aside = self._path.with_suffix(".damaged")
        with suppress(FileNotFoundError):
            self._path.rename(aside)
            self.loss = f"Its trace was damaged, so a new one was begun. The old one is {aside}."
        for suffix in ("-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._open()

    def _write(self, events: Iterable[Event]) -> None:
        try:
            with self._database:
                self._database.executemany(_UPSERT, map(_row_from_event, events))
                if self._last_id - self._trimmed_at >= 1000 or self._bytes_used() > MAX_EXEC_BYTES:
                    self._trim()
        finally:
            self._stamp = stamp_of(self._path)

    def _masked(
        self, events: dict[int, Event], redact: Callable[[str], str], since: float
    ) -> dict[int, Event]:
        """Returns them along with the written ones that have to change."""
        changed = {}
        if since < math.inf:
            rows = self._database.execute(f"SELECT {COLUMNS} FROM events WHERE time >= ?", (since,))
            changed = {event.id: event for event in map(event_from_row, rows) if _mask(event, redact)}
            with self._unsaved_lock:
                events = self._unfinished | events  # the status shows these
        changed |= {number: event for number, event in events.items() if _mask(event, redact)}
        self._has_remnants |= bool(changed)
        return changed | events

    def _wipe_remnants(self) -> None:
        """Old text stays in free pages and in the journal. After a failure, the next `flush` tries again."""
        with suppress(sqlite3.OperationalError):
            self._database.execute("VACUUM")
            self._has_remnants = bool(self._one("PRAGMA wal_checkpoint(TRUNCATE)"))  # a reader was in the way
        self._stamp = stamp_of(self._path)

    def _keep(self, events: dict[int, Event], error: Exception) -> None:
        """The oldest first: these end what the log shows as running."""
        kept, room = {}, _MAX_KEPT_BYTES
        for number, event in sorted(events.items()):
            room -= _bytes_in_memory(event)
            if room < 0:
                self.loss = f"Part of the trace is missing: {error}."
                break
            kept[number] = event
        with self._unsaved_lock:
            self._unsaved = kept | self._unsaved

    def _trim(self) -> None:
        self._trimmed_at = self._last_id
        self._database.execute(
            "DELETE FROM events INDEXED BY decisions WHERE type != 'exec' AND id <="
            " (SELECT id FROM events WHERE type != 'exec' ORDER BY id DESC LIMIT 1 OFFSET ?)",
            (MAX_DECISIONS,),
        )
        self._drop_finished_execs("AND id <= ?", self._last_id - MAX_EXECS)
        while self._bytes_used() > MAX_EXEC_BYTES and self._drop_finished_execs("ORDER BY id LIMIT 1000"):
            pass

    def _drop_finished_execs(self, which: str, *values: int) -> int:
        """What they started moves to the top level, or no tree would show it."""
        chosen = f"SELECT id FROM events WHERE type = 'exec' AND duration IS NOT NULL {which}"
        self._database.execute(f"UPDATE events SET parent = NULL WHERE parent IN ({chosen})", values)
        return self._database.execute(f"DELETE FROM events WHERE id IN ({chosen})", values).rowcount

    def _bytes_used(self) -> int:
        pages: int = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
        return pages * int(self._one("PRAGMA page_size"))

    def _one(self, query: str) -> Any:
        return self._database.execute(query).fetchone()[0]


def is_damage(error: sqlite3.Error) -> bool:
    """As opposed to a disk that is full or read-only, which passes."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return code == sqlite3.SQLITE_IOERR_SHORT_READ or (code & 0xFF) in _DAMAGE_CODES


def connect_to_read(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
    try:
        database.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        database.close()
        if is_damage(error):
            raise
        # Even a reader creates an index file beside the log, unless it is told that nobody writes.
        return sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
    return database


def stamp_of(path: Path) -> Stamp:
    stamp: Stamp = []
    for name in (path, f"{path}-wal"):
        try:
            status = os.stat(name)
            stamp.append((status.st_ino, status.st_size, status.st_mtime_ns))
        except FileNotFoundError:
            stamp.append(())
    return stamp


def damaged_since(stamp: Stamp, path: Path) -> bool:
    """By someone else. The writer would not notice, since a connection caches the pages that it uses."""
    now = stamp_of(path)
    if now == stamp:
        return False
    if [file[:1] for file in now] != [file[:1] for file in stamp]:  # deleted or replaced
        return True
    try:
        with closing(connect_to_read(path)) as fresh:
            emptied = not fresh.execute("PRAGMA user_version").fetchone()[0]
            return emptied or fresh.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.Error as error:
        return is_damage(error)
