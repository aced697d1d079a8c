"""What the user last chose in the new-task form."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.store.documents import UnreadableDocument, read_document, write_document
from agentdeck.system import paths

FORMAT = 1


class Choices(Struct):
    by_repository: dict[str, dict[str, str]] = {}  # agent, sandbox, image
    by_agent: dict[str, dict[str, str]] = {}  # permissions, model, effort


def _path() -> Path:
    return paths.state_dir() / "choices.json"


def load_choices() -> Choices:
    try:
        return read_document(_path(), Choices, version=FORMAT)
    except (OSError, UnreadableDocument):
        return Choices()


def save_choices(choices: Choices) -> None:
    with suppress(OSError):
        write_document(_path(), choices, version=FORMAT, durable=False)
