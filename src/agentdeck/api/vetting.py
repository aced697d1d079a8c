"""Refuses values from another machine that have the right type, and that no honest agentdeck would send."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from agentdeck.api.agent import Agent, AgentRecord, Port, Status
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.terminal import Frame
from agentdeck.api.screen import Cursor, Run
from agentdeck.api.trace import Entry

T = TypeVar("T")

MAX_AGENTS, MAX_AGENTS_BYTES = 1000, 8 << 20  # of one machine
_MAX_SECONDS = 1e11  # any date that can be printed is less
_MAX_CELLS = 1000  # across or down a terminal
_RULES: dict[type, Callable[[Any], bool]] = {
    float: lambda number: abs(number) < _MAX_SECONDS,
    int: lambda number: abs(number) < 1 << 63,
    AgentRecord: lambda record: bool(record.command),
    Status: lambda status: len({ask.id for ask in status.asks}) == len(status.asks),
    Port: lambda port: 0 < port.inside < 1 << 16,
    Frame: lambda frame: 0 <= frame.rows <= _MAX_CELLS and all(0 <= y < frame.rows for y in frame.changed),
    Cursor: lambda cursor: 0 <= cursor.x <= _MAX_CELLS and 0 <= cursor.y <= _MAX_CELLS,
    Entry: lambda entry: 0 <= entry.depth <= _MAX_CELLS,
    Run: lambda run: 0 <= run.cluster <= _MAX_CELLS,
}


def vetted(value: T) -> T:
    """Raises UserError."""
    if isinstance(value, Iterator):
        return map(vetted, value)  # type: ignore[return-value]
    unseen: list[Any] = [value]
    while unseen:
        part = unseen.pop()
        if (rule := _RULES.get(type(part))) and not rule(part):
            raise UserError(f"It sent a value that makes no sense ({type(part).__name__}).")
        if isinstance(part, Run):  # a screen has thousands, and any pen can be drawn
            continue
        if isinstance(part, msgspec.Struct):
            unseen += msgspec.structs.astuple(part)
        elif isinstance(part, dict):
            unseen += part.values()
        elif isinstance(part, tuple | list | set | frozenset):
            unseen += part
    return value


def size_of(agent: Agent) -> int:
    try:
        return len(msgspec.msgpack.encode(agent))
    except UnicodeEncodeError:
        raise UserError("It sent text that makes no sense.") from None


def check_room(size: int, count: int) -> None:
    """For all agents of one machine."""
    if size > MAX_AGENTS_BYTES or count > MAX_AGENTS:
        raise UserError(f"Its list is over the limit of {MAX_AGENTS} agents and {MAX_AGENTS_BYTES >> 20} MB.")
