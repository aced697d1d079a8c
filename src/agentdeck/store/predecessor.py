"""The agent that a new one waits for. The file exists until the wait is over."""

from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import Agent
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.documents import read_document, write_document

_FORMAT = 1


class Predecessor(Struct, frozen=True):
    key: str
    name: str
    created: float  # tells it from a later agent of that name


def predecessor_file(directory: AgentDir) -> Path:
    return directory.path / "after.json"


def write_predecessor(directory: AgentDir, other: Agent) -> None:
    predecessor = Predecessor(other.key, other.record.name, other.record.created)
    write_document(predecessor_file(directory), predecessor, version=_FORMAT)


def read_predecessor(directory: AgentDir) -> Predecessor | None:
    try:
        return read_document(predecessor_file(directory), Predecessor, version=_FORMAT)
    except FileNotFoundError:
        return None
