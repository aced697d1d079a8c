"""What can befall the files of a SQLite database: damage, and a disk that takes no writes."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

Stamp = list[tuple[int, ...]]  # the inode, size and time of a database and of its journal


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


def spoilt_since(stamp: Stamp, path: Path) -> bool:
    """By someone else. Its writer would not notice, since a connection keeps the pages that it uses."""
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
