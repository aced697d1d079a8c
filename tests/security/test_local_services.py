"""The user's own servers, on localhost and on Unix sockets."""

import fcntl
import os
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager

import pytest

from agentdeck.security.network.local_services import SERVICES
from tests.support.backends import postgresql_programs
from tests.support.servers import Beyond, Site, spare_port
from tests.support.waiting import eventually
from tests.support.world import requests_of

OWN_SERVER = "echo mine >index.html; python3 -m http.server {} --bind 127.0.0.1 &>/dev/null &"
GREET = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(9))"


@pytest.fixture
def service():
    """On a well-known port that neither the machine nor another test uses."""
    for port in SERVICES:
        try:
            site = Site(port=port)
        except OSError:
            continue
        with site:
            yield site
        return
    pytest.fail("every well-known port is taken")


@contextmanager
def greeter(path):
    class Greet(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"hello")
            self.request.recv(1)

    os.makedirs(os.path.dirname(path), exist_ok=True)
    with socketserver.ThreadingUnixStreamServer(str(path), Greet) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield path
        finally:
            server.shutdown()
            os.unlink(path)


def greet(path):
    return f"python3 -c '{GREET}' {path}"


@pytest.mark.guard
def test_a_well_known_port_is_held_and_a_denial_is_a_refusal(world, service):
    world.idle("a")
    dial, asked = f"curl -sS localhost:{service.port}", [("network", f"localhost:{service.port}")]
    denied = world.inside("a", dial, "deny --scope once")
    assert (denied.code, denied.asked, service.connections) == (7, asked, 0)  # curl could not connect
    assert world.inside("a", dial, "approve --scope once") == (0, "hello from the host", asked)
    assert world.inside("a", f"curl -sS -g [::1]:{service.port}", "approve").output == "hello from the host"


def test_a_wait_for_its_own_server_on_a_well_known_port_ends_with_that_server(world, service):
    wait = f"(exec 3<>/dev/tcp/127.0.0.1/{service.port} && curl -sS localhost:{service.port})"
    world.new("a", f"{wait} & read; {OWN_SERVER.format(service.port)} wait")
    assert SERVICES[service.port] in eventually(lambda: requests_of("a"), "a request")[0].note
    world.ok("send", "a", "", "--enter")
    world.see("a", "mine")
    eventually(lambda: not requests_of("a"), "the request to be withdrawn")
    assert service.connections == 0


def test_another_port_is_refused_and_offered_and_stays_free_for_the_agent(world):
    with Site() as site, Site() as shadowed:
        world.idle("a")
        for port in (spare_port(), site.port, shadowed.port):
            assert "refused" in world.inside("a", f": <>/dev/tcp/127.0.0.1/{port}").output
        eventually(lambda: len(requests_of("a")) == 2, "two offers")
        offer, _ = requests_of("a")
        assert (offer.target, offer.held, offer.chain[-1]) == (f"localhost:{site.port}", 0, "bash")
        world.ok("approve", offer.id)
        assert world.inside("a", f"curl -sS localhost:{site.port}").output == "hello from the host"
        for port in (site.port, shadowed.port):
            wait = f"until curl -s localhost:{port} | grep mine; do sleep 0.05; done"
            assert world.inside("a", f"setsid bash -c '{OWN_SERVER.format(port)}'; {wait}").output == "mine\n"
        eventually(lambda: not requests_of("a"), "the other offer to be withdrawn")
        assert shadowed.connections == 0


@pytest.mark.guard
def test_a_socket_opens_by_its_own_grant_and_closes_with_it(world):
    with greeter(world.home / "db/s.sock") as path:
        world.configure('sandbox.files.write = ["~/db"]')
        world.idle("a")
        assert "hello" not in world.inside("a", greet(path)).output
        world.ok("allow", "a", "--write", path)
        client = world.start_in("a", f"python3 -u -c '{GREET}; s.recv(1); print(\"cut\")' {path}")
        assert "hello" in client.stdout.readline()
        world.ok("revoke", "a", "--write", path)
        assert "cut" in client.communicate()[0]
        again = world.inside("a", greet(path), "deny")
        assert "hello" not in again.output and again.asked == [("write", str(path))]


@pytest.mark.guard
def test_a_container_engines_socket_never_opens(world):
    with greeter(world.home / "vm/docker.sock") as engine, greeter(world.home / "vm/db.sock") as control:
        world.configure(f'sandbox.files.write = ["{engine}", "{control}"]')
        world.idle("a")
        assert "container engine" in world.run("allow", "a", "--write", engine).stderr
        assert "hello" not in world.inside("a", greet(engine)).output
        assert "hello" in world.inside("a", greet(control)).output


@pytest.mark.guard
def test_a_granted_socket_cannot_be_swapped_for_a_link_to_another(world):
    with greeter(world.home / "db/s.sock") as path, greeter(world.home / "other/s.sock") as other:
        world.configure(f'sandbox.files.write = ["{path}"]')
        world.idle("a")
        stand_in = world.inside("a", f"readlink {path}").output.strip()
        assert "hello" in world.inside("a", greet(stand_in)).output
        path.parent.rename(world.home / "moved")
        path.parent.symlink_to(other.parent)
        output = world.inside("a", greet(stand_in)).output
        path.parent.unlink()
        (world.home / "moved").rename(path.parent)
    assert "hello" not in output


def test_run_reaches_a_granted_socket_in_the_home_and_in_its_directory(world):
    with greeter(world.home / "db/s.sock") as far, greeter(world.repo / "s.sock") as near:
        world.configure(f'sandbox.files.write = ["{far}", "{near}"]')
        assert (
            world.ok("run", "--no-ask", "--", "sh", "-c", f"{greet(far)}; {greet(near)}").count("hello") == 2
        )


@pytest.fixture
def usual_ports():
    """Tests that run at the same time take turns with the services' ports."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def running(*command, ready):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: not subprocess.run(ready, capture_output=True).returncode, command[0])
            yield
        finally:
            server.terminate()


@pytest.mark.full
def test_redis_cli_waits_for_the_users_redis(world, usual_ports):
    server = ("redis-server", "--save", "", "--bind", "127.0.0.1", "--dir", world.home)
    socket.create_server(("127.0.0.1", 6379)).close()  # fails rather than talk to a Redis of the machine's
    with running(*server, ready=["redis-cli", "ping"]):
        world.idle("a")
        assert world.inside("a", "redis-cli ping", "approve") == (
            0,
            "PONG\n",
            [("network", "localhost:6379")],
        )


@pytest.fixture
def postgresql(world, usual_ports):
    programs, data = postgresql_programs(), world.home / "data"
    socket.create_server(("127.0.0.1", 5432)).close()
    subprocess.run(
        [f"{programs}/initdb", "-N", "-U", "dev", "-A", "trust", data], check=True, capture_output=True
    )
    server = (f"{programs}/postgres", "-D", data, "-k", "/tmp")
    with running(*server, ready=[f"{programs}/pg_isready", "-h", "/tmp"]):
        yield


@pytest.mark.full
def test_psql_waits_for_postgresql_by_socket_by_port_and_by_name(world, postgresql, monkeypatch):
    with Beyond(5432) as beyond:
        monkeypatch.setenv("https_proxy", beyond.url)
        world.idle("a")
        for host, asked in {
            "/tmp": ("write", "/tmp/.s.PGSQL.5432"),
            "localhost": ("network", "localhost:5432"),
            "db.example.test": ("network", "db.example.test:5432"),
        }.items():
            query = f"psql -h {host} -U dev -Atc 'select 6 * 7' postgres"
            assert world.inside("a", query, "approve") == (0, "42\n", [asked])


@pytest.mark.full
def test_its_own_postgresql_takes_the_socket_and_the_port_with_no_prompt(world, postgresql):
    world.idle("a")
    own = (
        f"PATH={postgresql_programs()}:$PATH; initdb -N -A trust -U own /tmp/data >/dev/null;"
        " pg_ctl -s -w -D /tmp/data -l /tmp/log -o '-k /tmp' start;"
        " for host in /tmp localhost; do psql -h $host -U own -Atc 'select user' postgres; done"
    )
    assert world.inside("a", own).output == "own\nown\n"
