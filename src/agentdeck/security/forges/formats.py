"""Reads the files in which tools keep their logins. No I/O. What cannot be read is left out."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_NETRC_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)')
_NETRC_IGNORED = re.compile(r"(?m)^[ \t]*(#.*|macdef\b.*(\n.+)*)")
_YAML_LINE = re.compile(
    r"""( *)["']?([^\s#"'][^\s"']*?)["']?:(?: +(?:!!\w+ *)?("[^"]*"|'[^']*'|[^#]*))?(?:\s*#.*)?"""
)


def netrc_logins(text: str) -> Iterator[tuple[str, str, str]]:
    """Host, user and password. A `default` entry names no host, so it is left out."""
    found = _NETRC_WORD.findall(_NETRC_IGNORED.sub("", text))
    words = (plain or re.sub(r"\\(.)", r"\1", quoted) for quoted, plain in found)
    entries: list[dict[str, str]] = [{}]
    for word in words:
        if word in ("machine", "default"):
            entries.append({})
        if word in ("machine", "login", "password", "account"):
            entries[-1][word] = next(words, "")
    for entry in entries:
        if entry.get("machine") and (entry.get("login") or entry.get("password")):
            yield entry["machine"], entry.get("login", ""), entry.get("password", "")


def yaml_tables(text: str) -> dict[str, Any]:
    """Nested tables of strings, which is all that `gh` and `glab` write."""
    top: dict[str, Any] = {}
    nesting = [(-1, top)]
    for line in text.splitlines():
        if match := _YAML_LINE.fullmatch(line.rstrip()):
            depth, key, value = len(match[1]), match[2], (match[3] or "").strip()
            while nesting[-1][0] >= depth:
                nesting.pop()
            table = nesting[-1][1]
            table[key] = value.strip("\"'") if value and value != "{}" else {}
            if not value:
                nesting.append((depth, table[key]))
    return top


def npm_settings(text: str, environ: Mapping[str, str]) -> dict[str, str]:
    text = re.sub(r"\$\{(\w+)\??\}", lambda match: environ.get(match[1], ""), text)
    lines = (line.strip().partition("=") for line in text.splitlines())
    return {
        key.strip().strip("\"'"): re.sub(r"\s[#;].*", "", value).strip().strip("\"'")
        for key, equals, value in lines
        if equals and not key.startswith(("#", ";"))
    }
