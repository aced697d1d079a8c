"""Starting, syncing and reviewing, as the repository grows."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from agentdeck.store.agent_dir import list_agents
from benchmarks.figures import Figure
from benchmarks.rig import cpu_share, fill, pss, runners, timed, until, with_tracer
from benchmarks.sandbox import GIT_STATUS, beside_no_sandbox, refresh_indexes
from benchmarks.startup import new_beyond_checkout
from benchmarks.window import ECHO, dashboard
from tests.support.git_lab import PRELUDE, outside
from tests.support.world import World

# Files, and the seconds in which a runner has rested from looking at them: a busy worktree gets fewer looks.
SIZES = {10_000: 3, 100_000: 20}
ROUNDS = 3


def _from_rest(rest: float, measure: Callable[[int], float]) -> float:
    times = []
    for number in range(ROUNDS):
        time.sleep(rest)
        times.append(measure(number))
    return statistics.median(times)


def _commit_crosses(world: World, number: int) -> float:
    with world.start_in("a", f"{PRELUDE}save note{number}; git rev-parse HEAD") as saving:
        commit, branch = saving.stdout.readline(), world.repo / ".git/refs/heads/agentdeck/a"
        return timed(until, lambda: branch.read_text() == commit)


def _risk_is_flagged(worktree: Path, number: int) -> float:
    (worktree / ".vscode").mkdir(exist_ok=True)
    (worktree / f".vscode/{number}.json").write_text("{}")
    return timed(until, lambda: len(list_agents()[0][0].status.work.risky) > number)


def _with_files(world: World, rest: float) -> Iterator[Figure]:
    yield from new_beyond_checkout(world, 3)
    world.new("a", ECHO)
    worktree = world.worktree("a")
    refresh_indexes(world, "a")
    yield beside_no_sandbox(world, "a", "`git status`", GIT_STATUS, None)
    time.sleep(2 * rest)
    runner = with_tracer(runners()[0])
    yield Figure("CPU of one core, an idle runner", cpu_share(runner, lambda: time.sleep(15)), unit="%")
    yield Figure("PSS of a lone runner", pss(runner), unit="MB")
    yield Figure(
        "A commit reaches your branch", _from_rest(rest, lambda number: _commit_crosses(world, number))
    )
    yield Figure(
        "A risky file is flagged", _from_rest(rest, lambda number: _risk_is_flagged(worktree, number))
    )
    yield Figure("`diff --json`", _from_rest(rest, lambda _: timed(world.ok, "diff", "a", "--json")))
    outside(worktree, "rm -r .vscode; seq -f 'value_%g' 50000 >big.txt")
    with dashboard() as window:
        window.rest(5)
        yield Figure("A diff of 50,000 lines opens (one run)", window.time_until("value_1", "\x02g"))
    yield Figure("`rm` (one run)", timed(world.ok, "rm", "a"))


def repository(world: World) -> Iterator[Figure]:
    """Large repositories"""
    for files, rest in SIZES.items():
        fill(world, files)
        for figure in _with_files(world, rest):
            yield figure._replace(work=f"{figure.work}, {files:,} files")
        outside(world.repo, "git branch -D agentdeck/a 2>/dev/null || true")
