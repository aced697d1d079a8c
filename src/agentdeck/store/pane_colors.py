"""The colours of the last dashboard. Agents ask for them at their start, before any pane shows them."""

from contextlib import suppress
from pathlib import Path

from agentdeck.model.screen import Colors
from agentdeck.store.documents import UnreadableDocument, read_document, write_document
from agentdeck.system import paths

FORMAT = 1


def _path() -> Path:
    return paths.state_dir() / "pane-colors.json"


def recall_colors() -> Colors:
    try:
        return read_document(_path(), Colors, version=FORMAT)
    except (OSError, UnreadableDocument):
        return Colors()


def remember_colors(colors: Colors) -> None:
    with suppress(OSError):
        write_document(_path(), colors, version=FORMAT, durable=False)
