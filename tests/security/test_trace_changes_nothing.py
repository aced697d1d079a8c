"""Programs behave under the trace as they do outside."""

import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pytest

from agentdeck.security.tracing.news import TRACER_NAME
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, is_running, pids_running

SOURCES = Path(__file__).parents[1] / "support/programs"
RACES = {
    "exec": "{races} exec {rounds}",
    "exit": "{races} exit {rounds}",
    **{
        shell: f"""failures=0; for ((i = 0; i < {{rounds}}; i++)); do
            {shell} -c '/bin/true & /bin/true & /bin/true & exec /bin/true' || ((failures++))
        done; echo $failures of {{rounds}} failed"""
        for shell in ("zsh", "dash")
    },
}
both_backends = pytest.mark.parametrize("backend", ["bwrap", "none"])


def build(world, name, *options):
    program = world.home / "bin" / name
    program.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-w", "-pthread", *options, "-o", program, SOURCES / f"{name}.c"], check=True)
    return program


def entry(world, name, *argv):
    """The last entry that begins with these words, once it has ended."""

    def ended():
        found = [line for line in world.trace(name) if line.get("argv", [])[: len(argv)] == list(argv)]
        return found and found[-1]["duration"] is not None and found[-1]

    return eventually(ended, f"the end of {argv}")


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("rounds", [300, pytest.param(10_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("race", RACES)
def test_a_handled_signal_never_fails_an_exec_or_an_exit(world, race, rounds):
    script = RACES[race].format(races=build(world, "races"), rounds=rounds)
    world.idle("a")
    assert world.start_in("a", script).communicate()[0] == f"0 of {rounds} failed\n"
    recorded = {"exec": {"true": rounds}, "exit": {}}.get(race, {race: rounds, "/bin/true": 4 * rounds})
    eventually(lambda: Counter(line["argv"][0] for line in world.trace("a")) >= Counter(recorded))


@both_backends
def test_an_ignored_signal_cuts_no_call_short(world, backend):
    waits = build(world, "waits")
    world.idle("a", "--sandbox", backend)
    outside = world.outside(str(waits)).output
    assert "epoll_wait: 0, fine\n" in outside and "handled: -1, Interrupted" in outside
    assert world.inside("a", str(waits)).output == outside


@both_backends
def test_job_control_stops_and_continues(world, backend):
    world.ok("new", "a", "--sandbox", backend, "--", "bash", "--norc")
    count = world.worktree("a") / "count"
    # With no child: bash lets a Ctrl-C pass if it comes just as a child ends.
    world.ok("send", "a", "bash -c 'while :; do echo >> count; read -t 0.01; done'", "--enter")
    eventually(count.exists)
    world.ok("send", "a", "\x1a")
    world.see("a", "Stopped")
    stopped_at = count.stat().st_size
    world.ok("send", "a", "sleep 0.3; echo slept $?", "--enter")
    world.see("a", "slept 0")
    assert count.stat().st_size == stopped_at
    world.ok("send", "a", "fg", "--enter")
    eventually(lambda: count.stat().st_size > stopped_at + 3)
    world.ok("send", "a", "\x03")
    assert entry(world, "a", "bash", "-c")["exit_code"] == 128 + signal.SIGINT


@both_backends
@pytest.mark.parametrize(
    ("debugger", "says"),
    [
        ("strace -f -e trace=execve sh -c '/bin/echo hidden; exit 3'", 'execve("/bin/echo"'),
        ("gdb -nx -q -batch -ex 'break main' -ex run -ex continue {leak}", "Breakpoint 1, "),
    ],
)
def test_a_debugger_runs_its_program_and_the_trace_says_so(world, backend, debugger, says):
    script = debugger.format(leak=build(world, "leak")) + "; /bin/echo $?"
    world.idle("a", "--sandbox", backend)
    inside, outside = world.inside("a", script).output, world.outside(script).output
    assert says in inside and inside.split()[-1] == outside.split()[-1]
    assert "not in this trace" in entry(world, "a", debugger.split()[0])["hint"]
    assert entry(world, "a", "/bin/echo")["hint"] is None


def test_a_running_program_is_lent_to_a_debugger_and_traced_again_afterwards(world):
    script = """
        strace -qq -e trace=write -o seen -p $$ &
        until grep -qs probe seen; do echo probe >/dev/null; done
        kill $!; wait
        /bin/echo again; exit 5
    """
    world.new("a", script)
    world.finish("a")
    shell = world.trace("a")[0]
    assert shell["exit_code"] == 5 and "not in this trace" in shell["hint"]
    assert entry(world, "a", "/bin/echo", "again")["parent"] == shell["id"]


def test_a_program_that_dies_under_a_debugger_ends_in_the_trace(world):
    world.idle("a")
    script = "sleep 999 & until grep -q sleep /proc/$!/comm; do :; done; gdb -nx -batch -p $! -ex kill"
    assert "killed" in world.inside("a", script).output
    assert entry(world, "a", "sleep", "999")["exit_code"] in (128 + signal.SIGKILL, None)


def test_address_sanitizer_finds_a_leak_and_only_a_leak(world):
    leak = build(world, "leak", "-fsanitize=address")
    world.idle("a")
    assert world.inside("a", f"{leak}")[:2] == (0, "")
    assert entry(world, "a", str(leak))["exit_code"] == 0
    leaked = world.inside("a", f"{leak} yes")
    assert leaked.code == 1 and "detected memory leaks" in leaked.output
    assert entry(world, "a", str(leak), "yes")["exit_code"] == 1


@pytest.mark.parametrize(
    ("prefix", "code"),
    [("timeout -s ALRM 1", 124), ("trap '' HUP; (sleep 0.2; kill -HUP 0; sleep 0.4) &", None)],
)
def test_a_held_call_ends_by_a_fatal_signal_and_not_by_an_ignored_one(world, prefix, code):
    world.write("notes.txt", "mine\n")
    world.idle("a")
    reader = world.start_in("a", f"{prefix} cat ~/notes.txt")
    if code:
        assert reader.wait() == code
    else:
        request = world.request()
        assert entry(world, "a", "sleep", "0.4")  # the gate looks at pending signals ten times a second
        world.ok("approve", request["id"])
        assert reader.communicate()[0] == "mine\n"


@both_backends
def test_programs_go_on_if_the_tracer_dies_and_that_is_said(world, backend):
    marker = f"987654.{os.getpid()}"
    world.new("a", f"read; /bin/echo went on; sleep {marker}", "--sandbox", backend)
    wanted = {"ppid": world.agent("a")["runner_pid"], "name": TRACER_NAME.decode()}
    (tracer,) = [each for each in psutil.process_iter(list(wanted)) if each.info == wanted]
    os.kill(tracer.pid, signal.SIGKILL)
    eventually(lambda: "no longer traced" in str(world.agent("a")["notices"]))
    world.ok("send", "a", "", "--enter")
    world.see("a", "went on")
    assert world.inside("a", "echo later").output == "later\n"
    world.ok("stop", "a")
    assert not any(map(is_running, pids_running(marker)))


def test_a_command_that_cannot_be_traced_runs_and_that_is_said(world):
    """Here because strace has it already. Yama's strictest scope refuses in the same way."""
    command = ["strace", "-f", "-o", os.devnull, "-e", "trace=none", *AGENTDECK, "run", "--", "echo", "ran"]
    done = subprocess.run(command, cwd=world.repo, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ran\n") and "cannot be traced" in done.stderr
