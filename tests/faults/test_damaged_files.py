"""A trace, a status, a last screen or a file of the dashboard's is overwritten or cut short."""

import json
import random

import pytest

from agentdeck.api.errors import UserError
from agentdeck.api.trace import Event, EventType, Query
from agentdeck.store.event_log import EventLog
from agentdeck.store.pane_colors import recall_colors, remember_colors
from agentdeck.store.trace_queries import Source, read_window
from agentdeck.system import paths
from agentdeck.tui.state.draft import load_choices, save_choices
from agentdeck.tui.state.layout import load_layout, save_layout
from tests.support import reporting_agent
from tests.support.faults import (
    assert_clear,
    assert_no_crash,
    dashboard,
    directory_of,
    isolated,
    notices_of,
    refusal,
    status_of,
)
from tests.support.reporting_agent import turn
from tests.support.waiting import eventually

DAMAGE = {
    "garbage": lambda content: random.Random(0).randbytes(len(content)),
    "half": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "deleted": None,
}
CONVENIENCES = {
    "layout.json": (load_layout, save_layout),
    "choices.json": (load_choices, save_choices),
    "pane-colors.json": (recall_colors, remember_colors),
}


def damage(path, how="garbage"):
    if DAMAGE[how]:
        path.write_bytes(DAMAGE[how](path.read_bytes()))
    else:
        path.unlink()


def start_log(path):
    log = EventLog(path)
    log.root = Event(type=EventType.EXEC, time=1, argv=("agent",), pid=1)
    log.record(log.root)
    for number in range(300):
        add(log, f"early-{number}")
    log.flush()
    return log


def add(log, program):
    log.record(Event(type=EventType.EXEC, time=2, argv=(program, "x" * 100), parent=log.root.id, duration=0))


def shown(**logs):
    sources = {name: Source(path, "agent") for name, path in logs.items()}
    return [entry.argv[0] for entry in read_window(sources, Query())]


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_a_trace_that_is_damaged_under_its_writer_goes_on(home, suffix, how):
    path = home / "events.db"
    start_log(path).close()
    log = start_log(path)
    damage(home / f"events.db{suffix}", how)
    add(log, "late")
    log.flush()
    assert shown(a=path)[-1] == "late"
    log.close()
    assert shown(a=path)[-1] == "late"


def test_a_trace_that_was_only_touched_is_kept(home):
    log = start_log(home / "events.db")
    (home / "events.db").touch()
    add(log, "late")
    log.close()
    assert shown(a=home / "events.db")[-2:] == ["early-299", "late"]


@pytest.mark.parametrize("how", ["garbage", "half"])
def test_a_damaged_trace_hides_no_other_and_is_set_aside(home, how):
    for name in "ab":
        start_log(home / f"{name}.db").close()
    damage(home / "a.db", how)
    damaged = (home / "a.db").read_bytes()
    with pytest.raises(UserError, match=r"a\.db cannot be read.*Delete it"):
        shown(a=home / "a.db")
    assert shown(a=home / "a.db", b=home / "b.db")[-2:] == ["early-299", "(damaged-trace)"]
    start_log(home / "a.db").close()
    assert shown(a=home / "a.db")[-1] == "early-299"
    assert (home / "a.damaged").read_bytes() == damaged


@pytest.mark.parametrize("name", CONVENIENCES)
def test_a_convenience_gives_way_to_defaults_and_a_newer_one_is_left_alone(name):
    load, save = CONVENIENCES[name]
    defaults, path = load(), paths.state_dir() / name
    path.parent.mkdir(parents=True)
    for content in (b"\xff\x00", b"", b"[" * 100_000, b'{"format": 1, "data": 7}'):
        path.write_bytes(content)
        assert load() == defaults
        save(defaults)
        assert json.loads(path.read_bytes())["data"] != 7
    path.write_text(newer := '{"format": 2, "data": 7}')
    save(load())
    assert path.read_text() == newer


@pytest.mark.full
@isolated
def test_a_running_agent_outlives_its_trace_and_status(world):
    note = world.write("docs/note", "from the host")
    reporting_agent.start(world)
    directory = directory_of("fix")
    world.ok("send", "fix", f"do cat {note}", "--enter")
    request = world.request()
    for path in (directory.status, directory.events, directory.path / "events.db-wal"):
        damage(path)
    assert_clear(world.run("trace", "fix"))
    assert world.agent("fix")["state"] == "waiting"
    world.ok("approve", request["id"])
    world.see("fix", "from the host")
    eventually(lambda: notices_of("fix", "trace was damaged"), "a notice")
    turn(world, "env true later")
    eventually(lambda: ["true", "later"] in [event.get("argv") for event in world.trace("fix")])
    assert json.loads(directory.status.read_bytes())
    assert_no_crash()


@pytest.mark.full
@pytest.mark.parametrize("how", ["garbage", "half"])
@isolated
def test_a_stopped_agent_with_damaged_files_is_listed_merged_and_resumed(world, how):
    for name in ("other", "fix"):
        reporting_agent.start(world, name)
        turn(world, f"save {name}; echo $((6 * 7)) from {name}", name)
    world.ok("stop", "fix")
    directory = directory_of("fix")
    for path in (directory.status, directory.events, directory.last_screen):
        damage(path, how)
    for name in CONVENIENCES:
        (paths.state_dir() / name).write_bytes(b'{"format": 1, "da')
    assert [world.agent(name)["state"] for name in ("fix", "other")] == ["stopped", "done"]
    assert "damaged" in world.agent("fix")["message"]
    for command, path in (("trace", directory.events), ("screen", directory.last_screen)):
        assert str(path) in (said := refusal(world, command, "fix")) and "Delete it" in said
    with dashboard(world, "fix") as terminal:
        terminal.see("other", "damaged")
        terminal.command("t")
        terminal.see("cannot be read")
        terminal.command("g")
        terminal.see("Cannot review", "events.db")
    assert "+fix" in world.ok("diff", "fix")
    world.ok("merge", "fix")
    assert (world.repo / "fix").exists()
    world.ok("resume", "fix")
    turn(world, "env true later")
    eventually(lambda: ["true", "later"] in [event.get("argv") for event in world.trace("fix")])
    assert_no_crash()


@pytest.mark.full
def test_deleting_a_trace_forgets_no_answer(world):
    world.idle("a")
    world.ok("allow", "a", "--host", "docs.example.test")
    world.ok("stop", "a")
    directory_of("a").events.unlink()
    world.ok("resume", "a")
    assert [grant.target for grant in status_of("a").grants] == ["docs.example.test"]
