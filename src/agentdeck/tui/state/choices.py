"""What the user last chose in the new-task form."""

from pathlib import Path

from msgspec import Struct

from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache

FORMAT = 1


class Choices(Struct):
    by_repository: dict[str, dict[str, str]] = {}  # agent, sandbox, image
    by_agent: dict[str, dict[str, str]] = {}  # permissions, model, effort


def _path() -> Path:
    return paths.state_dir() / "choices.json"


def load_choices() -> Choices:
    return read_cache(_path(), Choices, version=FORMAT)


def save_choices(choices: Choices) -> None:
    write_cache(_path(), choices, version=FORMAT)
