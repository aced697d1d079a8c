"""Reads the JSON lines that agents write about themselves. All of it is untrusted."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec


def parse_lines(data: bytes) -> Iterator[object]:
    for line in data.split(b"\n"):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            yield msgspec.json.decode(line)


def value_at(record: object, key: str) -> object:
    """`key` is dotted. None where there is no such value."""
    for name in key.split("."):
        record = record.get(name) if isinstance(record, dict) else None
    return record


def matches(record: object, wanted: Mapping[str, str]) -> bool:
    return all(value_at(record, key) == value for key, value in wanted.items())
