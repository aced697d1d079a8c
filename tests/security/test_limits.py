"""Runaways, all of them bounded: each ends its growth by itself, a little past the limit."""

import errno
import os

import pytest

from tests.support.waiting import DEADLINE, eventually

pytestmark = pytest.mark.guard

MEMORY, PROCESSES = 'memory = "40M"', "processes = 20"
LOW_DISK = 'min_free_disk = "9999T"'
HOLD_60M = "perl -e '$held = q(x); $held x= 60 << 20; print qq(grown\\n); sleep 600'"
RUNAWAYS = {
    "heap": (MEMORY, HOLD_60M, "more than 40M of memory"),
    "many small heaps": (
        MEMORY,
        "for i in 1 2 3 4 5 6; do perl -e '$held = q(x); $held x= 10 << 20; sleep 600' & done; echo grown",
        "more than 40M of memory",
    ),
    "/dev/shm": (MEMORY, "head -c 60M /dev/zero > /dev/shm/fill; echo grown", "more than 40M of memory"),
    "/run": (MEMORY, "head -c 60M /dev/zero > /run/fill; echo grown", "more than 40M of memory"),
    "orphans": (PROCESSES, "for i in {1..30}; do (sleep 600 &); done; echo grown", "more than 20 processes"),
    "disk": (LOW_DISK, "(head -c 48M /dev/zero > fill &) | cat; echo grown", "less than 9999T of disk free"),
}

SLOW = ("heap", "many small heaps", "/run")


def limit(world, setting):
    world.configure(f"[sandbox.limits]\n{setting}\n")


def reason(world, name):
    world.ok("wait", name, "--for", "stopped", "--timeout", DEADLINE)
    return world.agent(name)["message"]


@pytest.mark.parametrize(
    "kind", ["/dev/shm", "orphans", "disk", *(pytest.param(kind, marks=pytest.mark.full) for kind in SLOW)]
)
def test_a_runaway_is_stopped_with_the_reason_and_the_others_go_on(world, kind):
    setting, script, expected = RUNAWAYS[kind]
    world.new("roomy", f"{script}; sleep 600")  # the control: the same, within the default limits
    world.see("roomy", "grown")
    limit(world, setting)
    world.new("calm", "echo a little > note; sleep 600")
    world.new("runaway", f"trap '' TERM HUP; {script}; sleep 600")

    assert expected in reason(world, "runaway")
    assert expected in world.ok("ls")
    for name in ("roomy", "calm"):
        assert world.ok("shell", name, "--", "echo", "alive") == "alive\n"


def test_an_agent_that_writes_nothing_is_told_of_a_low_disk_and_goes_on(world):
    limit(world, LOW_DISK)
    world.new("reader", "sleep 600")
    eventually(lambda: "of disk free" in " ".join(world.agent("reader")["notices"]), "the notice")
    assert world.ok("shell", "reader", "--", "echo", "alive") == "alive\n"


def test_memory_that_processes_share_counts_once(world):
    limit(world, MEMORY)
    forks = "perl -e '$held = q(x); $held x= 20 << 20; fork for 1 .. 3; print qq(grown\\n); sleep 600'"
    world.new("sharing", forks)
    world.see("sharing", "grown")
    assert world.run("wait", "sharing", "--for", "stopped", "--timeout", 2).returncode == 1
    world.run("shell", "sharing", "--", "sh", "-c", HOLD_60M)  # the control: a shell's programs count too
    assert "of memory" in reason(world, "sharing")


@pytest.mark.skipif(os.getuid() == 0, reason="the kernel exempts root from this rlimit")
def test_the_kernel_refuses_an_ordinary_user_more_processes(world):
    forks = "for (1 .. 60) { $p = fork // last; $p or sleep 600, exit; $n++ } print $n, q( ), $! + 0"

    def fork_many():
        """Nothing is printed if the watchdog stops it first, and that says nothing of the kernel."""
        return [int(word) for word in world.run("run", "--", "perl", "-e", forks).stdout.split()]

    assert fork_many()[0] == 60
    limit(world, PROCESSES)
    made, error = eventually(fork_many, "a run that the watchdog does not cut short")
    assert 10 < made < 40 and error == errno.EAGAIN


def test_run_says_why_it_was_stopped(world):
    limit(world, MEMORY)
    done = world.run("run", "--", "sh", "-c", HOLD_60M)
    assert done.returncode > 128
    assert " was stopped for using more than 40M of memory (sandbox.limits.memory)." in done.stderr


def test_an_agent_with_no_sandbox_is_watched_too(world):
    limit(world, MEMORY)
    world.new("bare", HOLD_60M, "--sandbox", "none")
    assert "of memory" in reason(world, "bare")
