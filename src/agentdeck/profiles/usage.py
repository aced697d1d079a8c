"""Adds up an agent's usage from what it records, and notes its last answer. Nothing is estimated."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.text import printable, shorten
from agentdeck.api.usage import Usage
from agentdeck.config.profile import UsageRule
from agentdeck.profiles.conversations import matches, parse_lines, value_at
from agentdeck.system.nofollow import closing_fd, open_nofollow

_MAX_NUMBER = 10**15
_CHUNK_BYTES = 4 << 20  # a longer line is skipped
_REMEMBERED_IDS = 1000
_MAX_ANSWER = 8000


class UsageTally:
    def __init__(self, rules: Sequence[UsageRule]) -> None:
        self.usage = Usage()
        self.answer: str | None = None
        self._rules = rules
        self._counted: dict[str, tuple[float, float]] = {}  # id -> tokens and cost

    def add(self, record: object) -> None:
        for rule in self._rules:
            if matches(record, rule.when):
                self._apply(rule, record)
                self.answer = _text_of(value_at(record, rule.answer)) or self.answer

    def _apply(self, rule: UsageRule, record: object) -> None:
        usage, tokens, cost = self.usage, _sum(record, rule.tokens), _sum(record, rule.cost)
        if not rule.totals:
            before = (0.0, 0.0)
            if (tokens or cost) and isinstance(identifier := value_at(record, rule.id), str):
                before = self._counted.pop(identifier[:200], before)
                self._counted[identifier[:200]] = tokens, cost
                if len(self._counted) > _REMEMBERED_IDS:
                    del self._counted[next(iter(self._counted))]
            tokens += (usage.tokens or 0) - before[0]
            cost += (usage.cost or 0) - before[1]
        model = value_at(record, rule.model)
        # Agents write 0 for what they do not know, such as the price of an unlisted model.
        self.usage = Usage(
            model=shorten(printable(model[:200]), 80) if isinstance(model, str) else None,
            context=int(_sum(record, rule.context)) or None,
            context_window=int(_sum(record, rule.context_window)) or None,
            tokens=int(min(tokens, _MAX_NUMBER)) or None,
            cost=round(cost, 9) or None,
        ).over(usage)


class FileTally:
    """Follows a file that grows, reading each line once."""

    def __init__(self, rules: Sequence[UsageRule], file: Path) -> None:
        self.file = file
        self._rules = rules
        self._start_over(0)

    @property
    def usage(self) -> Usage:
        return self._tally.usage

    @property
    def answer(self) -> str | None:
        return self._tally.answer

    def read_on(self) -> bool:
        """Reads a bounded part. True if there is more."""
        with closing_fd(open_nofollow(self.file, os.O_RDONLY | os.O_NONBLOCK)) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return False
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._start_over(status.st_ino)
            data = os.pread(descriptor, _CHUNK_BYTES, self._offset)
        whole = data.rfind(b"\n") + 1
        more = len(data) == _CHUNK_BYTES
        self._offset += _CHUNK_BYTES if more and not whole else whole
        for record in parse_lines(data[:whole]):
            self._tally.add(record)
        return more

    def _start_over(self, inode: int) -> None:
        self._inode, self._offset, self._tally = inode, 0, UsageTally(self._rules)


def _text_of(content: object) -> str:
    if isinstance(content, list):
        texts = (value_at(part, "text") for part in content if not value_at(part, "thought"))
        content = "\n\n".join(text for text in texts if isinstance(text, str))
    text = shorten(content.strip(), _MAX_ANSWER) if isinstance(content, str) else ""
    return "\n".join(map(printable, text.expandtabs(4).splitlines()))


def _sum(record: object, keys: Sequence[str]) -> float:
    values = (value_at(record, key) for key in keys)
    return sum(value for value in values if isinstance(value, int | float) and 0 <= value < _MAX_NUMBER)
