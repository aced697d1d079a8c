"""Picks the evidence for a review from a trace."""

import os.path
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agentdeck.api.evidence import Run
from agentdeck.api.trace import Event
from agentdeck.security.policy.boundaries import within
from agentdeck.store.event_log import COLUMNS, event_from_row, reading
from agentdeck.store.run_commands import HINTS, Command, classify, is_make

_NEWEST = 100_000  # events that are searched for runs
_MAX_RUNS, _MAX_OLDER_FAILURES, _MAX_TARGETS, _MAX_DEPTH = 12, 12, 100, 30
_UNKNOWN = "?"


def read_runs(
    log: Path, worktrees: Mapping[str, str], is_check: Callable[[Sequence[str]], bool]
) -> list[Run]:
    """The last run of each command in each directory, newest first. Newer passes push out no failure.

    `worktrees` has the way to each from the first.
    """
    runs: list[Run] = []
    seen: set[tuple[tuple[str, ...], str | None]] = set()
    tops = {form: way for top, way in worktrees.items() for form in (top, os.path.realpath(top))}
    with reading(log) as database:
        database.create_function("hinted", 1, lambda text: bool(HINTS.search(text)), deterministic=True)
        rows = database.execute(
            f"SELECT {COLUMNS} FROM events WHERE id > (SELECT max(id) FROM events) - {_NEWEST}"
            " AND type = 'exec' AND hinted(substr(argv, 1, 400)) ORDER BY id DESC"
        )
        ancestry = _Ancestry(database)
        for event in map(event_from_row, rows):
            key = event.argv, event.cwd
            command = None if key in seen else classify(event.argv)
            if not command:
                continue
            directory = _directory(event.cwd, tops)
            if event.exit_code == 0 and _proves_nothing(database, event, command, directory):
                continue
            ancestors = ancestry.of(event)
            if any(is_check(each.argv) for each, _ in ancestors):
                continue  # it ran on a merged copy at the worktree's path, and is shown by itself
            outer = [(each, its_command) for each, its_command in ancestors if its_command]
            if any((each.argv, each.cwd) == key for each, _ in outer):
                continue  # a shim started the real program, and stands for it
            seen.add(key)
            if _is_worth_listing(event, outer) and (len(runs) < _MAX_RUNS or event.exit_code):
                runs.append(_run_of(event, command, directory))
                if len(runs) == _MAX_RUNS + _MAX_OLDER_FAILURES:
                    break
    return runs


def read_allowed(log: Path) -> list[tuple[str, str, bool]]:
    """Each kind and target that the sandbox let through, and whether it was held for an answer."""
    with reading(log) as database:
        return database.execute(
            "SELECT DISTINCT type, target, ifnull(duration, 0) > 0 FROM events INDEXED BY decisions"
            f" WHERE type != 'exec' AND verdict = 'allowed' LIMIT {_MAX_TARGETS}"
        ).fetchall()


def _run_of(event: Event, command: Command, directory: str) -> Run:
    return Run(
        kind=command.kind,
        command=command.text,
        directory=directory,
        began=event.time,
        time=event.time + (event.duration or 0),
        exit_code=event.exit_code,
        ended=event.duration is not None,
    )


def _directory(cwd: str | None, tops: Mapping[str, str]) -> str:
    inside = (
        os.path.normpath(way + os.path.relpath(cwd, top))
        for top, way in tops.items()
        if cwd and within(cwd, top)
    )
    return next(inside, cwd or _UNKNOWN)


def _proves_nothing(database: sqlite3.Connection, passed: Event, command: Command, directory: str) -> bool:
    """It ran on other files, or it is a `make test` that started nothing, as when `test` is a directory."""
    if directory == _UNKNOWN or os.path.isabs(directory):
        return True
    if not is_make(passed.argv) or command.kind == "build":
        return False
    return not database.execute("SELECT 1 FROM events WHERE parent = ? LIMIT 1", (passed.id,)).fetchone()


def _is_worth_listing(event: Event, outer: Sequence[tuple[Event, Command]]) -> bool:
    """A run stands for those that it started, unless it is a wrapper that passed although they failed."""
    is_passed_over = all(command.is_wrapper and each.exit_code == 0 for each, command in outer)
    return not outer or (bool(event.exit_code) and is_passed_over)


class _Ancestry:
    """Remembers what it has looked up, since a build starts thousands of programs under one parent."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._known: dict[int, list[tuple[Event, Command | None]]] = {}

    def of(self, event: Event, depth: int = 0) -> list[tuple[Event, Command | None]]:
        """The programs that led to it, each with what kind of run it is, if any."""
        if event.parent is None or depth == _MAX_DEPTH:
            return []
        if event.parent not in self._known:
            found = []
            query = f"SELECT {COLUMNS} FROM events WHERE id = ?"
            for parent in map(event_from_row, self._database.execute(query, (event.parent,)).fetchall()):
                found = [(parent, classify(parent.argv)), *self.of(parent, depth + 1)]
            self._known[event.parent] = found
        return self._known[event.parent]
