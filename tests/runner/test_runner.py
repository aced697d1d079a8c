import os
import socket
import subprocess
import time
import uuid

import pytest

from agentdeck.api.protocol.control import Watch
from agentdeck.api.protocol.terminal import ReadScreen, View
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system.files import socket_address
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, is_running, pids_running


def only_directory():
    (agent,) = list_agents()[0]
    return AgentDir.for_key(agent.key)


def stubborn(marker):
    """Leaves a child in a session of its own that ignores polite signals."""
    return f"""setsid bash -c 'trap "" TERM HUP; echo ready; while :; do sleep 0.1; done' {marker} & wait"""


def test_an_agent_outlives_the_terminal_that_started_it(world):
    with Tmux(
        ["bash", "-c", '"$@"; echo started; sleep 600', "-", *AGENTDECK, "new", "a", "--", "cat"], world.repo
    ) as tmux:
        tmux.see("started")
        shell = int(tmux.ask("pane_pid"))
    eventually(lambda: not is_running(shell))
    world.ok("send", "a", "still here", "--enter")
    world.see("a", "still here\nstill here")


@pytest.mark.parametrize("backend", ["bwrap", "none"])
def test_stop_ends_all_that_the_agent_started(world, backend):
    marker = uuid.uuid4().hex
    world.new("a", stubborn(marker), "--sandbox", backend)
    world.see("a", "ready")
    assert pids_running(marker)
    world.ok("stop", "a")
    assert not pids_running(marker)
    assert world.agent("a")["state"] == "stopped" and "ready" in world.screen("a")


def test_a_client_that_never_reads_does_not_stall_the_agent(world):
    flood = r"for i in $(seq 3000); do printf '\e]7501;state=working:msg=%s\a' $(printf %04d0000 $i); done"
    world.new("a", f"read; seq 300000; {flood}; echo finished; sleep 600")
    with Connection(connect(only_directory())) as frozen:
        frozen.send(Watch())
        frozen.send(View(200, 50))
        for call in range(1, 500):  # enough replies to fill its socket
            frozen.send(ReadScreen(), call)
        world.ok("send", "a", "", "--enter")
        eventually(lambda: "finished" in world.ok("screen", "a"))


def test_garbage_on_the_socket_costs_only_that_connection(world):
    world.idle("a")
    with socket.socket(socket.AF_UNIX) as client, socket_address(only_directory().socket) as address:
        client.connect(address)
        client.sendall(b"\xff" * 64)
        while client.recv(4096):
            pass
    assert world.inside("a", "echo fine").output == "fine\n"


def test_a_deep_state_directory_still_has_a_socket(world, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(world.home / ("deep" * 30) / "st ate"))
    world.idle("a")
    assert world.inside("a", "echo fine").output == "fine\n"


def test_shell_passes_streams_and_status_and_is_traced(world):
    world.idle("a")
    data = os.urandom(3_000_000)
    command = [*AGENTDECK, "shell", "a", "--", "sh", "-c", "cat; echo complaint >&2; exit 4"]
    done = subprocess.run(command, input=data, capture_output=True)
    assert (done.returncode, done.stdout == data, done.stderr) == (4, True, b"complaint\n")
    eventually(lambda: ["cat"] in [line.get("argv") for line in world.trace("a")])
    assert world.run("shell", "a", "--", "no-such-program").returncode == 127


def test_shell_takes_input_while_its_output_never_pauses(world):
    """As ctrl+c needs, on a terminal that is slower than the program."""
    world.idle("a")
    command = [*AGENTDECK, "shell", "a", "--", "sh", "-c", "yes & read -r line; kill $!; exit 4"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:
        try:
            shell.stdout.read(1)
            for _ in range(5):  # until the output has backed up all the way
                time.sleep(0.02)
                shell.stdout.read(1 << 16)
            shell.stdin.write(b"stop\n")
            eventually(lambda: not shell.stdout.read(1 << 16), "the end of the output")
            assert shell.wait() == 4
        finally:
            shell.kill()


def test_an_interactive_shell_has_job_control_and_follows_the_window(world):
    world.idle("a")
    with Tmux([*AGENTDECK, "shell", "a"], world.repo, size=(100, 30)) as tmux:
        tmux.type("echo on-$(hostname); sleep 600\r")
        tmux.see("on-a")
        eventually(lambda: ["sleep", "600"] in [line.get("argv") for line in world.trace("a")])
        tmux.press("C-z")
        tmux.see("Stopped")
        tmux.resize(90, 20)
        tmux.type("until stty size | grep '20 90'; do sleep 0.1; done; echo size-$?\r")
        tmux.see("size-0")
        tmux.type("exec sh -c 'exit 5'\r")  # a plain `exit` would complain of the stopped job
        assert tmux.wait_for_exit() == 5
