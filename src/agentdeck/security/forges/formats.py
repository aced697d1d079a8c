"""Reads the files in which tools keep their logins. No I/O. What cannot be read is left out."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_NETRC_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)')
_NETRC_IGNORED = re.compile(r"(?m)^[ \t]*(#.*|macdef\b.*(\n.+)*)")
_YAML_LINE = re.compile(
    r"""( *)["']?([^\s#"'][^\s"']*?)["']?:(?: +(?:!!\w+ *)?("[^"]*"|'[^']*'|[^#]*))?(?:\s*#.*)?"""
)


def text_of(data: bytes) -> str:
    """Also of a file that was saved on Windows."""
    return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n")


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


def xml_tree(text: str) -> "Element | None":
    """Without comments, and with no namespace in the names of its elements."""
    if not text:
        return None
    from xml.etree import ElementTree

    try:
        top = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return None
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2]
    return top


def xml_text(top: "Element") -> str:
    from xml.etree import ElementTree

    return ElementTree.tostring(top, "unicode")


def maven_logins(text: str, environ: Mapping[str, str]) -> Iterator[tuple[str, str, str, str]]:
    """The id, URL, user and password of each server whose URL is in these settings too."""
    if (top := xml_tree(text)) is None:
        return

    def value(element: "Element", name: str) -> str:
        written = element.findtext(name, "").strip()
        return re.sub(r"\$\{env\.(\w+)\}", lambda match: environ.get(match[1], ""), written)

    places = [each for kind in ("mirror", "repository", "pluginRepository") for each in top.iter(kind)]
    for server in top.iter("server"):
        name, password = value(server, "id"), value(server, "password")
        if password and not re.search(r"\{.+\}", password):  # in braces, it is encrypted
            for url in dict.fromkeys(value(each, "url") for each in places if value(each, "id") == name):
                yield name, url, value(server, "username"), password
