"""Programs that know nothing of the proxy. The user's own proxy, a mock, stands for every other machine."""

import errno
import json
import socket
import subprocess
import sys

import pytest

from tests.support.servers import Beyond, Site
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, requests_of

DIRECT = "curl -sS -g --noproxy '*'"


@pytest.fixture
def beyond(monkeypatch):
    with Site("hello from afar") as site, Beyond(site.port) as beyond:
        monkeypatch.setenv("https_proxy", beyond.url)
        yield beyond


def test_a_connection_by_name_or_address_is_held_and_goes_on(world, beyond):
    world.idle("a")
    ways = {
        "four.example.test:80": "-4 http://four.example.test",
        "six.example.test:81": "-6 http://Six.Example.test:81",
        "192.0.2.7:82": "http://192.0.2.7:82",
        "[2001:db8::7]:83": "http://[2001:db8::7]:83",
    }
    done = world.inside("a", "; ".join(f"{DIRECT} {way}" for way in ways.values()), "approve")
    assert done.asked == [("network", target) for target in ways]
    assert done.output == "hello from afar" * 4 and beyond.targets == list(ways)


@pytest.mark.guard
def test_the_request_names_the_command_and_a_denial_lets_nothing_out(world, beyond):
    script = "require('net').connect(7, 'db.example.test').on('error', e => console.log(e.code)).resume()"
    world.new("a", f'node -e "{script}"; {DIRECT} http://control.example.test')
    request = world.request()
    assert request["target"] == "db.example.test:7" and "net" in requests_of("a")[0].command
    world.ok("deny", request["id"])
    world.see("a", "ECONNRESET")
    world.ok("approve", world.request()["id"])
    assert "hello from afar" in world.finish("a") and beyond.targets == ["control.example.test:80"]


def test_a_request_outlasts_the_clients_own_timeout(world, beyond):
    fetch = f"{DIRECT} http://slow.example.test"
    world.new("a", f"{fetch} & read; kill -ALRM $!; read; {fetch}")
    world.request()
    world.ok("send", "a", "", "--enter")  # a real timer could run out before there is a request
    [request] = eventually(lambda: [each for each in requests_of("a") if not each.held], "it to give up")
    world.ok("approve", request.id)
    world.ok("send", "a", "", "--enter")
    assert "hello from afar" in world.finish("a")


@pytest.mark.guard
def test_a_lookup_asks_nothing_and_no_datagram_leaves(world):
    with socket.socket(type=socket.SOCK_DGRAM) as users:
        users.bind(("127.0.0.1", 0))
        users.setblocking(False)
        port = users.getsockname()[1]
        send = f"echo canary >/dev/udp/127.0.0.1/{port}"
        world.idle("a")
        done = world.inside("a", f"getent ahostsv4 a.example.test; {send}; echo >/dev/udp/a.example.test/9")
        assert done.output.startswith("198.18.0.1 ") and "not permitted" in done.output
        with pytest.raises(BlockingIOError):
            users.recv(99)
        world.outside(send)
        assert users.recv(99) == b"canary\n"


def test_its_host_name_and_all_of_loopback_are_its_own_even_by_the_proxy(world):
    world.idle("a")
    done = world.inside(
        "a",
        "echo mine >index.html; python3 -m http.server 3000 &>/dev/null &"
        " until curl -s localhost:3000; do sleep 0.05; done;"
        f" for host in a 127.0.0.2 127.9.9.9; do curl -sS $host:3000; {DIRECT} $host:3000; done; kill $!",
    )
    assert done.output.split() == ["mine"] * 7


def test_run_diverts_too(world, beyond):
    world.configure('sandbox.network.allow = ["ok.example.test"]')
    script = f"{DIRECT} ok.example.test; {DIRECT} no.example.test"
    done = world.run("run", "--no-ask", "--", "sh", "-c", script)
    assert done.stdout == "hello from afar" and beyond.targets == ["ok.example.test:80"]
    assert done.returncode in (7, 55, 56)  # the reset meets curl as it connects, sends or receives


def without_nftables(*args, cwd):
    """Runs agentdeck as on a kernel that lacks netfilter's netlink family."""
    script = f"""
import os, sys
from agentdeck.system.linux import netlink, seccomp
rule = seccomp.Rule("socket", seccomp.refuse({errno.EPROTONOSUPPORT}), (2, seccomp.EQUALS, netlink.NETFILTER))
seccomp.install_filter(seccomp.compile_filter([rule], foreign_abi=seccomp.ALLOW), listen=False)
os.execv(sys.argv[1], sys.argv[1:])
"""
    command = [sys.executable, "-c", script, *AGENTDECK, *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True).stdout


def test_without_nftables_it_says_so_and_allowed_ports_still_work(world):
    with Site() as site:
        world.configure(f'sandbox.network.allow = ["localhost:{site.port}"]')
        without_nftables("new", "a", "--", "sleep", "infinity", cwd=world.repo)
        assert any("nftables" in notice for notice in world.agent("a")["notices"])
        output = world.inside("a", f"curl -sS localhost:{site.port}; echo $JAVA_TOOL_OPTIONS").output
    assert "hello from the host" in output and "-Dhttps.proxyHost=127.0.0.1" in output


@pytest.mark.full
def test_without_nftables_doctor_warns(world):
    findings = json.loads(without_nftables("doctor", "--json", cwd=world.repo))
    assert [each["status"] for each in findings if "nftables" in each["detail"]] == ["warning"]


POM = """<project><modelVersion>4.0.0</modelVersion>{}
<groupId>test.example</groupId><artifactId>{}</artifactId><version>1</version><packaging>pom</packaging>
</project>"""
PARENT = """<parent><groupId>test.example</groupId><artifactId>parent</artifactId><version>1</version>
<relativePath/></parent>
<repositories><repository><id>central</id><url>http://repo.example.test/</url></repository></repositories>"""


@pytest.mark.full
@pytest.mark.parametrize("diverted", [True, False], ids=["diverted", "without nftables"])
def test_maven_waits_and_then_downloads(world, monkeypatch, diverted):
    with Site(POM.format("", "parent")) as site, Beyond(site.port) as beyond:
        monkeypatch.setenv("https_proxy", beyond.url)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.port}")
        if diverted:
            world.idle("a")
        else:
            without_nftables("new", "a", "--", "sleep", "infinity", cwd=world.repo)
        (world.worktree("a") / "pom.xml").write_text(POM.format(PARENT, "child"))
        (world.worktree("a") / "none.xml").write_text("<settings/>")  # the default refuses plain HTTP
        options = 'MAVEN_OPTS="-XX:TieredStopAtLevel=1 -Duser.home=$HOME"'  # Java ignores a fake HOME
        done = world.inside("a", f"{options} mvn -B -gs none.xml validate", "approve")
    assert "BUILD SUCCESS" in done.output, done.output
    assert done.asked == [("network", "repo.example.test:80")]
