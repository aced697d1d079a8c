"""A client is stopped with SIGSTOP while its agent floods, and later continued."""

import json
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from agentdeck.api.protocol.control import WorkChanged
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.store.review_notes import editing_notes
from tests.support import reporting_agent
from tests.support.faults import assert_no_crash, dashboard, directory_of, isolated, status_of
from tests.support.reporting_agent import turn
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK

FLOOD_BYTES = 40 << 20
ALLOWED_GROWTH = FLOOD_BYTES // 4
OUTPUT_FLOOD = f"yes $(seq -s ' ' 40) | head -c {FLOOD_BYTES}"

pytestmark = pytest.mark.full


@contextmanager
def frozen(process):
    """Meanwhile the runner must not pile up what the client misses."""
    runner = psutil.Process(status_of("fix").runner_pid)
    before = runner.memory_info().rss
    process.send_signal(signal.SIGSTOP)
    try:
        yield
        assert runner.memory_info().rss - before < ALLOWED_GROWTH
    finally:
        process.send_signal(signal.SIGCONT)


@isolated
def test_a_dashboard_catches_up(world):
    note = world.write("docs/note", "from the host")
    reporting_agent.start(world)
    turn(world, "seq 30000")  # the scrollback is full from here on
    with dashboard(world, "fix") as terminal:
        terminal.see("30000")
        with frozen(terminal.process):
            turn(world, f"{OUTPUT_FLOOD}; for n in {{1..2000}}; do report working:msg=$n; done; clear")
            world.idle("newcomer")
            world.ok("send", "fix", f"do echo $((6 * 7)) rows; cat {note}", "--enter")
            request = world.request()
        terminal.see("42 rows", "newcomer", "1 waiting")
        assert "38 39 40" not in terminal.screen()
        world.ok("approve", request["id"])
        terminal.see("from the host")
    assert_no_crash()


@isolated
def test_a_follower_of_the_trace_misses_nothing(world, home):
    reporting_agent.start(world)
    turn(world, "env true first")
    with (home / "followed").open("w") as output:
        follower = subprocess.Popen([*AGENTDECK, "trace", "fix", "--json", "--follow"], stdout=output)
    eventually(lambda: "first" in (home / "followed").read_text())
    with frozen(follower):
        turn(world, "for n in {1..300}; do /bin/true $n; done")
    world.ok("stop", "fix")
    assert follower.wait(DEADLINE) == 0
    programs = [json.loads(line)["argv"] for line in (home / "followed").read_text().splitlines()]
    assert [argv[1] for argv in programs if argv[0] == "/bin/true"] == [str(n) for n in range(1, 301)]


@isolated
def test_a_shell_holds_up_only_its_own_command(world):
    reporting_agent.start(world)
    turn(world, "seq 30000")
    shell = world.start_in("fix", f"echo ready; until [ -e go ]; do sleep 0.05; done; {OUTPUT_FLOOD}")
    assert shell.stdout.readline() == "ready\n"
    with frozen(shell):
        turn(world, "touch go; until pgrep -x head; do sleep 0.05; done; seq 100000")
        turn(world, "pgrep -x head && echo $((6 * 7)) waits")
        world.see("fix", "42 waits")
    assert len(shell.stdout.read()) == FLOOD_BYTES
    assert shell.wait(DEADLINE) == 0


@isolated
def test_an_agent_can_be_stopped_under_a_frozen_client(world):
    reporting_agent.start(world)
    shell = world.start_in("fix", "yes")
    shell.stdout.readline()
    shell.send_signal(signal.SIGSTOP)
    world.ok("stop", "fix")
    assert status_of("fix").message == "stopped by the user"
    shell.send_signal(signal.SIGCONT)
    assert "Traceback" not in shell.stdout.read()
    assert shell.wait(DEADLINE)


def test_a_client_that_froze_with_the_review_notes_locked_stalls_nothing(world):
    reporting_agent.start(world)
    directory = directory_of("fix")
    with editing_notes(directory) as notes:
        notes.outbox.append("Add a test.")
    with editing_notes(directory), Connection(connect(directory)) as connection:
        connection.call(WorkChanged())
        eventually(lambda: status_of("fix").queued, "the message to be queued")
        assert world.inside("fix", "echo fine").output == "fine\n"
    world.see("fix", "heard: Add a test.")
