import sqlite3

import pytest

from agentdeck.api.errors import UserError
from agentdeck.api.requests import Verdict
from agentdeck.api.trace import Event, EventType
from agentdeck.store import event_log
from agentdeck.system.documents import read_document, write_document


def read_all(path):
    with event_log.reading(path) as database:
        return list(
            map(event_log.event_from_row, database.execute(f"SELECT {event_log.COLUMNS} FROM events"))
        )


def test_events_are_read_back_with_their_changes_after_reopening(home):
    log = event_log.EventLog(home / "events.db")
    program = Event(type=EventType.EXEC, time=1.5, argv=("é", "a b"), pid=3)
    log.record(program)
    log.flush()
    program.exit_code, program.duration = 2, 0.5
    log.record(program)
    log.close()
    log = event_log.EventLog(home / "events.db")
    decision = Event(type=EventType.READ, time=2, target="/x", verdict=Verdict.DENIED)
    log.record(decision)
    log.close()
    assert read_all(home / "events.db") == [program, decision]


@pytest.mark.parametrize(("limit", "value"), [("MAX_EXECS", 1000), ("MAX_EXEC_BYTES", 300_000)])
def test_a_flood_of_programs_never_pushes_out_a_decision(home, monkeypatch, limit, value):
    monkeypatch.setattr(event_log, limit, value)
    log = event_log.EventLog(home / "events.db")
    log.record(Event(type=EventType.NETWORK, time=0, target="a.example.test:443", duration=0))
    log.record(Event(type=EventType.EXEC, time=0, argv=("still-running",)))
    for number in range(5000):
        log.record(Event(type=EventType.EXEC, time=number, argv=("x" * 100,), duration=0))
    log.close()
    events = read_all(home / "events.db")
    assert [events[0].target, events[1].argv, events[-1].time] == [
        "a.example.test:443",
        ("still-running",),
        4999,
    ]
    assert len(events) < 2500


def test_formats_of_a_later_release_are_refused_by_name(home):
    write_document(home / "a.json", [1], version=2)
    assert read_document(home / "a.json", list[int], version=2) == [1]
    with pytest.raises(UserError, match="newer agentdeck"):
        read_document(home / "a.json", list[int], version=1)
    sqlite3.connect(home / "b.db").execute(f"PRAGMA user_version = {event_log.FORMAT + 1}")
    with pytest.raises(UserError, match="newer agentdeck"):
        read_all(home / "b.db")
