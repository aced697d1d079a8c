"""Versioned JSON files: `{"format": N, "data": ...}`."""

from pathlib import Path
from typing import TypeVar

import msgspec

from agentdeck.model.errors import UserError
from agentdeck.system.files import write_atomically

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    data: msgspec.Raw


class UnreadableDocument(UserError):
    pass


def write_document(path: Path, value: object, *, version: int, durable: bool = True) -> None:
    write_atomically(path, msgspec.json.encode({"format": version, "data": value}), durable=durable)


def read_document(path: Path, shape: type[T], *, version: int) -> T:
    """Raises FileNotFoundError if there is none."""
    try:
        envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
        if envelope.format > version:
            raise UnreadableDocument(f"{path} was written by a newer agentdeck. Upgrade to read it.")
        return msgspec.json.decode(envelope.data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnreadableDocument(f"{path} is damaged: {error}") from None
