"""Reads a window of the trace as a folded tree. The cost follows the window, not the size of the log."""

import heapq
import os.path
import re
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec import Struct

from agentdeck.api.command_lines import is_housekeeping, shell_script
from agentdeck.api.errors import UserError
from agentdeck.api.requests import Verdict
from agentdeck.api.trace import MAX_COUNT, Entry, Event, EventType, Only, Query
from agentdeck.store.event_log import COLUMNS, event_from_row, reading

WINDOW = 200  # top-level entries on each side of the anchor
MAX_CHILDREN = 500
_MAX_ROOTS = 8
_MAX_OWN_PROCESSES = 32
_MAX_LAUNCHERS = 4
_CACHE_KIB = 64  # of each open log, since there may be many
_END = 1 << 62
_DECISIONS = "events INDEXED BY decisions WHERE type != 'exec'"


def _like(word: str) -> str:
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%"


def matching(text: str) -> tuple[str, list[str]]:
    """To append to a WHERE clause, and its parameters."""
    words = text.split()
    patterns = [_like(form) for word in words for form in (msgspec.json.encode(word).decode()[1:-1], word)]
    return r" AND (argv LIKE ? ESCAPE '\' OR target LIKE ? ESCAPE '\')" * len(words), patterns


class Search:
    """Finds a text in one log. No index helps with that, so what has been searched is not searched again.

    It knows the matches from some point up to the newest event.
    """

    def __init__(self, text: str, count: int) -> None:
        self.text = text
        self._count = count
        self._low = self._high = 0
        self._ids: list[int] = []
        self._newest: tuple[int, float] | None = None  # the id and the time of the last event seen

    def nearest(self, database: sqlite3.Connection, start: int, end: int, order: str) -> list[int]:
        """The first `count` matches with `start <= id < end`, in that order."""
        self._catch_up(database)
        if order == "ASC" and start >= self._low:
            return self._known(start, end)[: self._count]
        if order == "ASC" or end < self._low:
            return self._scan(database, start, end, order)
        if bisect_left(self._ids, end) < self._count and self._low > start:
            older = self._scan(database, start, self._low, "DESC")
            self._ids = older[::-1] + self._ids
            self._low = older[-1] if len(older) == self._count else start
        return self._known(start, end)[::-1][: self._count]

    def _known(self, start: int, end: int) -> list[int]:
        return self._ids[bisect_left(self._ids, start) : bisect_left(self._ids, end)]

    def _catch_up(self, database: sqlite3.Connection) -> None:
        last = self._newest
        self._newest = database.execute("SELECT id, time FROM events ORDER BY id DESC LIMIT 1").fetchone()
        end = self._newest[0] + 1 if self._newest else 1
        is_same_log = (
            last and database.execute("SELECT 1 FROM events WHERE id = ? AND time = ?", last).fetchone()
        )
        if not is_same_log:  # a later agent of that name counts its events from 1 again
            self._low = self._high = end
            self._ids = []
            return
        newer = self._scan(database, self._high, end, "DESC")[::-1]
        if len(newer) == self._count:  # there may be more between these and the known ones
            self._low, self._ids = newer[0], newer
        elif len(self._ids) > 10 * self._count:
            self._ids = self._ids[-self._count :] + newer
            self._low = self._ids[0]
        else:
            self._ids += newer
        self._high = end

    def _scan(self, database: sqlite3.Connection, start: int, end: int, order: str) -> list[int]:
        clause, patterns = matching(self.text)
        query = f"SELECT id FROM events WHERE id >= ? AND id < ?{clause} ORDER BY id {order} LIMIT ?"
        return [row[0] for row in database.execute(query, (start, end, *patterns, self._count))]


class Source(Struct, frozen=True):
    log: Path
    program: str  # what the agent's own executable is called
    uses_shell: bool = False  # it hands its commands to a shell, so its other children are its own affair


def read_window(
    sources: Mapping[str, Source], query: Query, searches: dict[str, Search] | None = None
) -> list[Entry]:
    """Oldest first. A filter looks at every depth, and gives a flat list.

    Whoever reads again passes the same `searches` each time.
    """
    try:
        return _read_together(sources, query, searches)
    except UserError:
        damaged = {agent: why for agent, source in sources.items() if (why := _damage(agent, source, query))}
        if len(damaged) in (0, len(sources)):
            raise
    sound = {agent: source for agent, source in sources.items() if agent not in damaged}
    return _read_together(sound, query, searches) + [
        _damage_entry(agent, why) for agent, why in damaged.items()
    ]


def _damage(agent: str, source: Source, query: Query) -> str | None:
    try:
        _read_together({agent: source}, query)
    except UserError as error:
        return str(error)
    return None


def _damage_entry(agent: str, why: str) -> Entry:
    """So that one damaged log neither hides the others nor passes for an empty one."""
    event = Event(type=EventType.EXEC, time=time.time(), argv=("(damaged-trace)",), duration=0, hint=why)
    return Entry(agent, event, event.argv)


def _read_together(
    sources: Mapping[str, Source], query: Query, searches: dict[str, Search] | None = None
) -> list[Entry]:
    searches = {} if searches is None else searches
    with ExitStack() as stack:
        logs = {
            agent: _Log(agent, stack.enter_context(reading(source.log)), source)
            for agent, source in sources.items()
        }
        before: dict[str, list[Event]] = {}
        after: dict[str, list[Event]] = {}
        earlier: list[float] = []
        later: list[float] = []
        for agent, log in logs.items():
            end = _END if query.until is None else log.first_id_after(query.until)
            middle = end if query.around is None else min(end, log.first_id_after(query.around))
            if agent not in searches or searches[agent].text != query.text:
                searches[agent] = Search(query.text, WINDOW)
            # What lies beyond a window that the other agents have filled need not be read.
            start = log.first_id_after(earlier[0] - 0.001) if len(earlier) == WINDOW else 0
            end = min(end, log.first_id_after(later[-1])) if len(later) == WINDOW else end
            before[agent] = log.top_level(query, start, middle, "DESC", searches[agent])
            after[agent] = log.top_level(query, middle, end, "ASC", searches[agent])
            earlier = sorted([*earlier, *(event.time for event in before[agent])])[-WINDOW:]
            later = sorted([*later, *(event.time for event in after[agent])])[:WINDOW]
        window = _interleave(before)[-WINDOW:] + _interleave(after)[:WINDOW]
        if query.filtered:
            return [Entry(agent, event, event.argv) for agent, event in window]
        return [
            entry
            for agent, events in _group_routine(window, logs)
            for entry in logs[agent].group(events, query)
        ]


def _interleave(events: Mapping[str, list[Event]]) -> list[tuple[str, Event]]:
    """By time, but each agent's in the order in which they happened: the clock may have been set back."""
    runs = [
        [(agent, event) for event in sorted(own, key=lambda event: event.id)] for agent, own in events.items()
    ]
    return list(heapq.merge(*runs, key=lambda item: (item[1].time, item[1].id)))


def _group_routine(
    window: Sequence[tuple[str, Event]], logs: Mapping[str, "_Log"]
) -> list[tuple[str, list[Event]]]:
    """What is routine joins the routine before it, up to the agent's next real entry."""
    groups: list[tuple[str, list[Event]]] = []
    growing: dict[str, list[Event]] = {}
    for agent, event in window:
        routine = logs[agent].is_routine(event)
        if routine and agent in growing:
            growing[agent].append(event)
            continue
        groups.append((agent, [event]))
        growing.pop(agent, None)
        if routine:
            growing[agent] = groups[-1][1]
    return groups


class _Log:
    def __init__(self, agent: str, database: sqlite3.Connection, source: Source) -> None:
        self._agent = agent
        self._database = database
        database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._uses_shell = source.uses_shell
        self._own = self._own_processes(source.program)
        self._commands: dict[int, tuple[str, ...]] = {}

    def _select(self, clause: str, parameters: Sequence[object] = ()) -> list[Event]:
        return list(
            map(event_from_row, self._database.execute(f"SELECT {COLUMNS} FROM {clause}", parameters))
        )

    def _own_processes(self, program: str) -> set[int]:
        """The agent itself, launchers included. What these start are the commands that it ran."""
        roots = "events INDEXED BY events_by_parent WHERE parent IS NULL AND type = 'exec' ORDER BY id"
        pending = self._select(f"{roots} LIMIT 1") + self._select(f"{roots} DESC LIMIT {_MAX_ROOTS}")
        own: set[int] = set()
        while pending and len(own) < _MAX_OWN_PROCESSES:
            process = pending.pop(0)
            if process.id not in own:
                own.add(process.id)
                pending += [
                    child
                    for child in self._select("events WHERE parent = ? ORDER BY id LIMIT 8", (process.id,))
                    if _is_launched_by(child, process, program)
                ]
        return own

    def first_id_after(self, moment: float) -> int:
        """Ids rise with time, so a search over them needs no index on time."""
        low, high = 0, self._database.execute("SELECT coalesce(max(id), 0) + 1 FROM events").fetchone()[0]
        while low < high:
            middle = (low + high) // 2
            row = self._database.execute(
                "SELECT time FROM events WHERE id >= ? LIMIT 1", (middle,)
            ).fetchone()
            low, high = (middle + 1, high) if row and row[0] <= moment else (low, middle)
        return low

    def top_level(self, query: Query, start: int, end: int, order: str, search: Search) -> list[Event]:
        if start >= end:
            return []
        if query.only is Only.FAILED:
            parts = ["events INDEXED BY failures WHERE exit_code != 0"]
        elif query.only is Only.BLOCKED:
            parts = [f"{_DECISIONS} AND verdict IS NOT 'allowed'"]
        elif query.filtered:
            ids = ",".join(map(str, search.nearest(self._database, start, end, order)))
            return self._select(f"events WHERE id IN ({ids})")
        else:
            parents = ["NULL", *map(str, self._own)]
            parts = [
                _DECISIONS,
                *(f"events WHERE parent IS {parent} AND type = 'exec'" for parent in parents),
            ]
        clause, patterns = matching(query.text)
        rest = f"{clause} AND id >= ? AND id < ? ORDER BY id {order} LIMIT {WINDOW}"
        return [event for part in parts for event in self._select(part + rest, (*patterns, start, end))]

    def _command(self, event: Event) -> tuple[str, ...]:
        """Launchers replace themselves, one after another, until a shell has the command."""
        if event.id not in self._commands:
            argv, link = event.argv, event
            for _ in range(_MAX_LAUNCHERS if self._uses_shell else 0):
                children = self._select("events WHERE parent = ? ORDER BY id LIMIT 8", (link.id,))
                successor = next((child for child in children if child.argv and child.pid == link.pid), None)
                if not successor or not is_housekeeping(argv):
                    break
                link = successor
                argv = link.argv if shell_script(link.argv) else argv
            self._commands[event.id] = argv
        return self._commands[event.id]

    def is_routine(self, event: Event) -> bool:
        if event.type is not EventType.EXEC:
            return event.verdict is Verdict.ALLOWED and not event.duration  # nobody had to be asked
        candidate = self._uses_shell and event.parent in self._own and event.id not in self._own
        return candidate and event.duration is not None and is_housekeeping(self._command(event))

    def group(self, events: Sequence[Event], query: Query) -> Iterator[Entry]:
        if len(events) == 1 and not (events[0].argv and self.is_routine(events[0])):
            yield from self.subtree(events[0], query, 0)
            return
        entry = Entry(self._agent, events[0], descendants=len(events), routine=tuple(events))
        yield entry
        for event in events if entry.identity in query.unfolded else ():
            yield from self.subtree(event, query, 1)

    def subtree(self, event: Event, query: Query, depth: int) -> Iterator[Entry]:
        if event.type is not EventType.EXEC or event.id in self._own:
            yield Entry(self._agent, event, event.argv, depth, own=event.id in self._own)
            return
        children: list[Event] = []
        omitted = 0
        if (self._agent, event.id) in query.unfolded:
            clause = "events WHERE parent = ? AND type = 'exec'"
            children = self._select(f"{clause} ORDER BY id DESC LIMIT {MAX_CHILDREN}", (event.id,))
            if len(children) == MAX_CHILDREN:
                total = self._database.execute("SELECT count(*) FROM events WHERE parent = ?", (event.id,))
                omitted = total.fetchone()[0] - MAX_CHILDREN
        argv = event.argv if depth else self._command(event)
        yield Entry(self._agent, event, argv, depth, self._descendants(event.id), omitted)
        for child in reversed(children):
            yield from self.subtree(child, query, depth + 1)

    def _descendants(self, event_id: int) -> int:
        count, level = 0, [event_id]
        while level and count < MAX_COUNT:
            parents = ",".join(map(str, level))
            rows = self._database.execute(
                f"SELECT id FROM events WHERE parent IN ({parents}) AND type = 'exec' LIMIT ?",
                (MAX_COUNT - count,),
            )
            level = [row[0] for row in rows]
            count += len(level)
        return count


def _is_launched_by(child: Event, launcher: Event, program: str) -> bool:
    """Whether `child` is still the agent: it took its launcher's place, or is the binary behind a script."""
    if child.type is not EventType.EXEC or not child.argv:
        return False
    if child.pid == launcher.pid:
        return True
    return os.path.basename(child.argv[0]) == program != os.path.basename(next(iter(launcher.argv), ""))
