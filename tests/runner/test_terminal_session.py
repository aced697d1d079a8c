"""The runner's side of a terminal, with real programs on a real pty."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import pytest

from agentdeck.api.agent import AgentRecord, Backend, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import terminal as messages
from agentdeck.api.requests import AccessKind, Request
from agentdeck.config.schema import Notify
from agentdeck.runner.status import notifier
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.store import last_screen
from tests.support.waiting import DEADLINE

RAW = "import os, time, tty; tty.setraw(0); "
SHOW_READS = (
    "os.write(1, b'ready\\r\\n')\nwhile True: os.write(1, ascii(os.read(0, 999)).encode() + b'\\r\\n')"
)


class Pane:
    """Stands where a client's connection would."""

    def __init__(self):
        self.received = []

    def send(self, message):
        self.received.append(message)

    def when_ready(self, topic, push):
        push()

    def got(self, kind):
        return [message for message in self.received if isinstance(message, kind)]


@asynccontextmanager
async def running(script):
    master, slave = os.openpty()
    session = TerminalSession(0, master, 60, 10, None)
    program = subprocess.Popen([sys.executable, "-c", script], stdin=slave, stdout=slave, stderr=slave)
    os.close(slave)
    try:
        yield session
    finally:
        program.kill()
        program.wait()
        session.close()


async def until(check, each_time=lambda: None):
    deadline = time.monotonic() + DEADLINE
    while not check():
        assert time.monotonic() < deadline
        each_time()
        await asyncio.sleep(0.01)


async def see(session, text):
    await until(lambda: text in session.text(False))


def in_a_loop(test):
    def run(home, monkeypatch):
        monkeypatch.setattr(notifier, "SETTLE_SECONDS", 0)
        asyncio.run(test(home))

    return run


@in_a_loop
async def test_a_pane_that_never_answers_gets_one_frame_and_does_not_hold_up_the_program(home):
    async with running("for n in range(200_000): print(n)") as session:
        pane = Pane()
        session.handle(pane, messages.View(60, 10))
        await see(session, "199999")
        assert len(pane.got(messages.Frame)) == 1
        session.handle(pane, messages.FrameShown())
        await until(lambda: len(pane.got(messages.Frame)) == 2)
        assert "199999" in [row.text for row in pane.received[-1].changed.values()]


@in_a_loop
async def test_half_of_a_synchronized_update_is_never_shown_but_an_endless_one_is(home):
    script = (
        RAW
        + r"""os.write(1, b'old'); os.read(0, 1); os.write(1, b'\x1b[?2026h\rhalf'); os.read(0, 1)
os.write(1, b'\rwhole\x1b[?2026l'); os.read(0, 1); os.write(1, b'\x1b[?2026h\rstuck'); os.read(0, 1)"""
    )
    async with running(script) as session:
        pane = Pane()

        def shown():
            return [frame.changed[0].text for frame in pane.got(messages.Frame) if 0 in frame.changed]

        def acknowledge():
            session.handle(pane, messages.FrameShown())

        await see(session, "old")
        session.handle(pane, messages.View(60, 10))
        session.handle(pane, messages.Keys(b"x"))
        await until(lambda: "half" in session.text(False), acknowledge)
        session.handle(pane, messages.Keys(b"x"))
        await until(lambda: "whole" in shown(), acknowledge)
        session.handle(pane, messages.Keys(b"x"))
        await until(lambda: "stuck" in shown(), acknowledge)
        assert shown() == ["old", "whole", "stuck"]


@in_a_loop
async def test_enter_arrives_apart_from_its_text_even_when_the_program_is_slow_to_read(home):
    async with running(RAW + "os.write(1, b'busy '); time.sleep(0.7); " + SHOW_READS) as session:
        await see(session, "busy")
        session.type_text("hello", enter=True)
        await see(session, r"\r")
        assert session.text(False).split("\n")[1:] == ["b'hello'", r"b'\r'"]


@in_a_loop
async def test_input_that_is_never_read_is_refused_at_the_limit(home):
    async with running(RAW + "os.write(1, b'ready'); time.sleep(600)") as session:
        await see(session, "ready")
        session.type_text("x" * (10 << 20), enter=False)
        with pytest.raises(UserError, match="16 MB"):
            session.type_text("x" * (10 << 20), enter=False)


@in_a_loop
async def test_the_pane_last_typed_in_sets_the_size_and_focus_is_reported(home):
    script = (
        RAW
        + r"""os.write(1, b'\x1b[?1004hready\r\n')
while True: os.write(1, b'%r %d\r\n' % (os.read(0, 99), os.get_terminal_size().columns))"""
    )
    async with running(script) as session:
        await see(session, "ready")
        first, second = Pane(), Pane()
        session.handle(first, messages.View(50, 10, focused=True))
        await see(session, r"b'\x1b[I' 50")
        session.handle(second, messages.View(70, 10))
        session.handle(second, messages.Keys(b"a"))
        await see(session, "b'a' 70")
        session.drop(first)
        await see(session, r"b'\x1b[O' 70")


@in_a_loop
async def test_history_is_read_in_pages_while_the_program_goes_on_and_is_saved(home):
    script = "[print(n) for n in range(1000)]; input('>'); [print('later') for n in range(500)]; print('end')"
    async with running(script) as session:
        await see(session, ">")
        pane = Pane()
        session.handle(pane, messages.View(60, 10))
        page = session.handle(pane, messages.ReadHistory())
        session.type_text("", enter=True)
        await see(session, "end")
        rows = page.rows
        while page.more:
            page = session.handle(pane, messages.ReadHistory(older=True))
            rows = page.rows + rows
        assert [row.text for row in rows] == [*map(str, range(1000)), ">"]
        session.save(home / "screen")
        for history in (False, True):
            assert last_screen.read_text(home / "screen", history) == session.text(history)
        assert session.text(True).startswith("0\n1\n")
    assert pane.got(messages.TerminalClosed)
    assert last_screen.read_text(home / "missing", True) == ""


RECORD = AgentRecord(
    name="fix",
    repo="/r",
    branch=None,
    worktree="/w",
    agent=None,
    command=("x",),
    sandbox=Backend.NONE,
    created=0,
)


async def pass_through(teller, *statuses):
    for status in statuses:
        teller.status_changed(status if isinstance(status, Status) else Status(state=status, since=0))
        await asyncio.sleep(0.001)


@in_a_loop
async def test_one_alert_for_each_need_to_one_dashboard_and_none_for_the_pane_in_view(home):
    async with running("input()") as session:
        earlier, later = Pane(), Pane()
        session.handle(earlier, messages.WatchAlerts())
        session.handle(later, messages.WatchAlerts())
        teller = notifier.Notifier(RECORD, Notify(), session)
        requests = [Request(id=str(n), kind=AccessKind.READ, target=f"/f{n}\x1b", since=0) for n in range(5)]
        burst = [Status(state=State.WAITING, since=0, requests=tuple(requests[:n])) for n in range(1, 6)]
        teller.status_changed(burst[0])  # gone before it settles
        await pass_through(teller, State.WORKING, *burst, State.WORKING, State.DONE, State.DONE, State.EXITED)
        assert [alert.body for alert in later.received] == [r"wants to read /f0\x1b", "finished its turn"]
        assert earlier.received == []

        session.handle(earlier, messages.View(60, 10))
        await pass_through(teller, State.WORKING, State.DONE)
        assert len(later.received) == 2
        session.handle(earlier, messages.View(60, 10, in_view=False))
        await pass_through(teller, State.WORKING, State.DONE)
        assert len(later.received) == 3


@in_a_loop
async def test_the_desktop_is_told_only_while_detached(home):
    told = home / "told"
    (home / "notify-send").write_text(f'#!/bin/sh\necho "$*" >> {told}\n')
    (home / "notify-send").chmod(0o755)
    os.environ["PATH"] = f"{home}:{os.environ['PATH']}"
    async with running("input()") as session:
        teller, dashboard = notifier.Notifier(RECORD, Notify(), session), Pane()
        session.handle(dashboard, messages.WatchAlerts())
        await pass_through(teller, State.DONE)
        session.drop(dashboard)
        await pass_through(teller, Status(state=State.ERROR, since=0, message="<b>"))
        await until(lambda: told.exists() and told.read_text())
        assert told.read_text() == "--app-name=agentdeck -- agentdeck: fix failed: &lt;b&gt;\n"
