"""Starting a sandbox, beside srt."""

import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from itertools import count

from agentdeck.security.sandbox.podman.container import RUNTIMES
from benchmarks.figures import Figure
from benchmarks.rig import SRT, medians, output_of, timed
from tests.support import images
from tests.support.world import AGENTDECK, World, git

ROUNDS = 15
_names = (f"a{number}" for number in count())


def srt_time() -> float:
    return timed(output_of, SRT, "true")


def run_time() -> float:
    return timed(output_of, *AGENTDECK, "run", "--", "true")


def new_beyond_checkout(world: World, rounds: int, *options: str, target: float = 1) -> Iterator[Figure]:
    """The figures of `new` and of `stop`."""
    stops = []

    def new() -> float:
        name = next(_names)
        seconds = timed(world.idle, name, *options)
        stops.append(timed(world.ok, "stop", name))
        world.ok("rm", name)
        os.sync()
        return seconds

    def checkout() -> float:
        seconds = timed(git, world.repo, "worktree", "add", "-q", world.home / next(_names))
        os.sync()
        return seconds

    whole, plain, srt = medians(rounds, new, checkout, srt_time)
    yield Figure(
        f"`new`, beyond git's checkout of {plain * 1000:,.0f} ms", whole - plain, "`srt true`", srt, target
    )
    yield Figure("`stop`", statistics.median(stops))


def startup(world: World) -> Iterator[Figure]:
    """Starting, beside srt"""
    ours, srt = medians(ROUNDS, run_time, srt_time)
    yield Figure("`run -- true`", ours, "`srt true`", srt, 0.35)
    yield from new_beyond_checkout(world, ROUNDS, target=0.7)


def directory(world: World) -> Iterator[Figure]:
    """Starting in a large directory"""
    for number in range(5_000):
        folder = world.repo / f"big/{number // 50}/{number}"
        folder.mkdir(parents=True)
        for name in range(12):
            (folder / f"{name}.py").touch()
    yield Figure("`run -- true` among 60,000 files, the first time", run_time())
    ours, srt = medians(ROUNDS, run_time, srt_time)
    yield Figure("`run -- true` among 60,000 files", ours, "`srt true`", srt)


def backends(world: World) -> Iterator[Figure]:
    """Other back ends"""
    store = images.Store()
    try:
        os.environ.update(store.variables)
        podman = ["--sandbox", "podman", "--image", store.image("basic", images.BASIC)]
        ways = {"no sandbox": ["--sandbox", "none"]}
        ways |= {
            f"Podman with {name}": [*podman, "--runtime", name] for name in filter(shutil.which, RUNTIMES)
        }
        for way, options in ways.items():
            trial = world.run("new", next(_names), *options, "--", "true")
            if trial.returncode:
                print(f"{way} does not run here: {trial.stderr.splitlines()[0]}", file=sys.stderr)
                continue
            for figure in new_beyond_checkout(world, 5, *options):
                yield figure._replace(work=f"{figure.work}, {way}", target=None)
    finally:
        world.close()
        store.close()
