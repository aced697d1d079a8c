"""Keeps the values of known secrets out of what agentdeck records. `recognition.py` finds them in files."""

import re
from collections.abc import Iterable, Iterator, Mapping

MIN_SECRET_LENGTH = 8  # shorter values, such as `true`, turn up in innocent text

# Every runner has this in its environment, so that `agentdeck probe` can look for it in any sandbox.
CANARY_VARIABLES = {"AGENTDECK_CANARY_TOKEN": "a-canary-and-no-secret"}

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PASS|_PWD|CREDENTIALS?|AUTH|PAT|WEBHOOK)S?\d*(_|$)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")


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
        self.add(secrets)

    def add(self, secrets: Iterable[tuple[str, str]]) -> None:
        self._names.update({value: name for name, value in secrets if len(value) >= MIN_SECRET_LENGTH})
        self._longest_first = sorted(self._names.items(), key=lambda pair: -len(pair[0]))

    def redact(self, text: str) -> str:
        for value, name in self._longest_first:
            text = text.replace(value, f"[secret {name}]")
        return text
