"""The panes as the last dashboard left them."""

from pathlib import Path

from agentdeck.system import paths
from agentdeck.system.documents import read_convenience, write_convenience
from agentdeck.tui.state.layout import Layout, panes

FORMAT = 1


def _path() -> Path:
    return paths.state_dir() / "layout.json"


def load_layout() -> Layout:
    layout = read_convenience(_path(), Layout, version=FORMAT)
    ids = [pane.id for pane in panes(layout.root)]
    return layout if layout.focus in ids and len(set(ids)) == len(ids) else Layout()


def save_layout(layout: Layout) -> None:
    write_convenience(_path(), layout, version=FORMAT)
