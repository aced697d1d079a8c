"""Typed values as bytes, and back.

They are written by Python's own `json`, which alone keeps the lone surrogates that stand for those bytes
of a file's name that are not UTF-8.
"""

import json
from pathlib import Path
from typing import Any

import msgspec

from agentdeck.api.errors import UserError


def pack(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value, enc_hook=str)).encode()


def unpack(data: bytes, shape: Any) -> Any:
    try:
        return convert(json.loads(data), shape)
    except (ValueError, RecursionError) as error:
        raise not_understood(str(error)) from None


def convert(value: object, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape, str_keys=True, dec_hook=lambda _, text: Path(text))
    except msgspec.ValidationError as error:
        raise not_understood(str(error)) from None


def not_understood(cause: str) -> UserError:
    return UserError(f"The other end is not understood ({cause}). Install the same agentdeck on both.")
