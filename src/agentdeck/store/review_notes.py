"""What the user has seen of an agent's work, and has to say about it."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from agentdeck.api.evidence import Check
from agentdeck.api.work import ShownChange
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.documents import read_dispensable, write_document
from agentdeck.system.files import locked

_FORMAT = 1


class Comment(Struct, frozen=True, kw_only=True):
    path: str
    line: int  # 0 for the whole file
    removed: bool = False  # `line` counts in the old version
    quote: str = ""
    text: str


class Seen(Struct, frozen=True):
    head: str
    tree: str
    left_out: tuple[str, ...] = ()
    unfiltered: bool = False


class Notes(Struct, kw_only=True):
    reviewed: tuple[Seen, ...] = ()  # the state that was shown last, for each checkout
    change: ShownChange | None = None  # and what its target was to get from it
    viewed: dict[str, str] = {}  # path -> the version that was marked
    comments: list[Comment] = []
    outbox: list[str] = []  # messages that wait for the agent to be at rest
    check: Check | None = None


def read_notes(directory: AgentDir) -> Notes:
    holds = "your review marks and unsent comments"
    return read_dispensable(directory.path / "review.json", Notes, version=_FORMAT, holds=holds)


@contextmanager
def editing_notes(directory: AgentDir, *, wait: bool = True) -> Iterator[Notes]:
    with locked(directory.path / "review.lock", wait=wait):
        notes = read_notes(directory)
        yield notes
        write_document(directory.path / "review.json", notes, version=_FORMAT, durable=False)
