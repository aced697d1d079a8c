"""The wall clock is stepped forward and back under running agents."""

import json
import time

import pytest

from agentdeck.api.trace import Event, EventType, Query
from agentdeck.config.profile import Login, Profile
from agentdeck.profiles.login_files import BACKUPS_KEPT, LoginFiles
from agentdeck.store.event_log import EventLog
from agentdeck.store.trace_queries import Source, read_window
from tests.support import reporting_agent
from tests.support.faults import assert_no_crash, dashboard, status_of, wait_for_commit
from tests.support.git_lab import PRELUDE
from tests.support.installation import SteppedClock
from tests.support.reporting_agent import turn
from tests.support.waiting import eventually
from tests.support.world import requests_of

HOUR = 3600


@pytest.fixture
def clock(home):
    clock = SteppedClock(home.parent / "environment")
    with clock.in_use():
        yield clock


def test_the_trace_keeps_its_order(home):
    log = EventLog(home / "events.db")
    for moment, program in ((500, "first"), (100, "second"), (900, "third")):
        log.record(Event(type=EventType.EXEC, time=moment, argv=(program,), duration=0))
    log.close()
    entries = read_window({"a": Source(home / "events.db", "agent")}, Query())
    assert [entry.argv[0] for entry in entries] == ["first", "second", "third"]


def test_the_newest_backup_of_a_login_is_never_the_one_to_go(home, monkeypatch):
    files = LoginFiles(Profile(), Login(file="login.json", hosts=(), tokens=("token",)), home / "private")
    for number in range(BACKUPS_KEPT + 1):
        files.pass_out({"token": str(number)}, replacing=None)
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    backup = files.pass_out({"token": "new"}, replacing=None)
    assert json.loads(backup.read_text()) == {"token": str(BACKUPS_KEPT)}
    assert len(list(backup.parent.glob("login*"))) == BACKUPS_KEPT


@pytest.mark.full
def test_requests_keep_their_order_and_their_time_to_wait(world, clock):
    world.configure(f"[sandbox]\nask_timeout = {HOUR}")
    names = ["first", "second", "third"]
    for name, days in zip(names, (0, 400, -400), strict=True):
        clock.set(days=days)
        world.new(name, f"cat {world.write(f'docs/{name}', f'from {name}')}; sleep 600")
        eventually(lambda name=name: requests_of(name), "its request")
    inbox = world.inbox()
    assert [request["name"] for request in inbox] == names
    assert inbox[2]["since"] < inbox[0]["since"] < inbox[1]["since"]  # the control: the clock did move
    assert " -" not in world.ok("inbox")
    with dashboard(world, "third") as terminal:
        terminal.see("3 waiting")
        terminal.command("a")
        terminal.see("agentdeck/first")
    clock.set(days=800)
    for name, request in zip(names, inbox, strict=True):
        world.ok("approve", request["id"])
        world.see(name, f"from {name}")
        world.ok("stop", name)
        assert all(0 <= event["duration"] < HOUR for event in world.trace(name))
    assert_no_crash()


@pytest.mark.full
def test_a_timeout_still_comes_when_the_clock_goes_back(world, clock):
    world.configure("[sandbox]\nask_timeout = 3")
    world.new("a", f"cat {world.write('docs/note', 'canary')}; echo gave up")
    eventually(lambda: requests_of("a") or status_of("a").state.ended, "its request")
    clock.set(days=-400)
    assert "gave up" in (screen := world.finish("a")) and "canary" not in screen


@pytest.mark.full
def test_turns_and_checkpoints_go_on(world, clock):
    def checkpoints():
        return json.loads(world.ok("checkpoints", "fix", "--json"))

    reporting_agent.start(world)
    for number, days in enumerate((400, -400), start=1):
        clock.set(days=days)
        turn(world, f"save file-{number}")
        wait_for_commit(world, "fix", f"file-{number}")
        eventually(lambda number=number: len(checkpoints()) == number + 1, "a checkpoint")
    world.ok("rollback", "fix", 1)
    assert [path.name for path in world.worktree("fix").glob("file-*")] == ["file-1"]
    assert_no_crash()


@pytest.mark.full
def test_only_landed_work_expires_and_the_last_removed_comes_back(world, clock):
    def remove(name, file, *, landed=False):
        world.new(name, f"{PRELUDE} save {file}")
        world.finish(name)
        if landed:
            world.ok("merge", name)
        world.ok("rm", name)

    def in_trash():
        return sorted(item["name"] for item in json.loads(world.ok("trash", "--json")))

    remove("landed", "one", landed=True)
    remove("twice", "earlier")
    clock.set(days=-400)
    remove("twice", "later")
    assert in_trash() == ["landed", "twice", "twice"]
    clock.set(days=4000)
    remove("last", "two")
    assert in_trash() == ["last", "twice", "twice"]
    world.ok("restore", "twice")
    assert (world.worktree("twice") / "later").exists()
