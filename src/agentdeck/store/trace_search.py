"""Finds words in a trace. No index helps with that, so what has been searched is not searched again."""

import re
import sqlite3
from bisect import bisect_left

import msgspec


def _like(word: str) -> str:
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%"


def matching(text: str) -> tuple[str, list[str]]:
    """To append to a WHERE clause, and its parameters."""
    words = text.split()
    patterns = [_like(form) for word in words for form in (msgspec.json.encode(word).decode()[1:-1], word)]
    return r" AND (argv LIKE ? ESCAPE '\' OR target LIKE ? ESCAPE '\')" * len(words), patterns


class Search:
    """Of one log, for one text. It knows the matches from some point up to the newest event."""

    def __init__(self, text: str, count: int) -> None:
        self.text = text
        self._count = count
        self._low = self._high = 0
        self._ids: list[int] = []

    def nearest(self, database: sqlite3.Connection, start: int, end: int, order: str) -> list[int]:
        """The first `count` matches with `start <= id < end`, in that order."""
        self._catch_up(database)
        if order == "ASC" and start >= self._low:
            return self._ids[bisect_left(self._ids, start) : bisect_left(self._ids, end)][: self._count]
        if order == "ASC" or end < self._low:
            return self._scan(database, start, end, order)
        if bisect_left(self._ids, end) < self._count and self._low > start:
            older = self._scan(database, start, self._low, "DESC")
            self._ids[:0], self._low = older[::-1], older[-1] if len(older) == self._count else start
        return self._ids[bisect_left(self._ids, start) : bisect_left(self._ids, end)][::-1][: self._count]

    def _catch_up(self, database: sqlite3.Connection) -> None:
        end = database.execute("SELECT coalesce(max(id), 0) + 1 FROM events").fetchone()[0]
        if end < self._high or not self._high:  # a new log
            self._low, self._ids = end, []
        elif len(newer := self._scan(database, self._high, end, "DESC")) == self._count:
            self._low, self._ids = newer[-1], newer[::-1]
        elif len(self._ids) > 10 * self._count:
            self._ids = self._ids[-self._count :] + newer[::-1]
            self._low = self._ids[0]
        else:
            self._ids += newer[::-1]
        self._high = end

    def _scan(self, database: sqlite3.Connection, start: int, end: int, order: str) -> list[int]:
        clause, patterns = matching(self.text)
        query = f"SELECT id FROM events WHERE id >= ? AND id < ?{clause} ORDER BY id {order} LIMIT ?"
        return [row[0] for row in database.execute(query, (start, end, *patterns, self._count))]
