"""A throwaway home to measure in, and fair ways to take times."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from agentdeck.security.tracing.news import TRACER_NAME
from agentdeck.store.agent_dir import list_agents
from agentdeck.system.linux.libc import syscall
from agentdeck.system.trees import remove_tree
from tests.support.waiting import DEADLINE
from tests.support.world import World, git

CHECKOUT = Path(__file__).resolve().parents[1]
SRT = str(CHECKOUT / ".tools/srt/node_modules/.bin/srt")
PATH = "/usr/local/bin:/usr/bin:/bin"
SRT_PATH = f"{CHECKOUT / '.tools/node/bin'}:{PATH}"
_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def fresh_world() -> Iterator[World]:
    home = Path(tempfile.mkdtemp(prefix="deck-benchmark-")).resolve()
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=PATH, TERM="xterm-256color", LANG="C.UTF-8")
    (home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n[gc]\nauto = 0\n"
    )
    world = World(home)
    os.chdir(world.repo)
    try:
        yield world
    finally:
        world.close()
        os.chdir("/")
        remove_tree(home)


def fill(world: World, files: int) -> None:
    """Commits that many text files, a hundred to a directory."""
    for number in range(files):
        world.write(world.repo / f"tree/d{number // 100}/f{number}", f"line {number}\n" * 200)
    git(world.repo, "add", ".")
    git(world.repo, "commit", "--allow-empty", "-qm", "Fill")
    git(world.repo, "gc", "-q")


def timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def output_of(*command: str) -> str:
    environment = {**os.environ, "PATH": SRT_PATH} if command[0] == SRT else None
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, env=environment, text=True)


def in_turns(rounds: int, *measures: Callable[[], float]) -> list[list[float]]:
    """Each goes first in turn, so that other load on the machine, and a warm cache, fall on all alike."""
    results: list[list[float]] = [[] for _ in measures]
    for number in range(rounds):
        for offset in range(len(measures)):
            index = (number + offset) % len(measures)
            results[index].append(measures[index]())
    return results


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    return list(map(statistics.median, in_turns(rounds, *measures)))


def until(check: Callable[[], object], every: float = 0.002) -> None:
    """Looks often enough to take a time by."""
    deadline = time.monotonic() + DEADLINE
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError(check)
        time.sleep(every)


def runners() -> list[psutil.Process]:
    return [psutil.Process(agent.status.runner_pid) for agent in list_agents()[0]]


def with_tracer(runner: psutil.Process) -> list[psutil.Process]:
    """The tracer is a process of its own, but its cost is the runner's."""
    return [runner, *(child for child in runner.children() if child.name() == TRACER_NAME.decode())]


def pss(processes: list[psutil.Process]) -> int:
    return sum(process.memory_full_info().pss for process in processes)


def _own_and_children(processes: list[psutil.Process]) -> float:
    """psutil's ticks of 10 ms are too coarse for idle processes."""
    own = sum(time.clock_gettime((~process.pid << 3) | 2) for process in processes)  # CPUCLOCK_SCHED
    return own + sum(sum(process.cpu_times()[2:4]) for process in processes)


def cpu_share(processes: list[psutil.Process], wait: Callable[[], None]) -> float:
    """Of one core, while `wait` lasts."""
    before = _own_and_children(processes)
    seconds = timed(wait)
    return (_own_and_children(processes) - before) / seconds


@contextmanager
def cpu_clock() -> Iterator[Callable[[], float]]:
    """Counts the processor time of the runners that start meanwhile, and of all their git commands.

    bubblewrap does not wait for its last process, so that one's time goes to whoever adopts it.
    """
    orphans = 0.0

    def read() -> float:
        nonlocal orphans
        with suppress(ChildProcessError):
            while (ended := os.wait3(os.WNOHANG))[0]:
                orphans += ended[2].ru_utime + ended[2].ru_stime
        return orphans + _own_and_children(runners())

    syscall("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield read
    finally:
        syscall("prctl", _PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
