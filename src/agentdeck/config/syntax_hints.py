"""Names the mistake behind a syntax error, where a parser says only that something is invalid."""

import re
import unicodedata


def hint_for_text(rest: str) -> str:
    """`rest` starts where the parser stopped. Returns a sentence with a space before it, or nothing."""
    if rest.startswith(("“", "”", "„", "‘", "’")):
        return ' That is a typographic quote. Use ".'
    if rest.startswith("```"):
        return " That line is Markdown. Delete it."
    if rest and not rest[0].isascii() and not rest[0].isprintable():
        name = unicodedata.name(rest[0], "unnamed").lower()
        return f" There is an invisible U+{ord(rest[0]):04X} ({name}). Type the line again."
    return ""


def hint_for_toml(cause: str, rest: str) -> str:
    if cause.startswith(("Unescaped", "Invalid hex", "Escaped")):
        return " In double quotes a backslash starts an escape. Use single quotes, and / in paths."
    if cause == "Invalid value" and re.match(r"[\w~/.*]", rest):
        return " Text needs quotes; true and false are in lower case."
    return hint_for_text(rest)


def hint_for_json(before: str, rest: str) -> str:
    if rest.startswith(("//", "/*", "#")):
        return " JSON has no comments."
    if (before.rstrip().endswith(",") and rest.startswith(("]", "}"))) or re.match(r",\s*[]}]", rest):
        return " There must be no comma before a closing bracket."
    return hint_for_text(rest)
