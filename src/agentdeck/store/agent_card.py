"""The entries of the set-up card that were found for an agent when it was made."""

from msgspec import Struct

from agentdeck.api.card import Entry
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.documents import read_cache, write_cache

FORMAT = 1
_FILE = "card.json"


class _Card(Struct):
    entries: tuple[Entry, ...] = ()


def read_card(directory: AgentDir) -> tuple[Entry, ...]:
    return read_cache(directory.path / _FILE, _Card, version=FORMAT).entries


def write_card(directory: AgentDir, entries: tuple[Entry, ...]) -> None:
    write_cache(directory.path / _FILE, _Card(entries), version=FORMAT)
