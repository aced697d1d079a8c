"""What the user wrote before, to be used again."""

from pathlib import Path

from msgspec import Struct

from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.files import make_private_dir

FORMAT = 1
MAX_TEXTS = 100  # of each kind
_MAX_CHARACTERS = 1_000_000  # of each kind


class _History(Struct):
    texts: dict[str, list[str]] = {}  # by kind, such as "task"; newest first


def _path() -> Path:
    return paths.state_dir() / "history.json"


def load_history(kind: str) -> list[str]:
    """Newest first."""
    return read_cache(_path(), _History, version=FORMAT).texts.get(kind, [])


def add_to_history(kind: str, text: str) -> None:
    if not text.strip() or len(text) > _MAX_CHARACTERS:
        return
    history = read_cache(_path(), _History, version=FORMAT)
    texts = [*dict.fromkeys((text, *history.texts.get(kind, [])))][:MAX_TEXTS]
    while sum(map(len, texts)) > _MAX_CHARACTERS:
        texts.pop()
    history.texts[kind] = texts
    make_private_dir(_path().parent)
    write_cache(_path(), history, version=FORMAT)
