"""The screen and scrollback that an agent left behind."""

from pathlib import Path

from agentdeck.api.screen import LastScreen, rows_as_text
from agentdeck.system.documents import read_optional, write_document

FORMAT = 1


def write(path: Path, last: LastScreen) -> None:
    write_document(path, last, version=FORMAT, durable=False)


def read(path: Path) -> LastScreen:
    return read_optional(path, LastScreen, version=FORMAT, holds="the last screen")


def read_text(path: Path, history: bool) -> str:
    last = read(path)
    return rows_as_text(last.scrollback + last.screen if history else last.screen, unwrap=history)
