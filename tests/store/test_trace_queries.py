import sqlite3
import tracemalloc

import pytest

from agentdeck.api.command_lines import STATUS_LINE, command_words
from agentdeck.api.requests import Verdict
from agentdeck.api.trace import MAX_COUNT, Event, EventType, Only, Query
from agentdeck.store import trace_queries
from agentdeck.store.event_log import EventLog
from agentdeck.store.trace_queries import MAX_CHILDREN, WINDOW, Source, read_window


class Log:
    def __init__(self, path, program="agent", uses_shell=False):
        self.source = Source(path, program, uses_shell)
        self.log = EventLog(path)
        self.count = 0

    def add(self, **fields):
        self.count += 1
        event = Event(**{"time": float(self.count), "duration": 0.0, **fields})
        self.log.record(event)
        return event

    def ran(self, parent, *argv, code=0, replaces=False, **fields):
        pid = parent.pid if replaces else self.count + 1
        return self.add(
            type=EventType.EXEC, parent=parent and parent.id, pid=pid, argv=argv, exit_code=code, **fields
        )

    def decided(self, parent, target, verdict):
        return self.add(type=EventType.NETWORK, parent=parent.id, target=target, verdict=verdict)

    def entries(self, **query):
        self.log.flush()
        return read_window({"a": self.source}, Query(**query))

    def read(self, **query):
        return [
            (
                " " * entry.depth
                + ("routine" if entry.routine else entry.event.target or command_words(entry.argv)),
                entry.descendants,
            )
            for entry in self.entries(**query)
        ]


@pytest.fixture
def log(home):
    log = Log(home / "events.db")
    root = log.ran(None, "agent")
    log.make = log.ran(root, "bash", "-c", "make test")
    compiler = log.ran(log.make, "cc", "100%.c", code=1)
    log.ran(compiler, "as", 'say "hi"')
    log.decided(compiler, "denied.example.test:443", Verdict.DENIED)
    log.ran(root, "ls")
    log.decided(root, "allowed.example.test:443", Verdict.ALLOWED)
    return log


def test_it_is_folded_to_the_commands_with_decisions_in_the_same_timeline(log):
    assert log.read() == [
        ("agent", 0),
        ("make test", 2),
        ("denied.example.test:443", 0),
        ("ls", 0),
        ("allowed.example.test:443", 0),
    ]
    assert log.read(unfolded=frozenset({("a", log.make.id)}))[1:3] == [("make test", 2), (" cc 100%.c", 1)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"only": Only.FAILED}, ["cc 100%.c"]),
        ({"only": Only.BLOCKED}, ["denied.example.test:443"]),
        ({"text": "%"}, ["cc 100%.c"]),
        ({"text": 'AS "hi"'}, ["as 'say \"hi\"'"]),
        ({"text": "allowed."}, ["allowed.example.test:443"]),
        ({"text": "ls", "only": Only.FAILED}, []),
    ],
)
def test_filters_look_at_every_depth(log, query, expected):
    assert [words for words, _ in log.read(**query)] == expected


def test_launchers_and_housekeeping_fold_away(home):
    log = Log(home / "events.db", "codex", uses_shell=True)
    native = log.ran(log.ran(log.ran(None, "codex"), "node", "codex.js", replaces=True), "/vendor/codex")
    log.ran(native, "git", "-c", "core.fsmonitor=false", "status")
    log.ran(native, "bash", "-c", ". ~/.codex/shell_snapshots/1.sh")
    log.decided(native, "model.example.test:443", Verdict.ALLOWED)
    setup = log.ran(
        log.ran(native, "/proc/self/exe"), "bash", "-c", ". shell_snapshots/1; exec", replaces=True
    )
    log.ran(log.ran(setup, "bash", "-c", "npm test", replaces=True), "npm", "test")
    log.ran(native, "bash", "-c", """source shell-snapshots/1 && eval 'ls '"'"'a b'"'"'' < /dev/null""")
    log.ran(native, "bash", "-c", "rm -r x && eval 'ls'")
    assert log.read()[3:] == [("routine", 3), ("npm test", 3), ("ls 'a b'", 0), ("rm -r x && eval 'ls'", 0)]
    unfolded = frozenset({log.entries()[3].identity})
    assert log.read(unfolded=unfolded)[4] == (" git … status", 0)


def test_our_own_status_line_is_routine_even_alone(home):
    log = Log(home / "events.db", "claude", uses_shell=True)
    claude = log.ran(None, "claude")
    log.ran(claude, "sh", "-c", STATUS_LINE)
    log.ran(claude, "sh", "-c", f"{STATUS_LINE}; rm -r x")
    assert [words for words, _ in log.read()[1:]] == ["routine", f"{STATUS_LINE}; rm -r x"]


def test_a_window_moves_through_a_long_log_and_stands_still_when_paused(home):
    log = Log(home / "events.db")
    root = log.ran(None, "agent")
    for _ in range(2000):
        log.ran(root, "true")

    def ids(**query):
        return [entry.event.id for entry in log.entries(**query)]

    assert ids() == list(range(2002 - WINDOW, 2002))
    assert ids(around=0) == list(range(1, WINDOW + 1))
    assert ids(around=1000, until=1010) == list(range(1001 - WINDOW, 1011))


def test_agents_are_merged_by_time_and_a_missing_log_is_empty(home):
    one, two = Log(home / "one.db"), Log(home / "two.db")
    for log, times in ((one, (1, 4)), (two, (2, 3))):
        for time in times:
            log.ran(None, "x", time=time)
        log.log.flush()
    sources = {"one": one.source, "two": two.source, "new": Source(home / "none.db", "x")}
    assert [entry.agent for entry in read_window(sources, Query())] == ["one", "two", "two", "one"]


@pytest.mark.parametrize("count", [30_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_work_and_memory_do_not_grow_with_the_log(home, monkeypatch, count):
    log = Log(home / "events.db")
    build = log.ran(log.ran(None, "agent"), "make")
    log.log.flush()
    with sqlite3.connect(log.source.log) as database:
        rows = ((number, number, build.id if number % 2 else 1) for number in range(3, count))
        database.executemany(
            """INSERT INTO events (id, type, time, parent, pid, duration, argv, exit_code)
            VALUES (?, 'exec', ?, ?, 99, 0, '["true"]', 0)""",
            rows,
        )
    steps = []
    original = trace_queries._Log.__init__

    def counting(self, agent, database, source):
        database.set_progress_handler(lambda: steps.append(1), 1000)
        original(self, agent, database, source)

    monkeypatch.setattr(trace_queries._Log, "__init__", counting)
    tracemalloc.start()
    for query in ({}, {"around": count / 2}, {"only": Only.FAILED}, {"only": Only.BLOCKED}):
        log.entries(**query)
    assert len(steps) < 100  # one pass over even the smaller log takes more
    opened = log.entries(around=2, unfolded=frozenset({("a", build.id)}))[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (opened.descendants, opened.omitted) == (MAX_COUNT, count // 2 - 1 - MAX_CHILDREN)
    assert peak < 5 << 20


def test_commands_stay_in_view_when_the_limit_has_dropped_their_agent(home, monkeypatch):
    monkeypatch.setattr("agentdeck.store.event_log.MAX_EXECS", 1000)
    log = Log(home / "events.db")
    earlier_run = log.ran(None, "agent")
    for number in range(1100):
        log.ran(earlier_run, "make", f"goal{number}")
    assert log.read()[-1] == ("make goal1099", 0)
    assert not log.read(text="agent")
