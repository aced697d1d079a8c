"""Typing and output in a pane, beside tmux."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from agentdeck.machine.trash.moves import remove_agent
from agentdeck.store.agent_dir import list_agents
from benchmarks.figures import Figure
from benchmarks.rig import medians, output_of
from benchmarks.window import COLUMNS, ECHO, LINES, Window, dashboard
from tests.support.world import World

ROUNDS = 3
OUTPUT_BYTES = 50 << 20
HIDDEN_AGENTS = 14

FLOOD = "while :; do cat ~/output; done"
CHATTER = (
    "while :; do printf '\\e[32m%s\\e[0m some output of an agent at work\\n' $RANDOM; read -t 0.02; done"
)
DRAIN = "printf READY; read; cat ~/output; printf 'DRAINED\\n'; read"


def write_output(world: World) -> None:
    """Coloured text in ~/output, which agents may read."""
    lines = (
        " ".join(f"\x1b[{31 + (line + word) % 7}mword{line * word % 9973}\x1b[0m" for word in range(9)) + "\n"
        for line in range(1000)
    )
    block = "".join(lines)
    world.write("output", block * (OUTPUT_BYTES // len(block) + 1))
    world.configure('[sandbox.files]\nread = ["~/output"]\n')


@contextmanager
def in_deck(world: World, script: str, beside: str | None = None, hidden: int = 0) -> Iterator[Window]:
    for number, each in enumerate([script, *filter(None, [beside]), *[CHATTER] * hidden]):
        world.new(f"a{number:02}-{time.monotonic_ns()}", each)
    with dashboard() as window:
        if beside:
            window.rest(0.5, "\x02%\x02o")
        yield window
    world.close()
    for agent in list_agents()[0]:
        remove_agent(agent)


@contextmanager
def in_tmux(world: World, script: str, beside: str | None = None) -> Iterator[Window]:
    tmux = ["tmux", "-u", "-f", "/dev/null", "-S", str(world.home / f"tmux-{time.monotonic_ns()}")]
    output_of(*tmux, "new-session", "-d", "-x", str(COLUMNS), "-y", str(LINES), "bash", "-c", script)
    try:
        if beside:
            output_of(*tmux, "split-window", "-d", "-h", "bash", "-c", beside)
        with Window([*tmux, "attach"]) as window:
            window.time_until("READY")
            yield window
    finally:
        output_of(*tmux, "kill-server")


def _take(host: AbstractContextManager[Window], measure: Callable[[Window], float]) -> float:
    with host as window:
        return measure(window)


def _drain_time(window: Window) -> float:
    return window.time_until("DRAINED", "\r")


def terminal(world: World) -> Iterator[Figure]:
    """Typing and output, beside tmux"""

    def beside_tmux(work: str, target: float, measure: Callable[[Window], float], *scripts: str) -> Figure:
        ours, theirs = medians(
            ROUNDS,
            lambda: _take(in_deck(world, *scripts), measure),
            lambda: _take(in_tmux(world, *scripts), measure),
        )
        return Figure(work, ours, "tmux", theirs, target)

    write_output(world)
    yield beside_tmux("Key to echo, idle", 2.5, Window.echo_time, ECHO)
    yield beside_tmux("Key to echo, beside a flood", 0.5, Window.echo_time, ECHO, FLOOD)
    yield beside_tmux(f"Draining {OUTPUT_BYTES >> 20} MB of coloured output", 0.25, _drain_time, DRAIN)


def hidden(world: World) -> Iterator[Figure]:
    """Typing beside hidden agents"""
    printing, quiet = medians(
        ROUNDS,
        lambda: _take(in_deck(world, ECHO, hidden=HIDDEN_AGENTS), Window.echo_time),
        lambda: _take(in_deck(world, ECHO), Window.echo_time),
    )
    yield Figure(f"Key to echo, {HIDDEN_AGENTS} hidden agents printing", printing, "with none", quiet)
