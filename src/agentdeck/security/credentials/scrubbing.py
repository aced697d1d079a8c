"""Takes the secrets out of a file that a sandbox is shown, and tells which they were."""

import json
import re
from collections.abc import Iterable

from msgspec import Struct

from agentdeck.api.home import Withheld
from agentdeck.security.credentials.recognition import Syntax, find_secrets, url_credentials
from agentdeck.security.credentials.tokens import ANY_PLACEHOLDER

_SECRET_KEY = re.compile(
    r"(token|password|passwd|secret|_auth|authident|api[-_]?key|_key)\W*$", re.IGNORECASE
)


class Removal(Struct, frozen=True, array_like=True):
    """How to take one secret out of a text. It holds nothing of the secret, so it may be stored."""

    name: str
    line: int
    start: int
    end: int
    stand_in: str


class Scrubbed(Struct, frozen=True):
    data: bytes
    withheld: list[Withheld]


def scrub(path: str, data: bytes, syntax: Syntax | None = None) -> Scrubbed:
    """The result still parses, and is otherwise the same. `path` tells the syntax, and is not opened."""
    return without(removals_for(path, data, syntax), path, data)


def removals_for(path: str, data: bytes, syntax: Syntax | None = None) -> list[Removal]:
    secrets = find_secrets(data.decode(*_codec_of(data)), path, syntax)
    real = (each for each in secrets if not re.fullmatch(ANY_PLACEHOLDER, each.value))
    return [Removal(each.name, each.line, each.start, each.end, each.stand_in) for each in real]


def without(removals: list[Removal], path: str, data: bytes) -> Scrubbed:
    if not removals:
        return Scrubbed(data, [])
    codec = _codec_of(data)
    clean = _replaced(data.decode(*codec), ((each.start, each.end, each.stand_in) for each in removals))
    withheld = [Withheld(path, each.line, each.name) for each in removals]
    return Scrubbed(clean.encode(*codec), withheld)


def scrub_urls(text: str) -> str:
    return _replaced(text, sorted(found[2:] for found in url_credentials(text)))


def is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def _codec_of(data: bytes) -> tuple[str, str]:
    """Windows saves settings as UTF-16, and Maven reads them so. Only UTF-8 can carry stray bytes along."""
    encoding = json.detect_encoding(data)
    return encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace"


def _replaced(text: str, spans: Iterable[tuple[int, int, str]]) -> str:
    kept, position = [], 0
    for start, end, stand_in in spans:
        kept += [text[position:start], stand_in]
        position = end
    return "".join(kept) + text[position:]
