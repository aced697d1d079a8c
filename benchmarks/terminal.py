"""Measures the dashboard beside tmux, in the same run and the same 200x50 pty, and prints ratios.

.venv/bin/python benchmarks/terminal.py [--rounds N] [echo flood hidden drain start idle]
"""

import argparse
import fcntl
import os
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from agentdeck.deck.trash import remove_agent
from agentdeck.store.agent_dir import list_agents

COLUMNS, LINES = 200, 50
DECK = [sys.executable, "-I", "-m", "agentdeck"]
TMUX = ["tmux", "-u", "-f", "/dev/null"]
KEYS_PER_ROUND = 100
DRAIN_BYTES = 50 << 20
HIDDEN_AGENTS = 14
IDLE_SECONDS = 30

ECHO = "stty raw -echo; printf READY; exec cat"
FLOOD = "while :; do cat ~/output; done"
CHATTER = (
    "while :; do printf '\\e[32m%s\\e[0m some output of an agent at work\\n' $RANDOM; read -t 0.02; done"
)
DRAIN = "printf READY; read; cat ~/output; printf 'DRAINED\\n'; read"
EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self): yield Static("READY")
Empty().run()
"""


class Window:
    """A terminal that is never the slow part: it only looks for bytes."""

    def __init__(self, command: list[str]) -> None:
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=slave, stdout=slave, stderr=slave
        )
        os.close(slave)

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        with suppress(OSError):
            while self.process.poll() is None:
                self.rest(0.05)
        self.process.wait()
        os.close(self._master)

    def time_until(self, wanted: str, keys: str = "") -> float:
        started, seen = time.perf_counter(), b""
        os.write(self._master, keys.encode())
        while wanted.encode() not in seen:
            if not select.select([self._master], [], [], 120)[0]:
                raise TimeoutError(wanted)
            seen = seen[-32:] + os.read(self._master, 1 << 16)
        return time.perf_counter() - started

    def rest(self, seconds: float, keys: str = "") -> None:
        os.write(self._master, keys.encode())
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self._master], [], [], left)[0]:
                os.read(self._master, 1 << 16)

    def echo_time(self) -> float:
        self.rest(1)
        times = []
        for number in range(KEYS_PER_ROUND):
            letter = "αβγδε"[number % 5]  # these appear nowhere else
            times.append(self.time_until(letter, letter))
            self.rest(0.02 + number % 7 * 0.002, "\r\x1b[K" * (number % 5 == 4))
        return statistics.median(times)


def run(*command: str) -> None:
    subprocess.run(command, check=True, capture_output=True)


@contextmanager
def agents(scripts: list[str]) -> Iterator[None]:
    names = [f"agent-{number}-{os.urandom(2).hex()}" for number in range(len(scripts))]
    try:
        for name, script in zip(names, scripts, strict=True):
            run(*DECK, "new", name, "--", "bash", "-c", script)
        yield
    finally:
        runners = [psutil.Process(agent.status.runner_pid) for agent in list_agents()[0]]
        for runner in runners:
            runner.terminate()
        psutil.wait_procs(runners, timeout=10)
        for agent in list_agents()[0]:
            remove_agent(agent)
        (Path.home() / ".local/state/agentdeck/layout.json").unlink(missing_ok=True)


@contextmanager
def in_deck(script: str, beside: str | None, hidden: list[str]) -> Iterator[Window]:
    with agents([script, *filter(None, [beside]), *hidden]), Window(DECK) as window:
        window.time_until("READY")
        if beside:
            window.rest(0.5, "\x02%\x02o")
        yield window


@contextmanager
def in_tmux(script: str, beside: str | None, hidden: list[str]) -> Iterator[Window]:
    tmux = [*TMUX, "-S", str(Path.home() / f"tmux-{time.monotonic_ns()}")]
    run(*tmux, "new-session", "-d", "-x", str(COLUMNS), "-y", str(LINES), "bash", "-c", script)
    try:
        if beside:
            run(*tmux, "split-window", "-d", "-h", "bash", "-c", beside)
        for other in hidden:
            run(*tmux, "new-window", "-d", "bash", "-c", other)
        with Window([*tmux, "attach"]) as window:
            window.time_until("READY")
            yield window
    finally:
        run(*tmux, "kill-server")


def report(work: str, ours: float, theirs: float, peer: str, target: float) -> None:
    ratio = ours / theirs
    times = f"{ours * 1000:>10.2f} ms{theirs * 1000:>10.2f} ms"
    print(f"{work:<34}{times} {peer:<14}{ratio:>6.2f}x  target {target}x")


def compare(
    rounds: int, measure: Callable[[Window], float], script: str, beside: str | None = None, hidden: int = 0
) -> tuple[float, float]:
    """The two take turns, so that other load on the machine falls on both."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for results, host in zip(times, (in_deck, in_tmux), strict=True):
            with host(script, beside, [CHATTER] * hidden) as window:
                results.append(measure(window))
    return statistics.median(times[0]), statistics.median(times[1])


def echo(rounds: int) -> None:
    report("key to echo, idle", *compare(rounds, Window.echo_time, ECHO), "tmux", 3)


def flood(rounds: int) -> None:
    report("key to echo, beside a flood", *compare(rounds, Window.echo_time, ECHO, FLOOD), "tmux", 1)


def hidden(rounds: int) -> None:
    quiet, printing = [], []
    for _ in range(rounds):
        for results, count in ((quiet, 0), (printing, HIDDEN_AGENTS)):
            with in_deck(ECHO, None, [CHATTER] * count) as window:
                results.append(window.echo_time())
    work = f"key to echo, {HIDDEN_AGENTS} hidden printing"
    report(work, statistics.median(printing), statistics.median(quiet), "with none", 1)


def drain(rounds: int) -> None:
    times = compare(rounds, lambda window: window.time_until("DRAINED", "\r"), DRAIN)
    report(f"drain {DRAIN_BYTES >> 20} MB", *times, "tmux", 0.5)
    with Window(["bash", "-c", DRAIN]) as window:
        window.time_until("READY")
        floor = window.time_until("DRAINED", "\r")
    print(f"{'  through a bare pty, unparsed':<34}{floor * 1000:>10.2f} ms")


def start(rounds: int) -> None:
    times: tuple[list[float], list[float]] = [], []
    with agents([ECHO] * (HIDDEN_AGENTS + 1)):
        for _ in range(rounds * 3):
            for results, command in zip(times, (DECK, [sys.executable, "-I", "-c", EMPTY_APP]), strict=True):
                with Window(command) as window:
                    results.append(window.time_until("READY"))
    report(f"first frame, {HIDDEN_AGENTS + 1} agents", *map(statistics.median, times), "empty Textual", 1.5)


def idle(_rounds: int) -> None:
    with in_deck(f"head -n 20000 ~/output; {ECHO}", None, [ECHO] * HIDDEN_AGENTS) as window:
        window.rest(6)
        dashboard = psutil.Process(window.process.pid)
        runners = [psutil.Process(agent.status.runner_pid) for agent in list_agents()[0]]

        def cpu_seconds() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in (dashboard, *runners))

        before = cpu_seconds()
        window.rest(IDLE_SECONDS)
        share = (cpu_seconds() - before) / IDLE_SECONDS
        print(f"{f'CPU, {len(runners)} idle agents':<34}{share:>12.2%} of one core  target 1%")
        for name, process, target in (("dashboard", dashboard, 70), ("runner, full history", runners[0], 40)):
            print(f"{f'PSS, {name}':<34}{process.memory_full_info().pss / 1e6:>10.1f} MB  target {target} MB")


def make_home(home: Path) -> None:
    """A home of its own, with a repository and a file of coloured output."""
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=path, TERM="xterm-256color", LANG="C.UTF-8")
    (home / ".gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.test\n")
    repo = home / "repo"
    repo.mkdir()
    os.chdir(repo)
    lines = (
        " ".join(f"\x1b[{31 + (line + word) % 7}mword{line * word % 9973}\x1b[0m" for word in range(9)) + "\n"
        for line in range(1000)
    )
    block = "".join(lines).encode()
    (home / "output").write_bytes(block * (DRAIN_BYTES // len(block) + 1))
    config = home / ".config/agentdeck/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('[sandbox.files]\nread = ["~/output"]\n')
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "Start"]):
        run("git", *arguments)


def main() -> None:
    benchmarks = {function.__name__: function for function in (echo, flood, hidden, drain, start, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(benchmarks))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(benchmarks):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="deck-benchmark-") as home:
        make_home(Path(home))
        for name in options.names or benchmarks:
            benchmarks[name](options.rounds)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
