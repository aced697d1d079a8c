"""Finds the lines of a file that look like secrets, mostly by the rules of detect-secrets."""

import os
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

# Its detectors that go by a token's own shape. The others mistake hashes and identifiers for secrets.
_DETECTORS = (
    *("aws.AWSKeyDetector", "azure_storage_key.AzureStorageKeyDetector", "discord.DiscordBotTokenDetector"),
    *("github_token.GitHubTokenDetector", "gitlab_token.GitLabTokenDetector", "npm.NpmDetector"),
    *("openai.OpenAIDetector", "private_key.PrivateKeyDetector", "pypi_token.PypiTokenDetector"),
    *("sendgrid.SendGridDetector", "slack.SlackDetector", "square_oauth.SquareOAuthDetector"),
    *("stripe.StripeDetector", "telegram_token.TelegramBotTokenDetector"),
)
_MORE_SHAPES = {
    "API key": r"sk-(?<![\w-]sk-)(ant|proj|or)-[\w-]{20}",
    "GitHub Token": r"github_pat_\w{22}",
    "Google API key": r"AIza[\w-]{35}",
    "Private Key": r"BEGIN ENCRYPTED PRIVATE KEY",
}
_MIXED = r"(?=[\w+/=-]*\d)(?=[\w+/=-]*[a-zA-Z])"  # letters and digits: no plain word or number
_URL_PASSWORD = re.compile(rf"://[^\s:/@]*:{_MIXED}[\w+=%-]{{8,}}@")
_ASSIGNMENT = re.compile(
    rf"""(?<![\w-])([\w-]+)["']?[ \t]*[:=][ \t]*["']?{_MIXED}[\w+/=-]{{12,}}(?:["']|[ \t\r]*$)""",
    re.MULTILINE,
)
_NAME_PARTS = re.compile(r"(?<=[a-z])(?=[A-Z])|-")
# `key` alone, or as in `cache_key`, is seldom a secret.
_SECRET_ENDING = re.compile(
    r"(token|secret|passw(or)?d|(api|access|secret|private|auth)_?key)$", re.IGNORECASE
)
_SECRET_WORDS = ("token", "secret", "passw", "key")
# The rules are slow, so they see only lines with a long word or a marker. Each of them needs one.
_WORD_AS_W = bytes(ord("w") if re.match(rb"[\w+/=-]", bytes([byte])) else ord(" ") for byte in range(256))
_LONG_WORD, _MARKERS = b"w" * 12, (b"PRIVATE KEY", b"://")
_LONGEST_LINE, _OVERLAP = 4000, 300  # a longer one is searched in overlapping parts
_MOST_FOUND = 1000


class Secret(NamedTuple):
    kind: str
    line: int
    text: str  # what matched, to know it again in another version of the file


class SecretSearch:
    """Takes a file's content in pieces of any size."""

    def __init__(self) -> None:
        self._found: dict[str, Secret] = {}
        self._pending, self._line = b"", 1

    def feed(self, piece: bytes) -> None:
        whole, newline, self._pending = (self._pending + piece).rpartition(b"\n")
        self._search(whole + newline)
        if len(self._pending) > _LONGEST_LINE:
            self._search(self._pending)
            self._pending = self._pending[-_OVERLAP:]

    def finish(self) -> tuple[Secret, ...]:
        self._search(self._pending)
        return tuple(self._found.values())

    def _search(self, data: bytes) -> None:
        parts, counted = [], 0
        for start, end in _candidate_lines(data):
            self._line, counted = self._line + data.count(b"\n", counted, start), start
            for offset in range(start, end, _LONGEST_LINE - _OVERLAP):
                parts.append((self._line, data[offset : min(offset + _LONGEST_LINE, end)].decode("latin-1")))
        self._line += data.count(b"\n", counted)
        # Most text has no secret. One search of all parts together shows that much faster than one of each.
        if parts and len(self._found) < _MOST_FOUND and any(_matches("\n".join(part for _, part in parts))):
            for line, part in parts:
                for kind, text in _matches(part):
                    self._found.setdefault(text, Secret(kind, line, text))


def secrets_in(text: str) -> tuple[Secret, ...]:
    search = SecretSearch()
    search.feed(os.fsencode(text))
    return search.finish()


def _candidate_lines(data: bytes) -> list[tuple[int, int]]:
    spans = set()
    for text, sign in ((data.translate(_WORD_AS_W), _LONG_WORD), *((data, marker) for marker in _MARKERS)):
        position = text.find(sign)
        while position >= 0:
            end = data.find(b"\n", position)
            end = len(data) if end < 0 else end
            spans.add((data.rfind(b"\n", 0, position) + 1, end))
            position = text.find(sign, end)
    return sorted(spans)


def _matches(text: str) -> Iterator[tuple[str, str]]:
    for kind, pattern in _shapes():
        if match := pattern.search(text):
            yield kind, match[0]
    if match := _URL_PASSWORD.search(text):
        yield "password in a URL", match[0]
    lower = text.lower()
    if not any(word in lower for word in _SECRET_WORDS):  # the slowest rule needs one of these
        return
    for match in _ASSIGNMENT.finditer(text):
        if _SECRET_ENDING.search(_NAME_PARTS.sub("_", match[1])):
            yield "password or token", match[0]


@cache
def _shapes() -> list[tuple[str, re.Pattern[str]]]:
    """Only the patterns are taken, so nothing is ever sent anywhere to be verified."""
    shapes = [(kind, re.compile(pattern)) for kind, pattern in _MORE_SHAPES.items()]
    for module, _, name in (each.partition(".") for each in _DETECTORS):
        detector = getattr(import_module(f"detect_secrets.plugins.{module}"), name)()
        shapes += [(detector.secret_type, pattern) for pattern in detector.denylist]
    return shapes
