"""The secrets in the files that an agent asks for or opens: a prompt names them, and the trace masks them.

A mask must not become a disguise. So nothing is learnt from a file that the agent may have written.
"""

import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from agentdeck.security.credentials.later_search import LaterSearch
from agentdeck.security.credentials.recognition import find_secrets
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.system.nofollow import read_regular

_SEARCHED_BYTES = 256 << 10
_FILES_OF_A_PROGRAM = 64  # a build opens thousands, and has to stay fast
_MOST_MASKED = 2000
_MOST_MASKED_IN_PASSING = 1000  # apart, so that a tree full of test keys cannot use up the others
_MOST_REMEMBERED = 4096


class FileSecrets:
    """May be used from any thread."""

    def __init__(self, redactor: Redactor, is_writable: Callable[[str], bool]) -> None:
        self._redactor = redactor
        self._is_writable = is_writable
        self._started = time.time_ns()
        self._lock = threading.Lock()
        self._names: dict[tuple[str, int], list[str]] = {}  # by path and time of change
        self._opened: Counter[int] = Counter()
        self._masked = 0
        self._in_passing: set[str] = set()
        self._later = LaterSearch(_secrets_in, self._found_later)
        self.learn_later = self._later.add

    @property
    def is_behind(self) -> bool:
        """Whether files that the agent has opened are still to be searched."""
        return self._later.is_behind

    def is_worth_searching(self, thread: int) -> bool:
        """At once, that is. For a file that a grant opens with no prompt."""
        if len(self._opened) >= _MOST_REMEMBERED:
            self._opened.clear()
        self._opened[thread] += 1
        return self._opened[thread] <= _FILES_OF_A_PROGRAM

    def learn(self, path: str) -> list[str]:
        """Masks the file's secrets from now on, and returns their names."""
        with self._lock, suppress(OSError):
            status = os.lstat(path)
            version = path, status.st_ctime_ns
            if stat.S_ISREG(status.st_mode) and version not in self._names:
                if len(self._names) >= _MOST_REMEMBERED:
                    self._names.clear()
                secrets = _secrets_in(path)
                if self._is_users(path, status.st_ctime_ns):
                    masked = secrets[: _MOST_MASKED - self._masked]
                    self._redactor.add(_with_lines(masked))
                    self._masked += len(masked)
                self._names[version] = list(dict.fromkeys(name for name, _ in secrets))
            return self._names.get(version, [])
        return []

    def _found_later(self, since: float, path: str, changed: int, name: str, value: str) -> None:
        """Not a plain word, such as the password `postgres` of some example."""
        is_word = value.isalpha() and value.islower()
        with self._lock:
            is_due = value not in self._in_passing and len(self._in_passing) < _MOST_MASKED_IN_PASSING
            if is_due and not is_word and self._is_users(path, changed):
                self._in_passing.add(value)
                self._redactor.add_late(_with_lines([(name, value)]), since)

    def _is_users(self, path: str, changed: int) -> bool:
        return changed < self._started or not self._is_writable(path)


def _with_lines(secrets: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """A key of many lines is also masked line by line."""
    return [
        (name, part)
        for name, value in secrets
        for part in (value, *(line.strip() for line in value.splitlines()[:100]))
    ]


def _secrets_in(path: str) -> list[tuple[str, str]]:
    text = read_regular(path, _SEARCHED_BYTES).partition(b"\0")[0]
    return [(each.name, each.value) for each in find_secrets(text.decode(errors="backslashreplace"), path)]
