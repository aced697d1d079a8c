"""Everyday work in an agent's sandbox, beside the same work in the same worktree with none."""

import statistics
import sys
from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from benchmarks.rig import CHECKOUT, fill, in_turns
from tests.support.world import World

ROUNDS = 15
FILES = 10_000
GIT_STATUS = "git --no-optional-locks status --short"
EXECS = "for i in {1..2000}; do /bin/true; done"
WORK = {
    f"20 x `git status`, {FILES:,} files": f"for i in {{1..20}}; do {GIT_STATUS}; done",
    "10 x `rg`": "for i in {1..10}; do rg needle . || true; done",
    "`tar x`": "tar xf files.tar -C out",
    "`make`, 20 C files": "make -sB -C c",
    "pytest, 1,000 tests": f"{sys.executable} -m pytest -q -p no:cacheprovider test_many.py",
}


def beside_no_sandbox(
    world: World, name: str, work: str, script: str, target: float | None, rounds: int = ROUNDS
) -> Figure:
    """The ratio is the median of each pair's own, which drifts less than that of two medians."""
    worktree = world.worktree(name)
    # Timed by the shell that does it, so that joining the sandbox does not count.
    timing = f"rm -rf out; mkdir out; sync; a=$EPOCHREALTIME; ({script}) >/dev/null && echo $a $EPOCHREALTIME"

    def seconds(run: Callable[[], str]) -> float:
        start, end = map(float, run().split())
        return end - start

    inside, outside = in_turns(
        rounds,
        lambda: seconds(lambda: world.start_in(name, timing).communicate()[0]),
        lambda: seconds(lambda: world.outside(timing, cwd=worktree).output),
    )
    ratio = statistics.median(ours / theirs for ours, theirs in zip(inside, outside, strict=True))
    return Figure(
        work, statistics.median(inside), "no sandbox", statistics.median(outside), target, "s", ratio
    )


def refresh_indexes(world: World, name: str) -> None:
    """git reads every file that is as new as its index, until a status has written a later one."""
    world.outside("sleep 2; git status", cwd=world.worktree(name))
    world.inside(name, "git status")


def _write_project(world: World) -> None:
    for number in range(20):
        functions = (
            f"int f{n}(int x) {{ while (x % {n + 2}) x = x * 3 + 1; return x; }}\n" for n in range(30)
        )
        world.write(world.repo / f"c/m{number}.c", "#include <stdio.h>\n" + "".join(functions))
    world.write(world.repo / "c/Makefile", "CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    tests = "@pytest.mark.parametrize('n', range(1000))\ndef test(n): assert open(__file__).read()\n"
    world.write(world.repo / "test_many.py", f"import pytest\n{tests}")
    world.write(world.repo / ".gitignore", "out\nfiles.tar\n*.o\n__pycache__\n")
    fill(world, FILES)


def sandbox(world: World) -> Iterator[Figure]:
    """Work in the sandbox"""
    _write_project(world)
    world.configure(f"[sandbox.files]\nread = {[sys.prefix, sys.base_prefix, str(CHECKOUT / 'src')]}\n")
    world.idle("a")
    world.inside("a", "tar cf files.tar tree")
    refresh_indexes(world, "a")
    for work, script in WORK.items():
        yield beside_no_sandbox(world, "a", work, script, 1.05)
    yield beside_no_sandbox(world, "a", "2,000 runs of `/bin/true`", EXECS, 1.25)
