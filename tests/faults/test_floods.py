"""An agent that floods meets a limit of docs/limits.md, and harms only itself."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from agentdeck.api.errors import NotRunning
from agentdeck.api.protocol import control, terminal
from agentdeck.api.requests import Scope
from agentdeck.link.connection import Connection
from agentdeck.machine.control import call, connect
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.event_log import reading
from tests.support import flooder
from tests.support.outer_terminal import PlainTerminal
from tests.support.servers import Server, echo
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import is_running, requests_of

MB = 1 << 20
CONNECTIONS, REQUESTS, PROMPTS, PORTS, OPEN_FILES = 512, 100, 16, 32, 4096
PASSING = 40  # descriptors that a runner has for a moment, which it may also have had when counted at rest
full = pytest.mark.full


def agent_named(name):
    return next(agent for agent in list_agents()[0] if agent.record.name == name)


class Flood:
    """The flooding agent, with a client that takes all that a dashboard would be sent."""

    def __init__(self, world, kind, *arguments, options=()):
        world.ok(
            "new",
            "flood",
            *options,
            "--",
            "python3",
            "-c",
            Path(flooder.__file__).read_text(),
            kind,
            *arguments,
        )
        world.see("flood", "ready")
        agent = agent_named("flood")
        self.directory, self.worktree = AgentDir.for_key(agent.key), Path(agent.record.worktree)
        self.pid = agent.status.runner_pid
        self._at_rest = self._peak_memory(), self._descriptors()
        self.pushed = []
        self.began = time.monotonic()
        self._connection = Connection(connect(self.directory))
        for message in (control.Watch(), terminal.WatchAlerts(), terminal.View(120, 40, in_view=False)):
            self._connection.call(message)
        self._connection.call(control.SendText("\r"))
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self._connection as connection, suppress(NotRunning):
            while True:
                message = connection.receive()
                if isinstance(message, terminal.Frame):
                    connection.send(terminal.FrameShown())
                else:
                    self.pushed.append(message)

    def _peak_memory(self):
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    def _descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def memory_gained(self):
        return self._peak_memory() - self._at_rest[0]

    def descriptors_gained(self):
        return self._descriptors() - self._at_rest[1]

    def disk_used(self):
        total = 0
        for path in self.directory.path.iterdir():
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def received(self, kind):
        return [message for message in self.pushed if isinstance(message, kind)]

    def status_changes(self):
        statuses = {repr(replace(each.status, command=None)) for each in self.received(control.StatusChanged)}
        return len(statuses)

    def within_pace(self, count, *, burst, gap):
        return count <= burst + (time.monotonic() - self.began) / gap

    def events(self, condition):
        with reading(self.directory.events) as database:
            return database.execute(f"SELECT count(*) FROM events WHERE {condition}").fetchone()[0]

    def wait_until_flooded(self):
        eventually((self.worktree / "flooded").exists, "the flood", timeout=4 * DEADLINE)


@contextmanager
def flooding(world, kind, *arguments, memory=30 * MB, descriptors=0, disk=20 * MB, options=()):
    """Afterwards, and with the flood still on, checks all that it must not have harmed."""
    world.write("private.txt", "the calm one has read it")
    world.new("calm", "read; cat ~/private.txt; sleep 600")
    flood = Flood(world, kind, *arguments, options=options)
    yield flood
    flood.wait_until_flooded()

    call(agent_named("calm"), control.SendText("\r"))
    asked = eventually(lambda: [each for each in world.inbox() if each["name"] == "calm"], "its request")
    call(agent_named("calm"), control.Answer(asked[0]["id"], True, Scope.ONCE))
    world.see("calm", "the calm one has read it")
    assert world.agent("flood")["runner_pid"] == flood.pid

    assert flood.memory_gained() < memory
    assert flood.descriptors_gained() < descriptors + PASSING
    assert flood.disk_used() < disk
    assert flood.within_pace(flood.status_changes(), burst=35, gap=0.2)
    assert flood.within_pace(len(flood.received(terminal.Alert)), burst=10, gap=30)

    world.ok("stop", "flood")
    assert agent_named("flood").status.message == "stopped by the user"  # so it did not have to be killed
    assert flood.directory.log.read_text() == ""


@pytest.mark.parametrize(
    "kind",
    [
        "queries",
        *(
            pytest.param(kind, marks=full)
            for kind in ("text", "endless_sequences", "titles", "links", "bells")
        ),
    ],
)
def test_output(world, kind):
    with flooding(world, kind) as flood:
        flood.wait_until_flooded()
        assert not flood.received(terminal.Alert)


@full
def test_clipboard_offers_are_thinned_out(world):
    with flooding(world, "clipboard") as flood:
        flood.wait_until_flooded()
        offers = eventually(lambda: flood.received(terminal.ClipboardOffer))
        assert flood.within_pace(len(offers), burst=5, gap=1)


def test_an_agents_own_prompts(world):
    with flooding(world, "prompts") as flood:
        flood.wait_until_flooded()
        assert len(eventually(lambda: requests_of("flood")[PROMPTS - 1 :])) == 1


@full
def test_turns_that_end_for_ever_stop_notifying(world):
    told = world.home / "told"
    world.configure(f'[notify]\ndesktop = "never"\ncommand = ["sh", "-c", "echo $AGENTDECK_NAME >>{told}"]\n')
    with flooding(world, "turns") as flood:
        flood.wait_until_flooded()
        count = told.read_text().count("flood")
        assert count and flood.within_pace(count, burst=10, gap=30)


@full
def test_a_runner_that_is_kept_busy_is_killed_by_stop(world):
    flood = Flood(world, "repeated_links")
    flood.wait_until_flooded()
    sandbox = agent_named("flood").status.sandbox_pid
    world.new("calm", "echo at work")
    assert "at work" in world.finish("calm")
    world.ok("stop", "flood")
    assert world.agent("flood")["state"] == "stopped"
    eventually(lambda: not is_running(sandbox), "the sandbox to end")


@full
def test_programs_are_all_traced(world):
    with flooding(world, "execs") as flood:
        flood.wait_until_flooded()
        eventually(lambda: flood.events("type = 'exec'") > 1000)


@full
def test_long_arguments_are_cut_short(world):
    with flooding(world, "long_execs", memory=60 * MB, disk=450 * MB) as flood:
        eventually(lambda: flood.events("hint LIKE '%cut short%'") > 500)


@full
def test_idle_connections(world):
    with flooding(world, "idle_connections", descriptors=CONNECTIONS) as flood:
        eventually(lambda: flood.descriptors_gained() >= CONNECTIONS - PASSING)


@full
def test_open_connections(world):
    with Server(echo) as server:
        world.configure(f'[sandbox.network]\nallow = ["localhost:{server.port}"]\n')
        with flooding(world, "open_connections", server.port, descriptors=2 * CONNECTIONS) as flood:
            flood.wait_until_flooded()
            eventually(lambda: server.connections >= CONNECTIONS)
            assert server.connections == CONNECTIONS


@full
def test_held_connections_are_one_request(world):
    with flooding(world, "held_connections", descriptors=2 * CONNECTIONS):
        eventually(lambda: [request.held for request in requests_of("flood")] == [CONNECTIONS])


@full
def test_requests_with_thousands_of_headers(world):
    with flooding(world, "long_heads", descriptors=CONNECTIONS) as flood:
        flood.wait_until_flooded()
        assert not requests_of("flood")


@full
@pytest.mark.parametrize(("options", "forwarded"), [((), PORTS), (("--agent", "mine"), 0)])
def test_listening_ports(world, options, forwarded):
    """Those that an agent CLI opens itself are taken for control ports."""
    world.configure('[agents.mine]\ncommand = ["python3"]\n')
    with flooding(world, "ports", descriptors=PORTS, options=options) as flood:
        flood.wait_until_flooded()
        time.sleep(1)  # a port has to last for two looks
        eventually(lambda: len(agent_named("flood").status.ports) == forwarded)


def test_hosts_that_it_gives_up_on(world):
    with flooding(world, "hosts", descriptors=2 * CONNECTIONS) as flood:
        eventually(lambda: flood.events("type = 'network'") > 1000)
        assert len(requests_of("flood")) <= REQUESTS


@full
@pytest.mark.parametrize("kind", ["hosts", "prompts"])
def test_the_dashboard_goes_on_beside_it(world, kind):
    with flooding(world, kind, descriptors=2 * CONNECTIONS) as flood:
        world.new("other", "echo listening; while read -r line; do echo $((line)) rows; done")
        flood.wait_until_flooded()
        with PlainTerminal.dashboard(world, "other") as outer:
            outer.see("listening", "waiting")
            outer.send("6 * 7\r")
            outer.see("42 rows")


@full
def test_hosts_that_it_waits_for(world):
    with flooding(world, "awaited_hosts", descriptors=2 * CONNECTIONS) as flood:
        eventually(lambda: flood.events("verdict = 'denied'") == 700 - REQUESTS)
        assert len(requests_of("flood")) == REQUESTS


@pytest.fixture
def documents(world):
    directory = world.write("documents/many/0", "text").parent
    for number in range(1, 2000):
        (directory / str(number)).touch()
    return directory


@full
def test_files(world, documents):
    with flooding(world, "files", documents) as flood:
        eventually(lambda: len(requests_of("flood")) == REQUESTS)
        (flood.worktree / "all-held").touch()
        eventually(lambda: flood.events("verdict = 'denied'") >= 1900)
        assert len(requests_of("flood")) == REQUESTS


@full
def test_open_files(world, documents):
    with flooding(world, "open_files", documents, descriptors=OPEN_FILES) as flood:
        world.ok("approve", world.request()["id"])
        eventually(lambda: flood.descriptors_gained() >= OPEN_FILES - PASSING)


@full
def test_open_directories(world, documents):
    for number in range(500):
        (documents / f"{number:0250}").touch()
    with flooding(world, "open_directories", documents, memory=50 * MB):
        world.ok("approve", world.request()["id"])
