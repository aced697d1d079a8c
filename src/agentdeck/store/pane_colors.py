"""The colours of the last dashboard. Agents ask for them at their start, before any pane shows them."""

from pathlib import Path

from agentdeck.api.screen import Colors
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache

FORMAT = 1


def _path() -> Path:
    return paths.state_dir() / "pane-colors.json"


def recall_colors() -> Colors:
    return read_cache(_path(), Colors, version=FORMAT)


def remember_colors(colors: Colors) -> None:
    write_cache(_path(), colors, version=FORMAT)
