"""Data goes to stdout, messages to stderr, and untrusted text goes to neither as it is."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable


def say(message: str) -> None:
    print("agentdeck:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    # JSON leaves DEL and the C1 controls as they are, and some terminals obey them.
    text = msgspec.json.encode(value).decode()
    if not text.isprintable():
        text = "".join(c if c.isprintable() or ord(c) > 0xFFFF else f"\\u{ord(c):04x}" for c in text)
    sys.stdout.buffer.write(text.encode() + b"\n")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [heading, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heading))]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def here() -> Path:
    try:
        return Path(os.getcwd())
    except FileNotFoundError:
        raise UserError("The current directory has been deleted or moved. Change to another.") from None
