"""Keeps 15 agents busy under an open dashboard, and fails unless memory, descriptors and threads stay flat.

scripts/as-user .venv/bin/python -m benchmarks.soak [--minutes 20]
"""

import argparse
import itertools
import operator
import os
import select
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from termios import tcsetwinsize
from typing import NamedTuple

import psutil

from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import Answer, SendText
from agentdeck.api.protocol.terminal import View
from agentdeck.api.requests import AccessKind, Scope
from agentdeck.machine import control
from agentdeck.store.agent_dir import list_agents
from agentdeck.store.event_log import reading
from agentdeck.system.paths import state_dir
from agentdeck.system.trees import remove_tree

DECK = [sys.executable, "-I", "-m", "agentdeck"]
AGENTS = 15
COLUMNS, LINES = 200, 50
SAMPLES, PRINTED_SAMPLES = 120, 10
KEY_SECONDS = 2
WARM_TURNS, LONGEST_WARM_UP = 40, 20 * 60
MB = 1e6

# Each key follows the prefix. A view's key opens it, and then closes it.
TOUR = "nntnntninignngnln" + "l%no=n=zzxn"

# At Enter it fills its scrollback and SQLite's page cache. Its first turns have no pauses, and fill what is
# slower to fill: Python's free lists, and the heap's gaps. What grows afterwards is a leak.
AGENT = r"""
name=$1 site=$2 warm_turns=$3
pause() { ((turn <= warm_turns)) || sleep "$1"; }
report() { printf '\e]7501;state=%s\e\\' "$1"; }
lines() { for ((n = 0; n < $1; n++)); do printf '\e[3%dm%s\e[0m %s\n' $((n % 7)) $RANDOM "$text"; done; }
fetch() { curl -s --noproxy '' --max-time 30 "$1"; }
text=$(printf 'word%s ' {1..20})
read -r
lines 20000 | cat
for _ in {1..30}; do /bin/true "$(printf '%0100000d' 0)"; done
for ((turn = 1; ; turn++)); do
  report working
  for step in {1..8}; do
    printf '\e]0;%s, step %s\a\e]8;;http://example.test/%s\e\\a link\e]8;;\e\\\n' $turn $step $RANDOM
    lines 25
    ls | wc -l
    fetch "http://localhost:$site/$turn/$step"
    echo "turn $turn, step $step" >"$name-$((step % 3)).txt"
    pause 3.$((RANDOM % 10))
  done
  ((turn % 2)) || { git add . && git commit -qm "Turn $turn"; }
  if ((turn % 2)); then cat ~/notes.txt; else fetch "http://$name-$turn.example.test/"; fi
  report done
  pause 2
done
"""


class Sample(NamedTuple):
    anonymous: float  # MB. This is what leaks; PSS also moves with what other programs map.
    pss: float
    descriptors: float
    threads: float


# The most that a process may gain in half of the run. A thread pool fills up as it is needed.
FLAT = {"anonymous": 1.0, "descriptors": 2, "threads": 2}


def sample(pid: int) -> Sample:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    sizes = {name: int(kilobytes) * 1024 / MB for name, kilobytes, _ in map(str.split, lines)}
    counts = (len(os.listdir(f"/proc/{pid}/{each}")) for each in ("fd", "task"))
    return Sample(sizes["Anonymous:"] + sizes["Swap:"], sizes["Pss:"], *counts)


def floor(samples: list[Sample]) -> Sample:
    """A leak raises it. A passing peak does not, such as the scrollback that a pane's new size unpacks."""
    return Sample(*map(min, zip(*samples, strict=True)))


class Site(BaseHTTPRequestHandler):
    served = 0

    def do_GET(self) -> None:
        Site.served += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"a page of the site\n" * 5)

    def log_message(self, *_: object) -> None:
        pass


def run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


@contextmanager
def own_home(site: int) -> Iterator[None]:
    home, path = Path(tempfile.mkdtemp(prefix="deck-soak-")), os.environ["PATH"]
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=path, TERM="xterm-256color", LANG="C.UTF-8")
    (home / ".gitconfig").write_text("[user]\nname = Soak\nemail = soak@example.test\n")
    (home / "notes.txt").write_text("notes\n")
    config = home / ".config/agentdeck/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f'[notify]\ndesktop = "never"\n[sandbox.network]\nallow = ["localhost:{site}"]\n')
    (home / "repo").mkdir()
    os.chdir(home / "repo")
    run("git", "init", "--quiet", "--initial-branch=main")
    run("git", "commit", "--allow-empty", "-m", "Start")
    try:
        yield
    finally:
        remove_tree(home)


@contextmanager
def busy_agents(site: int) -> Iterator[dict[str, int]]:
    """The runners' pids, by name."""

    def runners() -> dict[str, int]:
        return {agent.record.name: pid for agent in list_agents()[0] if (pid := agent.status.runner_pid)}

    try:
        for name in (f"busy-{number}" for number in range(1, AGENTS + 1)):
            run(*DECK, "new", name, "--", "bash", "-c", AGENT, "bash", name, str(site), str(WARM_TURNS))
        for agent in list_agents()[0]:
            control.call(agent, View(COLUMNS, LINES))  # the room for scrollback grows with the widest pane
            control.call(agent, SendText("\r"))
        yield runners()
    finally:
        processes = [psutil.Process(pid) for pid in runners().values()]
        for process in processes:
            process.terminate()
        psutil.wait_procs(processes, timeout=120)


@contextmanager
def dashboard() -> Iterator[tuple[int, int]]:
    """Its pid, and the terminal that it draws on."""
    master, slave = os.openpty()
    tcsetwinsize(slave, (LINES, COLUMNS))
    process = subprocess.Popen(["setsid", "--ctty", *DECK], stdin=slave, stdout=slave, stderr=slave)
    os.close(slave)
    try:
        yield process.pid, master
    finally:
        os.close(master)
        process.wait()


class User:
    """Goes from pane to pane, lets each file be read once, and denies each host."""

    def __init__(self, terminal: int) -> None:
        self.tally: Counter[str] = Counter()
        self._terminal = terminal
        self._keys = itertools.cycle(TOUR)
        self._next_key = time.monotonic() + KEY_SECONDS

    def work_until(self, end: float) -> None:
        while (now := time.monotonic()) < end:
            if now >= self._next_key:
                self._next_key = now + KEY_SECONDS
                os.write(self._terminal, b"\x02" + next(self._keys).encode())
                self.tally["keys"] += 1
                self._answer()
            if select.select([self._terminal], [], [], min(end, self._next_key) - now)[0]:
                self.tally["bytes drawn"] += len(os.read(self._terminal, 1 << 16))

    def _answer(self) -> None:
        for agent in list_agents()[0]:
            for request in agent.status.requests:
                with suppress(UserError):
                    control.call(agent, Answer(request.id, request.kind is AccessKind.READ, Scope.ONCE))
                    self.tally["requests answered"] += 1


def watch(user: User, pids: dict[str, int], minutes: float) -> list[dict[str, Sample]]:
    """Samples of each process, at even intervals."""
    print(f"{'':8}{'dashboard':>32}{'mean runner':>32}{'largest':>10}")
    print(f"{'minute':8}{'    anon MB  PSS MB  fds threads' * 2}{'anon MB':>10}")
    started, history = time.monotonic(), []
    for number in range(1, SAMPLES + 1):
        user.work_until(started + minutes * 60 * number / SAMPLES)
        minute = (time.monotonic() - started) / 60
        history.append({name: sample(pid) for name, pid in pids.items()})
        if number % (SAMPLES // PRINTED_SAMPLES) == 0:
            first, *runners = history[-1].values()
            mean = map(statistics.mean, zip(*runners, strict=True))
            columns = "".join("{:11.1f}{:8.1f}{:5.0f}{:8.0f}".format(*each) for each in (first, mean))
            print(f"{minute:<8.1f}{columns}{max(runners).anonymous:10.1f}", flush=True)
    return history


def growing(history: list[dict[str, Sample]]) -> list[str]:
    """Prints what each process gained from the second quarter to the last, and returns what is not flat."""
    quarter, found = len(history) // 4, []
    print(f"\n{'gain':12}{''.join(f'{field:>13}' for field in Sample._fields)}")
    for name in history[0]:
        samples = [each[name] for each in history]
        before, after = floor(samples[quarter : 2 * quarter]), floor(samples[-quarter:])
        gains = Sample(*map(operator.sub, after, before))
        print("{:12}{:+10.2f} MB{:+10.2f} MB{:+13.0f}{:+13.0f}".format(name, *gains))
        found += [f"{name} ({field})" for field, most in FLAT.items() if getattr(gains, field) > most]
    return found


def commits() -> int:
    return int(subprocess.check_output(["git", "rev-list", "--count", "--branches"])) - 1


def warm_up(user: User) -> None:
    deadline = time.monotonic() + LONGEST_WARM_UP
    while commits() < AGENTS * WARM_TURNS // 2:  # every other turn commits
        if time.monotonic() > deadline:
            sys.exit("The agents did not get through their first turns.")
        user.work_until(time.monotonic() + 5)


def work_done() -> Counter[str]:
    done = Counter({"pages served": Site.served})
    for log in state_dir().glob("agents/*/events.db"):
        with reading(log) as database:
            done["trace events"] += database.execute("SELECT count(*) FROM events").fetchone()[0]
    done["commits"] = commits()
    return done


def cpu_seconds(pids: dict[str, int]) -> float:
    """Of these processes and all below them."""
    total = 0.0
    for root in map(psutil.Process, pids.values()):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    site = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    with own_home(site.server_port), busy_agents(site.server_port) as runners, dashboard() as (pid, terminal):
        user, pids = User(terminal), {"dashboard": pid, **runners}
        warm_up(user)
        cpu_before = cpu_seconds(pids)
        history = watch(user, pids, minutes)
        load = (cpu_seconds(pids) - cpu_before) / (minutes * 60)
        done = work_done()
        done.update(user.tally)
    faults = growing(history)
    print("\n" + ", ".join(f"{count:,} {what}" for what, count in done.items()) + f"; {load:.0%} of one core")
    if len(runners) < AGENTS or not all(done.values()) or not done["requests answered"]:
        print("The agents were not all at work, so this shows nothing.")
        return 1
    print(f"Not flat: {', '.join(faults)}" if faults else "Flat.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
