"""Picks the evidence for a review from a trace."""

import sqlite3
from pathlib import Path

from agentdeck.model.evidence import HINTS, Run, classify
from agentdeck.store.event_log import COLUMNS, event_from_row, reading

_NEWEST = 100_000  # events that are searched for runs
_MAX_RUNS, _MAX_TARGETS, _MAX_DEPTH = 12, 100, 30


def read_runs(log: Path) -> list[Run]:
    """The last run of each command, newest first, without those that another of them started."""
    runs: dict[str, Run] = {}
    with reading(log) as database:
        database.create_function("hinted", 1, lambda text: bool(HINTS.search(text)), deterministic=True)
        rows = database.execute(
            f"SELECT {COLUMNS} FROM events WHERE id > (SELECT max(id) FROM events) - {_NEWEST}"
            " AND type = 'exec' AND hinted(substr(argv, 1, 400)) ORDER BY id DESC"
        )
        for event in map(event_from_row, rows):
            found = classify(event.argv)
            if found and found[1] not in runs and not _is_within_run(database, event.parent):
                runs[found[1]] = Run(
                    kind=found[0],
                    command=found[1],
                    time=event.time + (event.duration or 0),
                    exit_code=event.exit_code,
                    ended=event.duration is not None,
                )
                if len(runs) == _MAX_RUNS:
                    break
    return list(runs.values())


def read_allowed(log: Path) -> list[tuple[str, str]]:
    """Each kind and target that the sandbox let through."""
    with reading(log) as database:
        return database.execute(
            "SELECT DISTINCT type, target FROM events INDEXED BY decisions"
            f" WHERE type != 'exec' AND verdict = 'allowed' LIMIT {_MAX_TARGETS}"
        ).fetchall()


def _is_within_run(database: sqlite3.Connection, parent: int | None) -> bool:
    for _ in range(_MAX_DEPTH):
        if not (row := database.execute(f"SELECT {COLUMNS} FROM events WHERE id = ?", (parent,)).fetchone()):
            break
        event = event_from_row(row)
        if classify(event.argv):
            return True
        parent = event.parent
    return False
