"""The dashboard's work grows no faster than what there is to show. Work is counted in calls, not in time."""

import asyncio
import re
import time
import tracemalloc

import psutil
import pytest

from agentdeck.api.agent import State
from agentdeck.store import trace_queries
from agentdeck.tui.app import Dashboard
from tests.support.crowd import crowd_of, fill_trace, make_agents
from tests.support.waiting import DEADLINE

ESCAPE = "\x1b[27u"


def wheel(notches):
    return f"\x1b[<{64 + (notches > 0)};5;10M" * abs(notches)


def test_fifty_agents_can_all_be_reached(home):
    async def scenario():
        async with crowd_of(make_agents(50), home, (160, 30)) as crowd:
            await crowd.see("50 agents", "↓ 28 more")
            crowd.agents[49].ask("last.example.test:443")
            await crowd.see("↓ 28 more  ◆ 1 waiting")
            await crowd.press(wheel(20))
            await crowd.see("agent-49", "↑ 23 more")
            await crowd.press("^p^p")
            await crowd.see("I am 48.", "≠ agent-47: shop.py")
            await crowd.press("^z")
            assert re.search(r"48○.*49○ agent-48.*50◆", crowd.screen().splitlines()[0])
            await crowd.press("^=")
            await crowd.see("I am 0.", "I am 25.", "I am 49.")
            await crowd.press("^=")
            for agent in crowd.agents[:49]:
                agent.ask("all.example.test:443")
            await crowd.see("50 waiting")
            await crowd.press("^iG")
            await crowd.see("Inbox 50", "last.example.test:443")

    asyncio.run(scenario())


def test_a_status_costs_the_same_with_fifty_agents_as_with_five(home, monkeypatch):
    async def costs(count):
        monkeypatch.setenv("XDG_STATE_HOME", str(home / str(count)))
        async with crowd_of(make_agents(count), home) as crowd:

            async def status():
                crowd.agents[3].change(state=State.WORKING, command=f"make {len(found)}")
                await crowd.hears_from(crowd.agents[3])

            async def request():
                crowd.agents[-1].ask("docs.example.test:443")
                await crowd.hears_from(crowd.agents[-1])

            found = {}
            found["status"] = await crowd.calls(status)
            found["switch"] = await crowd.calls(lambda: crowd.press("^n"))
            found["grid"] = await crowd.calls(lambda: crowd.press("^="))
            found["status in the grid"] = await crowd.calls(status)
            found["request"] = await crowd.calls(request)
            return found

    few, many = asyncio.run(costs(5)), asyncio.run(costs(50))
    assert many.pop("grid") < 10 * few.pop("grid")
    assert {work: many[work] for work in many if many[work] > 3 * few[work]} == {}, few


def test_a_request_reaches_the_screen_with_no_timer(home, monkeypatch):
    """For an agent out of view, and just after another update, which makes ordinary news wait."""
    frames = []
    monkeypatch.setattr(
        Dashboard,
        "_display",
        lambda deck, _, update: frames.append(update.render_segments(deck.console) if update else ""),
    )

    async def shown_after(change, has_arrived=lambda: True):
        frames.clear()
        change()
        deadline = time.monotonic() + DEADLINE
        while not has_arrived():  # the machine's events pass through a thread
            assert time.monotonic() < deadline
            await asyncio.sleep(0)
        for _ in range(50):
            await asyncio.sleep(0)
        return "".join(frames)

    async def scenario():
        async with crowd_of(make_agents(15), home, (160, 20)) as crowd:
            await crowd.press("^i")
            loop, hidden = asyncio.get_running_loop(), crowd.agents[-1]

            def is_known():
                return crowd.deck.roster.agents[-1].status == hidden.status

            with monkeypatch.context() as patch:
                stopped = loop.time()
                patch.setattr(loop, "time", lambda: stopped)
                await shown_after(crowd.deck.screen.refresh)  # Textual now rests until its next frame
                crowd.deck.pacer._ordinary.take_turn(600)
                assert not await shown_after(lambda: hidden.change(state=State.WORKING), is_known)
                shown = await shown_after(lambda: hidden.ask("docs.example.test:443"), is_known)
            assert "docs.example.test:443" in shown and "1 waiting" in shown

    asyncio.run(scenario())


@pytest.mark.full
def test_at_rest_its_loop_does_not_wake(world, dashboard):
    world.new("a", "echo READY; read")
    terminal = dashboard()
    terminal.see("READY", "idle")
    process = psutil.Process(terminal.process.pid)

    def wakes():
        """Of the main thread. That of watchfiles looks at its own queue all the time, outside Python."""
        return process.num_ctx_switches().voluntary

    def sleeps_through():
        before = wakes()
        time.sleep(2.2)
        return wakes() == before

    terminal.until(sleeps_through, "two seconds of sleep")


@pytest.mark.parametrize("count", [60_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_a_long_trace_is_read_a_window_at_a_time(home, monkeypatch, count):
    steps, connect = [], trace_queries._Log.__init__

    def counting(self, agent, database, source):
        database.set_progress_handler(lambda: steps.append(1), 1000)
        connect(self, agent, database, source)

    monkeypatch.setattr(trace_queries._Log, "__init__", counting)
    agents = make_agents(3)
    for agent in agents:
        fill_trace(agent, count if agent is agents[0] else 5000)

    async def scenario():
        async with crowd_of(agents, home) as crowd:

            async def cost(keys, *texts):
                steps.clear()
                await crowd.press(keys)
                await crowd.see(*texts)
                return len(steps)

            tracemalloc.start()
            assert await cost("^t", f"make step-{count}.") < 200
            assert await cost("/file-77.c\r", "src/file-77.c") > 300  # a text has to be looked for once
            steps.clear()
            agents[0].run("cat", "file-77.c")
            await crowd.see("cat file-77.c")
            assert len(steps) < 10, "a new event must not make it search everything again"
            for keys, text in [
                (ESCAPE, f"make step-{count}."),
                ("g", "make step-10."),
                ("G", f"make step-{count}."),
                ("f", f"file-{count - 993}.c"),
                ("fa", "all agents"),
                ("g", "make step-10."),
            ]:
                assert await cost(keys, text) < 200, keys
            assert tracemalloc.get_traced_memory()[1] < 8 << 20

    try:
        asyncio.run(scenario())
    finally:
        tracemalloc.stop()
