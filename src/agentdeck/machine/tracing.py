"""Reads an agent's trace: from first to last, or a window of it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from agentdeck.api.agent import Agent
from agentdeck.api.errors import NotRunning
from agentdeck.api.protocol.control import TraceChanged, Watch
from agentdeck.api.trace import Entry, Event, Namespace, Query
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.store import event_log
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.trace_queries import Search, Source, read_window

_NAMESPACES = ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup")
_PAGE = 2000  # a reader that holds one query open for long keeps the log from being compacted


def read_trace(agent: Agent, after: int = 0) -> Iterator[Event]:
    while page := _select(agent, f"id > {after} ORDER BY id LIMIT {_PAGE}"):
        yield from page
        after = page[-1].id


def follow_trace(agent: Agent) -> Iterator[Event]:
    """Each event once: when it has ended, or at the end of the agent if it never does."""
    last = 0
    unfinished: dict[int, Event] = {}

    def news() -> Iterator[Event]:
        nonlocal last
        earlier = (
            _select(agent, f"id IN ({', '.join(map(str, unfinished))}) ORDER BY id") if unfinished else []
        )
        for events in (earlier, read_trace(agent, last)):
            for event in events:
                last = max(last, event.id)
                unfinished[event.id] = event
                if event.duration is not None:
                    yield unfinished.pop(event.id)

    with suppress(NotRunning), Connection(connect(AgentDir.for_key(agent.key))) as connection:
        connection.send(Watch())
        while True:
            yield from news()
            while not isinstance(connection.receive(), TraceChanged):
                pass
    yield from news()
    yield from unfinished.values()


def read_trace_window(agents: Sequence[Agent], query: Query, searches: dict[str, Search]) -> list[Entry]:
    return read_window({agent.key: _source(agent) for agent in agents}, query, searches)


def read_namespaces(agent: Agent) -> list[Namespace]:
    if not agent.status.sandbox_pid or agent.status.state.ended:
        return []
    found = []
    for name in _NAMESPACES:
        with suppress(OSError):
            theirs = os.readlink(f"/proc/{agent.status.sandbox_pid}/ns/{name}")
            number = theirs.partition("[")[2].rstrip("]")
            found.append(Namespace(name, number, is_hosts=theirs == os.readlink(f"/proc/self/ns/{name}")))
    return found


def _source(agent: Agent) -> Source:
    record = agent.record
    uses_shell = record.agent not in (None, "shell") and not record.scripted
    return Source(AgentDir.for_key(agent.key).events, record.program, uses_shell)


def _select(agent: Agent, condition: str) -> list[Event]:
    with event_log.reading(AgentDir.for_key(agent.key).events) as database:
        rows = database.execute(f"SELECT {event_log.COLUMNS} FROM events WHERE {condition}")
        return list(map(event_log.event_from_row, rows))
