"""The panes as the last dashboard left them."""

from contextlib import suppress
from pathlib import Path

from agentdeck.model.layout import Layout, panes
from agentdeck.store.documents import UnreadableDocument, read_document, write_document
from agentdeck.system import paths

FORMAT = 1


def _path() -> Path:
    return paths.state_dir() / "layout.json"


def load_layout() -> Layout:
    """A layout is a convenience, so one that cannot be read gives way to a fresh one."""
    try:
        layout = read_document(_path(), Layout, version=FORMAT)
    except (OSError, UnreadableDocument, RecursionError):
        return Layout()
    ids = [pane.id for pane in panes(layout.root)]
    return layout if layout.focus in ids and len(set(ids)) == len(ids) else Layout()


def save_layout(layout: Layout) -> None:
    with suppress(OSError):
        write_document(_path(), layout, version=FORMAT, durable=False)
