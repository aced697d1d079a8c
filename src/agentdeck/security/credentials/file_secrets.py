"""The secrets in the files that an agent asks for or opens: a prompt names them, and the trace masks them.

A mask must not become a disguise. So nothing is learnt from a file that the agent may have written.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from agentdeck.security.credentials.recognition import Secret, find_secrets
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.policy.boundaries import named_like_credentials
from agentdeck.system.linux.nofollow import read_regular

_SEARCHED_BYTES = 256 << 10
_FILES_OF_A_PROGRAM = 16  # a search of a tree opens thousands, and has to stay fast
_MOST_MASKED = 2000
_MOST_REMEMBERED = 4096
_MOST_NAMED = 3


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

    def warning(self, path: str) -> str | None:
        """For a prompt. The secrets are masked from now on, so also before any answer takes effect."""
        names = self.learn(path)
        if not names:
            return None
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return f"This holds secrets: {', '.join(names[:_MOST_NAMED])}{more}."

    def opened(self, path: str, thread: int) -> None:
        """For a file that a grant opens with no prompt."""
        if len(self._opened) >= _MOST_REMEMBERED:
            self._opened.clear()
        self._opened[thread] += 1
        if self._opened[thread] <= _FILES_OF_A_PROGRAM or named_like_credentials(os.path.basename(path)):
            self.learn(path)

    def learn(self, path: str) -> list[str]:
        """Returns the names of the file's secrets."""
        with self._lock, suppress(OSError):
            changed = os.lstat(path).st_ctime_ns
            if (path, changed) not in self._names:
                if len(self._names) >= _MOST_REMEMBERED:
                    self._names.clear()
                text = read_regular(path, _SEARCHED_BYTES).decode(errors="surrogateescape")
                secrets = find_secrets(text, path)
                if changed < self._started or not self._is_writable(path):
                    self._mask(secrets[: _MOST_MASKED - self._masked])
                self._names[path, changed] = list(dict.fromkeys(each.name for each in secrets))
            return self._names[path, changed]
        return []

    def _mask(self, secrets: list[Secret]) -> None:
        """A key of many lines is also masked line by line."""
        self._masked += len(secrets)
        self._redactor.add(
            (secret.name, part)
            for secret in secrets
            for part in (secret.value, *(line.strip() for line in secret.value.splitlines()[:100]))
        )
