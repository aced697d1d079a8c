"""What the user has seen of an agent's work, and has to say about it."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentdeck.api.review import Notes
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.documents import read_optional, write_document
from agentdeck.system.files import locked

_FORMAT = 1


def read_notes(directory: AgentDir) -> Notes:
    holds = "your review marks and unsent comments"
    return read_optional(directory.path / "review.json", Notes, version=_FORMAT, holds=holds)


@contextmanager
def editing_notes(directory: AgentDir, *, wait: bool = True) -> Iterator[Notes]:
    with locked(directory.path / "review.lock", wait=wait):
        notes = read_notes(directory)
        yield notes
        write_document(directory.path / "review.json", notes, version=_FORMAT, durable=False)
