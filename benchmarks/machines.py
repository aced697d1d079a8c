"""Agents on other machines, each behind a real sshd on loopback."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psutil

from agentdeck.api.fleet import Address
from agentdeck.client import registry
from agentdeck.client.ssh import ssh_command
from agentdeck.system.paths import state_dir
from benchmarks.figures import Figure
from benchmarks.prompts import ASKER
from benchmarks.rig import cpu_share, medians, pss, until
from benchmarks.terminal import FLOOD, write_output
from benchmarks.window import ECHO, Window, dashboard
from tests.support.other_machine import OtherMachine
from tests.support.world import AGENTDECK, World

TRIP, RATE = 0.05, 1e6
MACHINES, AGENTS_EACH = 10, 10
IDLE_SECONDS = 15
KEYS = 60
UPLOAD = """from agentdeck.client import connect
connect().upload(connect().find_agent("z@big", "."), "large", bytes(30 << 20))"""


def machines(world: World) -> Iterator[Figure]:
    """Other machines"""
    with _machine(world, "big") as big:
        yield from _over_a_slow_link(big)
    registry.forget_machine("big")
    (state_dir() / "layout.json").unlink()
    with ExitStack() as stack:
        yield from _many(world, [stack.enter_context(_machine(world, f"m{n}")) for n in range(MACHINES)])


@contextmanager
def _machine(world: World, name: str) -> Iterator[OtherMachine]:
    with closing(OtherMachine(world, name, world.home)) as other:
        registry.add_machine(name, Address(ssh=name))
        yield other


def _round_trip(other: OtherMachine) -> float:
    """Of a key through the same ssh, to `cat`."""
    command, pipe, times = ssh_command(Address(ssh=other.name), "cat", may_ask=False), subprocess.PIPE, []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as cat:
        for _ in range(KEYS // 2):
            time.sleep(0.02)
            began = time.perf_counter()
            cat.stdin.write(b"k")
            cat.stdout.read(1)
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def _over_a_slow_link(big: OtherMachine) -> Iterator[Figure]:
    with big.logged_in():
        write_output(big.world)
        big.world.new("a", ECHO)
        big.world.new("flood", f"read; {FLOOD}")
        big.world.new("z", ASKER)
        cue = big.world.worktree("z") / "cue"
    big.round_trip, big.rate = TRIP, RATE
    trip = _round_trip(big)
    yield Figure("The round trip, through ssh", trip)
    _run("ls")
    with dashboard() as window, open(cue, "wb", buffering=0) as cues:
        quiet = statistics.median(window.echo_times(KEYS))
        yield Figure("Key to echo, beyond the round trip", quiet - trip, target=0.003)

        times = []
        for number in range(7):
            window.rest(0.3)
            big.world.write(f"private{number}/file", "text\n")
            cues.write(f"private{number}\n".encode())
            times.append(window.time_until(f"private{number}"))
            with big.logged_in():
                big.world.ok("deny", big.world.request()["id"])
        yield Figure("A held call to its prompt on screen", statistics.median(times), target=trip + 0.05)

        def delay(what: str) -> Iterator[Figure]:
            carried, began = big.carried, time.monotonic()
            times = window.echo_times(KEYS)
            speed = (big.carried - carried) / (time.monotonic() - began)
            slowest = statistics.quantiles(times, n=20)[-1]
            yield Figure(f"Delay of typing {what}, 95th percentile", slowest - quiet, target=0.1)
            yield Figure("The link's use meanwhile", speed, unit="kB/s")

        download = [*AGENTDECK, "shell", "z", "--", "cat", "/dev/zero"]
        for what, command in (("a download", download), ("an upload", [sys.executable, "-I", "-c", UPLOAD])):
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as bulk:
                _until_busy(big, window)
                yield from delay(f"during {what}")
                bulk.terminate()
        window.rest(0.5, "\x02%\r\x02o")
        _until_busy(big, window)
        yield from delay("beside a flooding pane")


def _until_busy(big: OtherMachine, window: Window) -> None:
    carried = big.carried
    until(lambda: window.rest(0.05) or big.carried > carried + 200_000)


def _run(*arguments: str, other: OtherMachine | None = None) -> None:
    where = {"cwd": other.world.repo, "env": os.environ | {"HOME": str(other.home)}} if other else {}
    subprocess.run([*AGENTDECK, *arguments], capture_output=True, check=True, **where)


def _many(world: World, others: list[OtherMachine]) -> Iterator[Figure]:
    def first_frame(home: object) -> float:
        with Window(["env", f"HOME={home}", *AGENTDECK]) as window:
            return window.time_until("READY")

    def start(number: int) -> None:
        _run("new", f"a{number:02}", "--sandbox", "none", "--", "cat", other=others[number % MACHINES])

    count = MACHINES * AGENTS_EACH
    with closing(
        OtherMachine(world, "alone", world.home)
    ) as alone:  # a home like ours, with no machine added
        world.new("own", ECHO)
        with alone.logged_in():
            alone.world.new("own", ECHO)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(start, range(count)))
        until(
            lambda: (
                _run("ls") or all(len(registry.recall(each.name).agents) == AGENTS_EACH for each in others)
            )
        )
        ours, none = medians(11, lambda: first_frame(world.home), lambda: first_frame(alone.home))
    crowd = f"{MACHINES} machines and {count} agents"
    yield Figure(f"First frame with {crowd}", ours, "with none", none, 1.05)

    def carried() -> int:
        return sum(each.carried for each in others)

    before = carried()
    with dashboard() as window:
        until(lambda: window.rest(0.1) or all(each.links == 1 for each in others))
        window.rest(8)
        yield Figure("Bytes to connect, for each agent", (carried() - before) / count, unit="B")
        deck, before = psutil.Process(window.process.pid), carried()
        ssh = [child for child in deck.children() if child.name() == "ssh"]
        assert len(ssh) == MACHINES
        share = cpu_share([deck, *ssh], lambda: window.rest(IDLE_SECONDS))
        yield Figure(f"CPU of an idle dashboard and its ssh with {crowd}", share, target=0.02, unit="%")
        yield Figure(
            "Idle traffic of each machine", (carried() - before) / IDLE_SECONDS / MACHINES, unit="B/s"
        )
        yield Figure("PSS of that dashboard", pss([deck]), unit="MB")
        yield Figure("PSS of each ssh", pss(ssh) / MACHINES, unit="MB")
        yield Figure("Connections for each agent", sum(each.links for each in others) / count, unit="")
    yield _busy_agent(others[0])


def _busy_agent(other: OtherMachine) -> Figure:
    with other.logged_in():
        other.world.new("busy", "while :; do sleep 0.5; echo out; done")
    with dashboard() as window:
        until(lambda: window.rest(0.1) or len(registry.recall(other.name).agents) > AGENTS_EACH)
        window.rest(1)
        before = other.carried
        window.rest(5)
        return Figure(
            "Traffic of a hidden agent that starts two programs a second",
            (other.carried - before) / 5,
            unit="B/s",
        )
