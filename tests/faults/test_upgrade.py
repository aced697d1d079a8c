"""The package is replaced under running agents, and releases of different ages meet on a socket."""

import json
import socket
import struct
import threading
from contextlib import contextmanager, suppress

import msgspec
import pytest

from agentdeck.api.agent import AgentRecord, Backend, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control, frames
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.files import socket_address
from agentdeck.system.nofollow import closing_fd
from tests.support import reporting_agent
from tests.support.faults import assert_no_crash, dashboard, directory_of, refusal, status_of, wait_for_commit
from tests.support.installation import Installation
from tests.support.reporting_agent import turn
from tests.support.servers import Site
from tests.support.waiting import DEADLINE, eventually


def test_an_old_runner_does_all_that_it_did(world, home):
    notified, note = home / "notified", world.write("docs/note", "from a file")
    world.configure(f"[notify]\ncommand = ['sh', '-c', 'echo $AGENTDECK_MESSAGE >>{notified}']")
    old = Installation(home.parent / "installation")
    with old.in_use():
        reporting_agent.start(world)
    eventually(directory_of("fix").code.exists, "the runner's copy of its code")
    old.become_unrecognisable()

    assert world.inside("fix", f"cat {note}", "approve --scope project").output == "from a file"
    with Site() as site:
        url = f"http://localhost:{site.port}/"
        both = f"curl -sS --noproxy '' {url}; curl -sS --noproxy '' -x $ALL_PROXY {url}"
        assert world.inside("fix", both, "approve").output == "hello from the host" * 2
    world.ok("allow", "fix", "--host", "bücher.example.test")
    raw = "printf 'CONNECT zürich.example.test:443 HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' >&3; head -1 <&3"
    answer = world.inside("fix", f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; {raw}", "deny")
    assert answer.output.startswith("HTTP/1.1 4")
    turn(world, "save work")
    wait_for_commit(world, "fix", "work")
    eventually(lambda: len(json.loads(world.ok("checkpoints", "fix", "--json"))) == 2, "a checkpoint")
    eventually(lambda: notified.exists() and "finished its turn" in notified.read_text(), "a notification")
    world.ok("stop", "fix")
    assert status_of("fix").message == "stopped by the user"
    assert not directory_of("fix").code.exists()
    world.ok("resume", "fix")
    assert world.inside("fix", f"cat work {note}").output == "work\nfrom a file"
    assert_no_crash()


def frame(call, **message):
    body = msgspec.msgpack.encode((call, message))
    return struct.pack(">I", len(body)) + body


def dial(directory):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(DEADLINE)
    with socket_address(directory.socket) as address:
        client.connect(address)
    return client


def test_a_runner_bears_with_a_later_client(world):
    world.new("a", "cat")
    directory = directory_of("a")
    with Connection(connect(directory)) as connection:
        connection.socket.sendall(frame(90, type="Teleport", to="mars"))
        connection.socket.sendall(frame(91, type="SendText", text="known", accent="new"))
        world.see("a", "known")
        replies = {}
        while not replies.keys() >= {90, 91}:
            connection.read(DEADLINE)
            replies.update(connection.take_received())
    assert "Teleport" in replies[90].reason and replies[91] == control.Ok()
    with dial(directory) as client:
        client.sendall(frame(0, type="Hello", version=frames.VERSION + 1))
        assert list(frames.FrameReader().feed(client.recv(4096))) == [(0, control.Hello(frames.VERSION))]
        client.sendall(frame(1, type="SendText", text="misread") + frame(2, type="Stop"))
        world.wait("a", "stopped")
    assert "misread" not in world.screen("a")


@contextmanager
def other_release(world, *answer):
    """A stand-in for the runner of agent `a`, which sends these frames to whoever connects."""
    directory, repo = AgentDir.for_key("shop-0.a"), str(world.repo)
    record = AgentRecord(
        name="a",
        repo=repo,
        branch=None,
        worktree=repo,
        agent=None,
        command=("x",),
        sandbox=Backend.NONE,
        created=0,
    )
    clients = []

    def serve():
        with suppress(OSError):
            while True:
                clients.append(listener.accept()[0])
                clients[-1].recv(4096)
                clients[-1].sendall(b"".join(answer))

    with closing_fd(directory.create(record)), socket.socket(socket.AF_UNIX) as listener:
        directory.write_status(Status(state=State.IDLE, since=0))
        with socket_address(directory.socket) as address:
            listener.bind(address)
        listener.listen()
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        try:
            yield directory
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join(DEADLINE)
            for client in clients:
                client.close()


HELLO = frame(0, type="Hello", version=frames.VERSION, motto="new")


def test_a_client_bears_with_a_later_runner(world):
    status = {"state": "done", "since": 1, "mood": "new", "usage": {"joules": 3}}
    news = frame(0, type="Weather", sky="clear"), frame(0, type="StatusChanged", status=status, why="new")
    with other_release(world, HELLO, *news, frame(1, type="ScreenText", text="its screen", font="new")):
        assert world.screen("a") == "its screen\n"
        world.wait("a", "done")


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (frame(0, type="Hello", version=frames.VERSION + 1), "newer agentdeck. Upgrade"),
        (frame(0, type="Hello", version=frames.VERSION - 1), "older agentdeck. Stop and resume"),
        (HELLO + frame(1, type="Failure", reason=7), "not understood .* Stop and resume"),
    ],
    ids=["newer", "older", "changed"],
)
def test_a_mismatch_says_what_to_do(world, answer, advice):
    with other_release(world, answer) as directory, Connection(connect(directory)) as connection:  # noqa: SIM117
        with pytest.raises(UserError, match=advice):
            connection.call(control.Seen())


@pytest.mark.full
def test_a_runner_of_another_version_hides_no_other_agent(world):
    world.new("sound", "echo $((6 * 7)) rows; sleep 600")
    with other_release(world, frame(0, type="Hello", version=frames.VERSION + 1)):
        assert "newer agentdeck" in refusal(world, "screen", "a")
        with dashboard(world, "sound") as terminal:
            terminal.see("42 rows", "newer agentdeck")
    assert_no_crash()
