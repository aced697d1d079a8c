"""Many staged agents under a dashboard in this process, where its work can be counted."""

import asyncio
import cProfile
import pstats
import sqlite3
import time
from contextlib import asynccontextmanager, closing

from msgspec.structs import replace

from agentdeck.api.agent import State, Status
from agentdeck.api.protocol import control
from agentdeck.api.requests import AccessKind, Request
from agentdeck.api.trace import Event, EventType
from agentdeck.api.work import Clash, Work
from agentdeck.machine.local import LocalMachine
from agentdeck.store.event_log import EventLog
from agentdeck.tui.app import Dashboard
from agentdeck.tui.engine.parser import InputParser
from tests.support.stage import StagedAgent, record
from tests.support.waiting import DEADLINE

NOW = 1_700_000_000.0


class LiveAgent(StagedAgent):
    """Its status can be changed."""

    def _handle(self, peer, message):
        if isinstance(message, control.Watch):
            self._server.watchers.add(peer)
        return super()._handle(peer, message)

    def change(self, **fields):
        self.status = replace(self.status, **fields)
        self._server.broadcast(control.StatusChanged(self.status))

    def ask(self, target):
        request = Request(id=target, kind=AccessKind.NETWORK, target=target, since=NOW)
        self.change(state=State.WAITING, requests=(*self.status.requests, request))

    def run(self, *argv):
        with closing(EventLog(self.directory.events)) as log:
            log.record(Event(type=EventType.EXEC, time=NOW, parent=1, argv=argv, duration=0, exit_code=0))
        self._server.broadcast(control.TraceChanged())


def make_agents(count):
    """All in one repository, and each in conflict with the one before."""
    agents = []
    for number in range(count):
        clash = Clash(f"agent-{number - 1}", f"head-{number - 1}", ("shop.py",))
        work = Work(head=f"head-{number}", files=1, added=number, clashes=(clash,))
        status = Status(state=State.IDLE, since=NOW, runner_pid=1 << 30, work=work)
        agents.append(
            LiveAgent(record(f"agent-{number}", "/shop", created=number), status, f"I am {number}.")
        )
    return agents


class Crowd:
    def __init__(self, deck, agents):
        self.deck, self.agents = deck, agents

    def screen(self):
        return "\n".join(strip.text for strip in self.deck.screen._compositor.render_strips())

    async def until(self, check):
        deadline = time.monotonic() + DEADLINE
        while not check():
            assert time.monotonic() < deadline, self.screen()
            await asyncio.sleep(0.02)

    async def see(self, *texts):
        await self.until(lambda: all(text in screen for screen in [self.screen()] for text in texts))

    async def hears_from(self, agent):
        """Its status passes through another thread. Looking makes no call that `calls` would count."""
        await self.until(lambda: self.deck.roster._agents[agent.directory.key].status == agent.status)

    async def settle(self):
        deck = self.deck
        for _ in range(3):
            await asyncio.sleep(0.02)
            await self.until(
                lambda: (
                    not (deck.pacer.due or deck.workers)
                    and deck.ctx.display.is_laid_out(deck.painter.widgets())
                )
            )

    async def press(self, keys):
        """A ^ is the prefix."""
        self.deck.router.feed(InputParser().feed(keys.replace("^", "\x02").encode()))
        await self.settle()

    async def calls(self, action):
        """How many calls the dashboard's own code makes and takes for it, on this thread."""
        profile = cProfile.Profile()
        profile.enable()
        try:
            await action()
            await self.settle()
        finally:
            profile.disable()
        self.stats = pstats.Stats(profile)
        return sum(
            count
            for callee, (*_, callers) in self.stats.stats.items()
            for caller, (count, *_) in callers.items()
            if "/agentdeck/" in caller[0] and caller[2] != "is_laid_out"
        )


@asynccontextmanager
async def crowd_of(agents, home, size=(200, 50)):
    for agent in agents:
        await agent.start()
    try:
        deck = Dashboard(LocalMachine(), home, now=lambda: NOW)
        deck._tick = deck._files_changed = lambda *_: None  # they would add to a count at random
        async with deck.run_test(size=size):
            crowd = Crowd(deck, agents)
            await crowd.see("I am 0.")
            await crowd.until(lambda: all(agent._server.watchers for agent in agents))
            await crowd.settle()
            yield crowd
    finally:
        for agent in agents:
            agent.close()


def fill_trace(agent, count):
    """The agent, then commands of ten programs each. One program in a thousand fails."""
    with closing(sqlite3.connect(agent.directory.events)) as database, database:
        database.execute(
            """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
            INSERT INTO events (id, type, time, parent, pid, duration, argv, cwd, exit_code)
            SELECT n, 'exec', :now - 1000 + 1000.0 * n / :count,
                CASE WHEN n = 1 THEN NULL WHEN n < 10 OR n % 10 = 0 THEN 1 ELSE n - n % 10 END, n, 0.01,
                CASE WHEN n = 1 THEN '["claude"]'
                    WHEN n % 10 = 0 THEN '["bash","-c","make step-' || n || '."]'
                    ELSE '["cc","-O2","-c","src/file-' || n || '.c"]' END, '/w', n % 1000 = 7
            FROM numbers""",
            {"count": count, "now": NOW},
        )
