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

from agentdeck.security.credentials.recognition import Secret, find_secrets
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.system.nofollow import read_regular

_SEARCHED_BYTES = 256 << 10
_FILES_OF_A_PROGRAM = 64  # a build opens thousands, and has to stay fast
_MOST_MASKED = 2000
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

    def is_worth_searching(self, thread: int) -> bool:
        """For a file that a grant opens with no prompt."""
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
                text = read_regular(path, _SEARCHED_BYTES).partition(b"\0")[0]
                secrets = find_secrets(text.decode(errors="backslashreplace"), path)
                if status.st_ctime_ns < self._started or not self._is_writable(path):
                    self._mask(secrets[: _MOST_MASKED - self._masked])
                self._names[version] = list(dict.fromkeys(each.name for each in secrets))
            return self._names.get(version, [])
        return []

    def _mask(self, secrets: list[Secret]) -> None:
        """A key of many lines is also masked line by line."""
        self._masked += len(secrets)
        self._redactor.add(
            (secret.name, part)
            for secret in secrets
            for part in (secret.value, *(line.strip() for line in secret.value.splitlines()[:100]))
        )
