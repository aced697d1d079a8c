"""What idle agents cost as they grow in number."""

import sys
import time
from collections.abc import Iterator
from itertools import chain

import psutil

from agentdeck.store.agent_dir import list_agents
from benchmarks.figures import Figure
from benchmarks.rig import cpu_share, medians, output_of, pss, runners, timed, with_tracer
from benchmarks.terminal import write_output
from benchmarks.window import ECHO, Window, dashboard
from tests.support.world import AGENTDECK, World

COUNTS = (5, 15, 50)
TARGETS_AT = 15
IDLE_SECONDS = 30
RUNNERS, SETTLING_SECONDS = 5, 10
EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self): yield Static("READY")
Empty().run()
"""


def _first_frame(*command: str) -> float:
    with Window(list(command)) as window:
        return window.time_until("READY")


def _with_agents(count: int) -> Iterator[Figure]:
    ours, empty = medians(
        9, lambda: _first_frame(*AGENTDECK), lambda: _first_frame(sys.executable, "-I", "-c", EMPTY_APP)
    )
    yield Figure("First frame", ours, "an empty Textual app", empty, 1.5)
    ours, python = medians(
        31,
        lambda: timed(output_of, *AGENTDECK, "ls", "--json"),
        lambda: timed(output_of, sys.executable, "-c", "pass"),
    )
    yield Figure("`ls --json`", ours, "`python -c pass`", python, 8)
    with dashboard() as window:
        window.rest(10)
        deck, others = psutil.Process(window.process.pid), list(map(with_tracer, runners()))
        assert len(others) == count
        share = cpu_share([deck, *chain(*others)], lambda: window.rest(IDLE_SECONDS))
        yield Figure("CPU of one core, dashboard and runners", share, target=0.01, unit="%")
        yield Figure("PSS of the dashboard", pss([deck]), target=70e6, unit="MB")
        yield Figure("PSS of a runner with full scrollback", pss(others[0]), target=40e6, unit="MB")
        yield Figure("Key to echo", window.echo_time())


def agents(world: World) -> Iterator[Figure]:
    """Idle agents"""
    write_output(world)
    world.new("a00", f"head -n 20000 ~/output; {ECHO}")
    for count in COUNTS:
        for number in range(len(list_agents()[0]), count):
            world.new(f"a{number:02}", ECHO)
        for figure in _with_agents(count):
            target = figure.target if count == TARGETS_AT else None
            yield figure._replace(work=f"{figure.work}, {count} agents", target=target)


def runner(world: World) -> Iterator[Figure]:
    """An idle runner"""
    for number in range(RUNNERS):
        world.new(f"a{number}", ECHO)
    time.sleep(SETTLING_SECONDS)
    both = with_tracer(runners()[0])
    yield Figure(f"PSS of an idle runner and its tracer, one of {RUNNERS}", pss(both), target=30e6, unit="MB")
    yield Figure("PSS of the tracer alone", pss(both[1:]), unit="MB")
