"""Real programs in real sandboxes, with servers on the host's loopback."""

import getpass
import json
import subprocess
from contextlib import ExitStack
from urllib.request import urlopen

import pytest

from agentdeck.store.agent_dir import list_agents
from tests.support.other_machine import make_key
from tests.support.servers import Server, Site, echo, spare_port
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import git

BY_PROXY = "curl -sS --noproxy ''"  # NO_PROXY covers localhost


@pytest.fixture
def site():
    with Site() as site:
        yield site


def answer(world, verb, target, *options):
    request = world.request()
    assert (request["kind"], request["target"]) == ("network", target)
    world.ok(verb, request["id"], *options)


def held(world, name):
    """The oldest request as the dashboard gets it."""

    def requests():
        return [r for agent in list_agents()[0] if agent.record.name == name for r in agent.status.requests]

    return eventually(requests, "a request")[0]


def verdicts(world, name):
    return [(event["target"], event["verdict"]) for event in world.trace(name) if event["type"] == "network"]


def host_port(world, name):
    return eventually(lambda: world.agent(name)["ports"], "a forwarded port")[0]["host"]


def serve_text(text, port=3000, address="127.0.0.1"):
    return f"echo {text} >index.html; exec python3 -m http.server {port} --bind {address}"


def fetch(port):
    with urlopen(f"http://127.0.0.1:{port}/", timeout=DEADLINE) as response:
        return response.read().decode().strip()


@pytest.mark.parametrize("options", ["", "--proxytunnel", '--proxy "$ALL_PROXY"'])
def test_a_held_connection_goes_on_when_allowed(world, site, options):
    world.new("a", f"{BY_PROXY} {options} http://127.0.0.1:{site.port}/; echo")
    assert held(world, "a").chain[-2:] == ("bash", "curl")
    assert site.connections == 0
    answer(world, "approve", f"127.0.0.1:{site.port}")
    assert "hello from the host" in world.finish("a")
    assert verdicts(world, "a") == [(f"127.0.0.1:{site.port}", "allowed")]


def test_equal_requests_merge_and_a_denial_says_why(world):
    world.new("a", "for host in docs.example.test DOCS.example.test.; do curl -sS http://$host/ & done; wait")
    eventually(lambda: held(world, "a").held == 2, "both to be held")
    assert len(world.inbox()) == 1
    answer(world, "deny", "docs.example.test:80")
    assert world.finish("a").count("docs.example.test:80 is blocked") == 2


def test_a_name_for_loopback_is_asked_again_with_its_address(world, site):
    world.configure('sandbox.network.allow = ["*"]')
    world.new("a", f"{BY_PROXY} http://app.localhost:{site.port}/")
    assert f"app.localhost:{site.port} leads to a loopback address" in held(world, "a").note
    answer(world, "approve", f"127.0.0.1:{site.port}")
    assert "hello from the host" in world.finish("a")


@pytest.mark.guard
@pytest.mark.parametrize(("backend", "reached"), [("bwrap", False), ("none", True)])
def test_there_is_no_direct_route(world, backend, reached):
    with Site(address="127.0.0.2") as site:
        world.new("a", f"curl -sS --noproxy '*' http://127.0.0.2:{site.port}/", "--sandbox", backend)
        assert ("hello from the host" in world.finish("a"), site.connections) == (reached, int(reached))


@pytest.mark.guard
def test_a_deny_rule_beats_an_allow_rule_in_any_spelling(world, site):
    with Site("control") as control:
        world.configure(f'[sandbox.network]\nallow = ["localhost"]\ndeny = ["127.0.0.1:{site.port}"]')
        hosts = "localhost LOCALHOST. 0x7f.1 0.0.0.0 [::ffff:127.0.0.1]"
        world.new(
            "a",
            f"set -f; for host in {hosts}; do for port in {site.port} {control.port}; do"
            f' {BY_PROXY} -g "http://$host:$port/"; done; done',
        )
        world.finish("a")
        assert (site.connections, control.connections) == (0, 5)


def test_an_allowed_localhost_port_is_there_despite_no_proxy(world, site):
    world.configure(f'sandbox.network.allow = ["localhost:{site.port}"]')
    script = f"from urllib.request import urlopen; print(urlopen('http://localhost:{site.port}').read())"
    world.new("a", f'echo "$NO_PROXY"; python3 -c "{script}"')
    screen = world.finish("a")
    assert "localhost,127.0.0.1" in screen and "hello from the host" in screen


@pytest.mark.guard
def test_a_port_comes_with_allow_and_goes_with_revoke(world):
    with Server(echo) as server:
        dial = f"exec 3<>/dev/tcp/127.0.0.1/{server.port}"
        world.new(
            "a",
            f"({dial}) || echo closed at first; read; {dial}; echo echoed >&3; cat <&3; echo was cut;"
            f" read; ({dial}) || echo closed again",
        )
        world.see("a", "closed at first")
        world.ok("allow", "a", "--host", f"localhost:{server.port}")
        world.ok("send", "a", "", "--enter")
        world.see("a", "echoed")
        world.ok("revoke", "a", "--host", f"localhost:{server.port}")
        world.see("a", "was cut")
        world.ok("send", "a", "", "--enter")
        assert "closed again" in world.finish("a") and server.connections == 1


@pytest.mark.guard
def test_two_agents_serve_on_one_port_and_reach_each_other_only_when_allowed(world):
    world.new("a", serve_text("from-a"))
    world.new("b", serve_text("from-b", address="0.0.0.0"))
    ports = [host_port(world, name) for name in "ab"]
    assert world.agent("a")["ports"] == [{"inside": 3000, "host": ports[0]}] and 3000 not in ports
    assert [fetch(port) for port in ports] == ["from-a", "from-b"]

    url = f"http://127.0.0.1:{ports[0]}/"
    world.new("c", f"curl -s {url} || echo no direct way; {BY_PROXY} {url}")
    world.see("c", "no direct way")
    eventually(lambda: world.request()["held"], "the proxy's request, after the offer of a direct way")
    assert "from-a" not in world.screen("c")
    answer(world, "approve", f"127.0.0.1:{ports[0]}")
    assert "from-a" in world.finish("c")


def test_a_port_keeps_its_host_number_and_gets_its_own_only_on_request(world):
    requested = spare_port()
    world.configure(f"sandbox.network.same_port = [{requested}]")
    world.new("same", serve_text("same", requested))
    world.new("a", f"while :; do ({serve_text('up')}) & read; kill $!; wait; echo down; read; done")
    first = host_port(world, "a")
    world.ok("send", "a", "", "--enter")
    eventually(lambda: not world.agent("a")["ports"], "the port to go")
    world.ok("send", "a", "", "--enter")
    assert (host_port(world, "a"), fetch(first)) == (first, "up")
    assert (host_port(world, "same"), fetch(requested)) == (requested, "same")


def test_an_agents_own_control_port_is_not_forwarded_but_that_of_its_command_is(world):
    listen = "import socket, signal; s = socket.create_server(('127.0.0.1', 0))"
    child = f"{listen}; print('child', s.getsockname()[1], flush=True); signal.pause()"
    agent = f"{listen}; import subprocess; subprocess.run(['bash', '-c', 'python3 -c \"$0\"', {child!r}])"
    world.configure(f"[agents.mine]\ncommand = {json.dumps(['python3', '-c', agent])}")
    world.ok("new", "a", "--agent", "mine")
    [port] = eventually(lambda: world.agent("a")["ports"], "a forwarded port")
    world.see("a", f"child {port['inside']}")


def test_one_answer_settles_the_package_index(world, site):
    target = f"127.0.0.1:{site.port}"
    world.write(".config/pip/pip.conf", f"[global]\nindex-url = http://{target}/simple\n")
    world.new("a", f"{BY_PROXY} http://{target}/simple")
    request = held(world, "a")
    assert "configured package index of pip" in request.note
    answer(world, "approve", target, "--scope", request.suggested_scope)
    world.new("b", f"{BY_PROXY} http://{target}/simple")
    assert "hello from the host" in world.finish("b")


def test_the_users_proxy_is_used_and_its_login_stays_outside(world, site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:hunter2@127.0.0.1:{site.port}")
    world.configure('sandbox.network.allow = ["127.0.0.2:81"]')
    world.new("a", "curl -sS http://127.0.0.2:81/x; echo; env | grep -c hunte[r]2")
    assert world.finish("a").split("\n")[:2] == ["hello from the host", "0"]
    assert site.heads[0].startswith("GET http://127.0.0.2:81/x ") and "Proxy-Authorization" in site.heads[0]


@pytest.fixture
def key(home, monkeypatch):
    """A key in ~/.ssh, and an ssh-agent of the test's own that holds it."""
    (home / ".ssh").mkdir()
    key, address = make_key(home / ".ssh/id_ed25519"), home.parent / "agent"
    with ExitStack() as stack:
        agent = stack.enter_context(
            subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE)
        )
        stack.callback(agent.terminate)
        agent.stdout.readline()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
        subprocess.run(["ssh-add", "-q", key], check=True)
        yield key


def test_git_over_ssh_uses_the_users_agent_and_known_hosts(world, key):
    host_key = make_key(world.home.parent / "host_key")
    settings = f"HostKey {host_key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM no\n"
    command = ["/usr/sbin/sshd", "-i", "-f", world.write("../sshd_config", settings)]
    remote = world.home.parent / "remote.git"
    git(world.repo, "init", "-q", "--bare", remote)
    with Server(lambda sock: subprocess.run(command, stdin=sock, stdout=sock)) as sshd:
        world.write(".ssh/known_hosts", f"[localhost]:{sshd.port} {host_key.with_suffix('.pub').read_text()}")
        url = f"ssh://{getpass.getuser()}@localhost:{sshd.port}{remote}"
        world.new("a", f"git push -q {url} HEAD:refs/heads/pushed; echo status $?")
        answer(world, "approve", f"localhost:{sshd.port}")
        answer(world, "approve", "ssh-agent:0")
        screen = world.finish("a")
    assert "status 0" in screen and "Permanently added" not in screen
    assert git(remote, "rev-parse", "pushed") == git(world.repo, "rev-parse", "HEAD")


def test_ssh_shows_why_it_was_refused(world):
    world.configure('sandbox.network.deny = ["*:22"]')
    world.new("a", "ssh git.example.test")
    assert "git.example.test:22 is blocked" in world.finish("a")


@pytest.mark.guard
def test_the_ssh_agent_needs_its_own_approval_and_cannot_be_changed(world, key):
    def keys():
        return subprocess.run(["ssh-add", "-l"], capture_output=True, text=True).stdout

    world.configure('sandbox.network.allow = ["*"]')
    for name, verb in (("denied", "deny"), ("allowed", "approve")):
        world.new(name, "ssh-add -l; ssh-add -D")
        assert held(world, name).chain[-1] == "ssh-add"
        answer(world, verb, "ssh-agent:0")
        assert ("canary-key" in world.finish(name)) == (name == "allowed")
    assert "canary-key" in keys()
    subprocess.run(["ssh-add", "-qD"], check=True)
    assert "canary-key" not in keys()
