"""Keeps the values of known secrets out of what agentdeck records. `recognition.py` finds them in files."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

MIN_SECRET_LENGTH = 8  # shorter values, such as `true`, turn up in innocent text

# Every runner has this in its environment, so that `agentdeck probe` can look for it in any sandbox.
CANARY_VARIABLES = {"AGENTDECK_CANARY_TOKEN": "a-canary-and-no-secret"}

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PASS|_PWD|CREDENTIALS?|AUTH|PAT|WEBHOOK)S?\d*(_|$)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
_MASK = re.compile(r"(\[secret [^]\0]*\])")


def is_secret_name(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable)) and not variable.endswith(("_SOCK", "_FILE", "_PATH", "_DIR"))


def secrets_in(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """(name, value) of each variable named like a secret, and of each password in a URL."""
    for name, value in environment.items():
        if is_secret_name(name):
            yield name, value
        for password in _URL_PASSWORD.findall(value):
            yield name, password


class Redactor:
    """`redact` may be called from any thread, also while another adds to it."""

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        self._names: dict[str, str] = {}  # by value
        self.on_late: Callable[[Sequence[tuple[str, str]], float], None] = lambda _secrets, _since: None
        self.add(secrets)

    def add(self, secrets: Iterable[tuple[str, str]]) -> None:
        self._names.update({value: name for name, value in secrets if len(value) >= MIN_SECRET_LENGTH})
        self._longest_first = sorted(self._names.items(), key=lambda pair: -len(pair[0]))

    def add_late(self, secrets: Sequence[tuple[str, str]], since: float) -> None:
        """For secrets that may be in what has been recorded since that time. `on_late` sees to that."""
        self.add(secrets)
        self.on_late(secrets, since)

    def redact_again(self, text: str) -> str:
        """Leaves the masks that it has as they are."""
        parts = _MASK.split(text)
        parts[::2] = map(self.redact, parts[::2])
        return "".join(parts)

    def redact(self, text: str) -> str:
        for value, name in self._longest_first:
            text = text.replace(value, f"[secret {name}]")
        return text
