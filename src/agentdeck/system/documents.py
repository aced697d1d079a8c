"""Versioned JSON files: `{"format": N, "data": ...}`."""

from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.system.files import write_atomically

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    data: msgspec.Raw


class UnreadableDocument(UserError):
    pass


class NewerDocument(UnreadableDocument):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was written by a newer agentdeck. Upgrade to read it.")


def write_document(path: Path, value: object, *, version: int, durable: bool = True) -> None:
    write_atomically(path, msgspec.json.encode({"format": version, "data": value}), durable=durable)


def read_document(path: Path, shape: type[T], *, version: int) -> T:
    """Raises FileNotFoundError if there is none."""
    try:
        envelope = msgspec.json.decode(path.read_bytes().removeprefix(BOM_UTF8), type=_Envelope)
        if envelope.format > version:
            raise NewerDocument(path)
        return msgspec.json.decode(envelope.data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableDocument(f"{path} is damaged: {error}") from None


def read_optional(path: Path, shape: type[T], *, version: int, holds: str) -> T:
    """The defaults if there is none. For a damaged one, the error says what deleting it costs."""
    try:
        return read_document(path, shape, version=version)
    except FileNotFoundError:
        return shape()
    except NewerDocument:
        raise
    except UnreadableDocument as error:
        raise UnreadableDocument(f"{error}. Delete it: it holds only {holds}.") from None


def read_cache(path: Path, shape: type[T], *, version: int) -> T:
    """For what the user would hardly miss: one that cannot be read gives way to the defaults."""
    try:
        return read_document(path, shape, version=version)
    except (OSError, UnreadableDocument):
        return shape()


def write_cache(path: Path, value: object, *, version: int) -> None:
    """Where it can, and not over one of a later release."""
    try:
        read_document(path, msgspec.Raw, version=version)
    except NewerDocument:
        return
    except (OSError, UnreadableDocument):
        pass
    with suppress(OSError):
        write_document(path, value, version=version, durable=False)


def write_with_spare(path: Path, value: object, *, version: int) -> None:
    """For a document that work would be out of reach without."""
    write_document(path, value, version=version)
    with suppress(OSError):
        write_document(_spare(path), value, version=version, durable=False)


def read_with_spare(path: Path, shape: type[T], *, version: int, advice: str) -> T:
    """Raises FileNotFoundError if there is none. `advice` is said if the spare does not help either."""
    try:
        return read_document(path, shape, version=version)
    except NewerDocument:
        raise
    except (FileNotFoundError, UnreadableDocument) as error:
        with suppress(FileNotFoundError, UnreadableDocument):
            return read_document(_spare(path), shape, version=version)
        if isinstance(error, FileNotFoundError):
            raise
        raise UnreadableDocument(f"{error}. {advice}") from None


def _spare(path: Path) -> Path:
    return path.with_suffix(".spare")
