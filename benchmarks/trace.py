"""Reading and adding to a trace, as it grows."""

import subprocess
import time
from collections.abc import Iterator

import psutil

from agentdeck.api.trace import Event, EventType
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.event_log import EventLog
from benchmarks.figures import Figure
from benchmarks.rig import timed
from benchmarks.sandbox import EXECS, beside_no_sandbox
from benchmarks.window import ECHO, dashboard
from tests.support.world import AGENTDECK, World

SIZES = (100_000, 1_000_000)
BUILD_SIZE = 20
SPARE = 100  # for the agent's own events, which the trace would otherwise drop first


def _add_builds(count: int) -> None:
    """Runs of `make` by the agent's own program, each with its compilers."""
    log = EventLog(AgentDir.for_key(list_agents()[0][0].key).events)
    parent, now = 1, time.time()
    for number in range(count):
        first = number % BUILD_SIZE == 0
        event = Event(
            type=EventType.EXEC,
            time=now + number * 1e-6,
            parent=1 if first else parent,
            duration=0.01,
            pid=number + 100,
            argv=("make", f"goal{number}") if first else ("cc", "-O2", "-c", f"src/file{number}.c"),
            cwd="/home/me/shop",
            exit_code=0,
        )
        log.record(event)
        parent = event.id if first else parent
        if number % 10_000 == 0:
            log.flush()
    log.close()


def _with_events(world: World, count: int) -> Iterator[Figure]:
    yield Figure("`resume` (one run)", timed(world.ok, "resume", "a"))
    with dashboard() as window:
        window.rest(1)
        yield Figure(
            "The trace pane opens (one run)", window.time_until(f"goal{count - SPARE - BUILD_SIZE}", "\x02t")
        )
        window.rest(1)
        yield Figure(
            "PSS of the dashboard", psutil.Process(window.process.pid).memory_full_info().pss, unit="MB"
        )
    began = time.perf_counter()
    subprocess.run([*AGENTDECK, "trace", "a", "--json"], stdout=subprocess.DEVNULL, check=True)
    yield Figure("`trace --json` prints all (one run)", time.perf_counter() - began, unit="s")
    yield beside_no_sandbox(world, "a", "2,000 more execs", EXECS, None)


def trace(world: World) -> Iterator[Figure]:
    """Long traces"""
    for count in SIZES:
        world.new("a", ECHO)
        world.ok("stop", "a")
        _add_builds(count - SPARE)
        for figure in _with_events(world, count):
            yield figure._replace(work=f"{figure.work}, {count:,} events")
        world.ok("rm", "a")
