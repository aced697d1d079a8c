"""Reads `NAME=value` files. Nothing in them is run or expanded, and no error shows a value."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentdeck.config.text_files import file_error, read_required
from agentdeck.config.values import VARIABLE_NAME

_BLANK = re.compile(r"[^\S\n]*(?:#.*)?(?:\n|\Z)")
_NAME = re.compile(rf"[^\S\n]*(?:export[^\S\n]+)?({VARIABLE_NAME.pattern})[^\S\n]*=")
_OPENING_QUOTE = re.compile(r"""[^\S\n]*(["'])""")
_QUOTED = {"'": re.compile(r"([^']*)'"), '"': re.compile(r'((?:[^"\\]|\\.)*+)"', re.DOTALL)}
_REST_OF_LINE = re.compile(r"(.*)\n?")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$", "`": "`", "\n": ""}
_LONGEST_VARIABLE = 128 * 1024 - 2  # past this, execve fails


def read_env_files(paths: Iterable[str | Path]) -> dict[str, str]:
    """The variables of all the files; a later one wins."""
    variables: dict[str, str] = {}
    for path in map(Path, paths):
        text = read_required(path, "Create it, or take it out of sandbox.env.files.")
        variables.update(_assignments(path, text))
    return variables


def _assignments(path: Path, text: str) -> Iterator[tuple[str, str]]:
    position = 0
    while position < len(text):
        if blank := _BLANK.match(text, position):
            position = blank.end()
            continue
        try:
            name, value, position = _assignment(text, position)
        except ValueError as error:
            raise file_error(path, text.count("\n", 0, position) + 1, str(error)) from None
        yield name, value


def _assignment(text: str, position: int) -> tuple[str, str, int]:
    name = _NAME.match(text, position)
    if not name:
        from agentdeck.config.syntax_hints import hint_for_text

        hint = hint_for_text(text[position:])
        raise ValueError(f"expected NAME=value, where NAME is letters, digits and underscores.{hint}")
    if opening := _OPENING_QUOTE.match(text, name.end()):
        quoted = _QUOTED[opening[1]].match(text, opening.end())
        if not quoted:
            raise ValueError("the quote that opens this value is never closed.")
        end = _BLANK.match(text, quoted.end())
        if not end:
            raise ValueError("text follows the closing quote. Put the whole value in one pair of quotes.")
        value = quoted[1]
        if opening[1] == '"':
            value = re.sub(r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
    else:
        end = _REST_OF_LINE.match(text, name.end())
        assert end
        value = re.split(r"\s#", end[1], maxsplit=1)[0].strip()
        if value.startswith(("“", "‘", "„")):
            raise ValueError("the value starts with a typographic quote. Use \" or '.")
    if len(name[1]) + len(value.encode()) > _LONGEST_VARIABLE:
        raise ValueError("the value is over 128 KiB, the most that Linux passes to a program.")
    return name[1], value, end.end()
