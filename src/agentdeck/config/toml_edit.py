"""Changes one value in TOML text, and proves that it changed nothing else."""

import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from agentdeck.api.errors import UserError
from agentdeck.config.toml_files import statements

Change = Callable[[Any, str], None]  # given the table (plain, or tomlkit's) and the key in it


def edited(text: str, key_path: tuple[str, ...], change: Change) -> str:
    before, expected = tomllib.loads(text), tomllib.loads(text)
    _apply(expected, key_path, change)
    if expected == before:
        return text
    for candidate in _candidates(text, key_path, change, reduce(dict.__getitem__, key_path, expected)):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(candidate) == expected:
                return candidate
    raise UserError(f"cannot set {'.'.join(key_path)} in a file laid out like this. Set it yourself.")


def _apply(table: Any, key_path: tuple[str, ...], change: Change) -> None:
    for name in key_path[:-1]:
        if name not in table:
            table[name] = {}
        table = table[name]
        if not isinstance(table, dict):
            raise UserError(f"{name} is not a table of settings.")
    change(table, key_path[-1])


def _candidates(text: str, key_path: tuple[str, ...], change: Change, value: object) -> Iterator[str]:
    with suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(text)
        _apply(document, key_path, change)
        yield tomlkit.dumps(document)

    # Among dotted keys or tables out of order, tomlkit can misplace or lose a new key. Add it as a line.
    def assignment(depth: int) -> str:
        return f"{_dotted(key_path[depth:])} = {tomlkit.item(value).as_string()}"

    yield f"{text.rstrip()}\n\n[{_dotted(key_path[:-1])}]\n{assignment(-1)}\n"
    lines = text.split("\n")
    headers = [number for number, (first, *_) in statements(text) if first.lstrip().startswith("[")]
    for number in (*headers, 0):
        for depth in range(len(key_path)):
            yield "\n".join([*lines[:number], assignment(depth), *lines[number:]])


def _dotted(names: tuple[str, ...]) -> str:
    return ".".join(tomlkit.key(name).as_string() for name in names)
