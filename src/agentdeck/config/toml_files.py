"""Reads TOML into Structs. An error names the file, the line, the cause and the nearest valid key."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.api.text import shorten
from agentdeck.config.text_files import file_error

T = TypeVar("T")
Table = dict[str, Any]
KeyPath = tuple[str | int, ...]

_TOML_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class TomlFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        try:
            self.table: Table = tomllib.loads(text)
        except RecursionError:
            raise file_error(path, None, "it is nested too deeply.") from None
        except ValueError as error:
            raise self._syntax_error(error) from None

    def _syntax_error(self, error: ValueError) -> UserError:
        from agentdeck.config.syntax_hints import hint_for_toml

        cause, _, place = str(error).partition(" (at ")
        line, rest = self.text.rstrip().count("\n") + 1, ""
        if found := re.match(r"line (\d+), column (\d+)", place):
            line = int(found[1])
            rest = self.text.split("\n")[line - 1][int(found[2]) - 1 :]
        return file_error(self.path, line, f"this is not valid TOML: {cause}.{hint_for_toml(cause, rest)}")

    def convert(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.table, shape)
        except msgspec.ValidationError as error:
            raise self.error(*_blame(self.table, shape, (), error, shape)) from None

    def error(self, key: KeyPath, cause: str) -> UserError:
        name = ".".join(part for part in key if isinstance(part, str))
        return file_error(self.path, self._line_of(key), f"{shorten(name, 80)}: {cause}" if name else cause)

    def _line_of(self, key: KeyPath) -> int | None:
        """tomllib keeps no positions, so this parses one statement at a time until the key shows up."""
        header = ""
        for number, lines in _statements(self.text):
            source = "\n".join(lines)
            is_header = source.lstrip().startswith("[")
            if is_header:
                header = source
            try:
                value: Any = tomllib.loads(header if is_header else f"{header}\n{source}")
                for part in key:
                    value = value[part]
            except (LookupError, TypeError, ValueError):
                continue
            spellings = (f'"{value}"', f"'{value}'") if isinstance(value, str) else ()
            return number + next((i for i, line in enumerate(lines) if any(s in line for s in spellings)), 0)
        return None


def _statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """The first line's number and the lines of each header, assignment, comment or blank line."""
    pending: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        pending.append(line)
        if len(pending) > 1 and not re.search(r"""(]|}|"{3}|'{3})\s*(#.*)?$""", line):
            continue
        try:
            tomllib.loads("\n".join(pending))
        except ValueError:
            continue
        yield number - len(pending) + 1, pending
        pending = []


def nearest(word: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in valid}
    close = get_close_matches(word.lower()[:80], by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def _bare(shape: Any) -> Any:
    """Without constraints and without `| None`."""
    if get_origin(shape) is Annotated:
        return _bare(get_args(shape)[0])
    if get_origin(shape) in (Union, UnionType):
        options = [option for option in get_args(shape) if option is not NoneType]
        return _bare(options[0]) if len(options) == 1 else shape
    return shape


def _fields(shape: Any) -> dict[str, Any] | None:
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(shape)}
    return None


def _all_keys(shape: Any, prefix: str = "") -> Iterator[str]:
    for name, child in (_fields(_bare(shape)) or {}).items():
        yield prefix + name
        if prefix.count(".") < 4:  # a shape may contain itself
            yield from _all_keys(child, f"{prefix}{name}.")


def _unknown_key(name: str, valid: Iterable[str], root: Any) -> str:
    elsewhere = [key for key in _all_keys(root) if key.rpartition(".")[2] == name]
    if guess := nearest(name, valid) or " or ".join(elsewhere):
        return f"unknown key. Did you mean {guess}?"
    return f"unknown key. The keys here are {', '.join(valid)}."


def _blame(value: Any, shape: Any, key: KeyPath, error: Exception, root: Any) -> tuple[KeyPath, str]:
    """The innermost key at fault, and why. msgspec's own paths leave out the keys of dicts."""
    shape = _bare(shape)
    children: list[tuple[str | int, Any, Any]] = []
    if isinstance(value, dict) and (fields := _fields(shape)) is not None:
        for name in value:
            if name not in fields:
                return (*key, name), _unknown_key(name, fields, root)
        children = [(name, item, fields[name]) for name, item in value.items()]
    elif isinstance(value, dict) and get_origin(shape) is dict:
        children = [(name, item, get_args(shape)[1]) for name, item in value.items()]
    elif isinstance(value, list) and (get_origin(shape) is list or get_args(shape)[1:] == (...,)):
        children = [(index, item, get_args(shape)[0]) for index, item in enumerate(value)]
    for part, item, item_shape in children:
        try:
            msgspec.convert(item, item_shape)
        except msgspec.ValidationError as inner:
            return _blame(item, item_shape, (*key, part), inner, root)
    return key, _wrong_value(shape, error)


def _wrong_value(shape: Any, error: Exception) -> str:
    if isinstance(shape, type) and issubclass(shape, Enum):
        return f"it must be one of {', '.join(str(member.value) for member in shape)}."
    if get_origin(shape) is Literal:
        return f"it must be one of {', '.join(map(str, get_args(shape)))}."
    message = re.sub(r"`([\w |]+)`", _in_toml_words, str(error).partition(" - at `")[0])
    return f"{message[:1].lower()}{message[1:].rstrip('.')}."


def _in_toml_words(types: re.Match[str]) -> str:
    return " or ".join(_TOML_WORDS.get(name, name) for name in types[1].split(" | ") if name != "null")
