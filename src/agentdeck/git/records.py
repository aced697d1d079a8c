"""Documents that work would be out of reach without. Each has a spare, in case it is damaged."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from agentdeck.system.documents import NewerDocument, UnreadableDocument, read_document, write_document

T = TypeVar("T")


def write_record(path: Path, value: object, *, version: int) -> None:
    write_document(path, value, version=version)
    with suppress(OSError):
        write_document(_spare(path), value, version=version, durable=False)


def read_record(path: Path, shape: type[T], *, version: int, way_out: str) -> T:
    """Raises FileNotFoundError if there is none. `way_out` is said if the spare does not help either."""
    try:
        return read_document(path, shape, version=version)
    except NewerDocument:
        raise
    except (FileNotFoundError, UnreadableDocument) as error:
        with suppress(FileNotFoundError, UnreadableDocument):
            return read_document(_spare(path), shape, version=version)
        if isinstance(error, FileNotFoundError):
            raise
        raise UnreadableDocument(f"{error}. {way_out}") from None


def _spare(path: Path) -> Path:
    return path.with_suffix(".spare")
