"""Agents in pods, on a real Kubernetes."""

import json
import socket
import subprocess
from functools import partial

import pytest

from agentdeck.client.cluster.kubectl import Kubectl
from agentdeck.client.cluster.machine import ClusterMachine
from agentdeck.client.registry import read_machines
from agentdeck.link import calls
from tests.support import real_agents
from tests.support.model_server import FINISHED, GREETING
from tests.support.servers import Server, Site, splice
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, git

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

COMMIT = "echo one >a.txt; git add a.txt; git commit -qm 'Add a'"
ON = ("--on", "kube")


def listed(world, name, **wanted):
    def found():
        agents = json.loads(world.ok("ls", "--json"))
        wants = {"name": name, "stale": False, **wanted}.items()
        return next((agent for agent in agents if wants <= agent.items()), None)

    return eventually(found, lambda: f"{wanted} in {world.run('ls', '--json')}")


def inside(world, name, script):
    done = world.run("shell", name, "--", "bash", "-c", script)
    return done.stdout + done.stderr


def test_from_new_to_rm_and_back(world, cluster):
    cluster.added()
    with Site("from the cluster's network", address=cluster.node_address) as site:
        url = f"http://{cluster.node_address}:{site.port}/"
        world.new(
            "a", f"test -e a.txt || {{ {COMMIT}; curl -s {url} >b.txt; }}; echo READY; sleep infinity", *ON
        )
        request = world.request()
        assert (request["machine"], request["target"]) == ("kube", f"{cluster.node_address}:{site.port}")
        assert request["chain"][-1] == "curl" and not site.connections
        world.ok("approve", request["id"])
        world.see("a", "READY")
    assert ["git", "add", "a.txt"] in [event.get("argv") for event in world.trace("a")]

    (pod,), (volume,) = cluster.get("pods"), cluster.get("pvc")
    (container,) = pod["spec"]["containers"]
    assert container["resources"] == {
        "requests": {"memory": "1073741824"},
        "limits": {"memory": "1073741824"},
    }
    assert len(pod["spec"]["volumes"]) == 2  # none with a token
    status = cluster.admin("exec", pod["metadata"]["name"], "--", "cat", "/proc/1/status")
    assert "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    inside(world, "a", "echo '*.local' >.gitignore; echo kept >notes.local")

    world.ok("stop", "a")
    eventually(lambda: not cluster.busy_pods(), "the pod to be freed")
    listed(world, "a", state="stopped")
    assert not cluster.busy_pods() and cluster.get("pvc")[0]["metadata"]["uid"] == volume["metadata"]["uid"]
    assert "+from the cluster's network" in world.ok("diff", "a")
    world.ok("merge", "a", "--commit")
    assert (world.repo / "a.txt").read_text() == "one\n"

    world.ok("rm", "a")
    cluster.await_empty()
    (trashed,) = json.loads(world.ok("trash", "--json"))
    assert "notes.local" in str(trashed)
    world.ok("restore", "a")
    world.ok("resume", "a")
    assert inside(world, "a", "cat notes.local") == "kept\n"


def test_lasting_answers_reach_running_stopped_and_new_agents(world, cluster):
    def asked(name):
        return eventually(lambda: [each for each in world.inbox() if each["name"] == name])[0]

    cluster.added()
    (world.repo / "requirements.txt").write_text("requests\n")
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Add a dependency")
    with Site("one", address=cluster.node_address) as one, Site("two", address=cluster.node_address) as two:
        hosts = [f"{cluster.node_address}:{site.port}" for site in (one, two)]
        script = f"curl -s {hosts[0]}; curl -s {hosts[1]}; echo READY; sleep infinity"
        for name in ("asked", "running", "stopped"):
            world.new(name, script, *ON)
        world.ok("stop", "stopped")
        world.ok("deny", eventually(world.cards)[0]["id"])
        asked("running")
        world.ok("approve", asked("asked")["id"], "--scope", "always")
        eventually(lambda: asked("asked")["target"] == hosts[1], lambda: world.run("inbox"))
        world.ok("approve", asked("asked")["id"], "--scope", "project")
        world.ok("resume", "stopped")
        world.new("later", script, *ON)
        for name in ("asked", "running", "stopped", "later"):
            world.see(name, "onetwoREADY")
        assert not world.cards() and hosts[0] not in world.config.read_text()

        (always,) = world.config.parent.glob("clusters/*/always.toml")
        always.unlink()
        world.ok("stop", "asked")
        world.ok("resume", "asked")
        assert asked("asked")["target"] == hosts[0]


def test_rm_deletes_nothing_that_it_could_not_save(world, cluster):
    cluster.added()
    world.new("a", COMMIT, *ON)
    eventually(lambda: not cluster.busy_pods(), "the pod to end with its agent")
    listed(world, "a", state="exited", exit_code=0)

    ticket = cluster.get("pvc")[0]["metadata"]["name"].removeprefix("agentdeck-")
    obstacle = world.home / f".local/state/agentdeck/machines/kube/{ticket}.tar.gz"
    obstacle.mkdir(parents=True)
    assert "not removed" in world.run("rm", "a").stderr
    assert "deletionTimestamp" not in cluster.get("pvc")[0]["metadata"]
    assert git(world.repo, "log", "-1", "--format=%s", "agentdeck/a") == "Add a"
    obstacle.rmdir()
    world.ok("rm", "a")
    cluster.await_empty()


def test_an_rm_that_is_cut_off_after_the_archive_leaves_an_agent_to_restore(world, cluster, monkeypatch):
    def cut_off(channel, method, **named):
        result = call(channel, method, **named)
        if method == "remove":
            raise KeyboardInterrupt
        return result

    cluster.added()
    world.idle("a", *ON)
    inside(world, "a", "echo kept >notes.txt")
    machine, call = ClusterMachine(Kubectl("kube", read_machines()["kube"].cluster)), calls.call
    (agent,) = machine.list_agents().agents
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(calls, "call", cut_off)
        machine.remove(agent)
    eventually(lambda: json.loads(world.ok("ls", "--json")) == [] and not cluster.get("pods,pvc"))
    world.ok("restore", "a")
    assert "+kept" in world.ok("diff", "a")


def test_a_trial_that_is_ended_leaves_nothing(world, cluster):
    command = [
        *AGENTDECK,
        "machine",
        "add",
        "kube",
        "--kubernetes",
        cluster.namespace,
        "--image",
        cluster.image,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as add:
        assert any("--storage-class" in line for line in add.stderr)
        add.terminate()
        add.stderr.read()
    cluster.await_empty()


def test_claude_resumes_after_an_eviction_and_a_deleted_pod(world, model, cluster):
    def relay(client):
        with socket.create_connection(model.server_address) as server:
            splice(client, server)

    with Server(relay, address=cluster.node_address) as near:
        host = f"{cluster.node_address}:{near.port}"
        cluster.admin(
            "create", "secret", "generic", "keys", f"--from-literal=ANTHROPIC_API_KEY={real_agents.API_KEY}"
        )
        url = {"name": "ANTHROPIC_BASE_URL", "value": f"http://{host}"}
        container = {"name": "agent", "env": [url], "envFrom": [{"secretRef": {"name": "keys"}}]}
        cluster.added(patch={"spec": {"containers": [container]}})
        world.ok(
            "new", "a", *ON, "--permission-mode", "sandbox-only", "--prompt", "run: echo plums >fruit.txt"
        )
        world.see("a", FINISHED)

        def evict(name):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/eviction"
            cluster.admin("create", "--raw", path, "-f", "-", send=eviction)

        for end in (evict, partial(cluster.admin, "delete", "pod", "--grace-period=1")):
            end(cluster.get("pods")[0]["metadata"]["name"])
            assert "pod" in listed(world, "a", state="stopped")["message"]
            world.ok("resume", "a")
            world.see("a", FINISHED)
        model.requests.clear()
        world.ok("send", "a", "hello", "--queue")
        world.see("a", GREETING)
        assert "echo plums" in json.dumps(model.requests[-1][1])
        assert "+plums" in world.ok("diff", "a")


def test_the_dashboard_follows_pods(world, cluster, dashboard):
    cluster.added()
    deck = dashboard()
    for name in ("a", "b"):
        world.new(name, "exec bash --norc", *ON)
    deck.see("@kube", "agentdeck/a", "agentdeck/b")
    deck.command("1")
    deck.see("bash-5")
    deck.send("echo $((6 * 7))x\r")
    deck.see("42x")
    assert "--base" in world.run("new", "c", *ON, "--after", "a", "--", "true").stderr
    eventually(lambda: len(cluster.get("pvc")) == 2, "the volume of a refused agent to go")
    world.ok("stop", "a")
    deck.see("stopped")
    eventually(lambda: len(cluster.get("pods")) == 1, "the pod to be freed under an open dashboard")
    dashboard("a").see("42x")
    assert len(cluster.get("pods")) == 1
    world.ok("resume", "a")
    deck.see_no("stopped")


def test_a_pending_pod_shows_the_schedulers_reason(world, cluster):
    cluster.added()
    world.configure('[sandbox.limits]\nmemory = "9T"\n')
    command = [*AGENTDECK, "new", "a", *ON, "--", "true"]
    with subprocess.Popen(command, cwd=world.repo, stderr=subprocess.PIPE, text=True) as new:
        assert any("Insufficient memory" in line for line in new.stderr)
        eventually(lambda: "lower sandbox.limits.memory" in world.run("ls").stderr)
        new.kill()
    cluster.await_empty()


def test_the_sandbox_keeps_the_runner_to_itself(world, cluster):
    """The control for each act is `kubectl exec`, as the same user in the same pod."""
    key = {"name": "ANTHROPIC_API_KEY", "value": "sk-ant-api03-" + "canary-value" * 6}
    cluster.added(patch={"spec": {"containers": [{"name": "agent", "env": [key]}]}})
    world.idle("a", *ON, "--agent", "claude")
    assert inside(world, "a", "echo $ANTHROPIC_API_KEY").strip() not in ("", key["value"])
    pod, runner = cluster.get("pods")[0]["metadata"]["name"], listed(world, "a")["runner_pid"]

    def outside(script):
        return cluster.admin("exec", pod, "--", "bash", "-c", f"{{ {script}; }} 2>&1; true")

    for act in (
        "cat /proc/[0-9]*/environ | grep -qa canary-value",
        f"ls /proc/{runner}/root/home/agent/.local/state/agentdeck/agents",
        f"kill -0 {runner}",
        "unshare --user true",
    ):
        assert "DONE" in outside(f"{act} && echo DONE") and "DONE" not in inside(
            world, "a", f"{act} && echo DONE"
        )

    def strays():
        return outside("pgrep -x -f 'sleep 4321'")

    for end in (lambda: outside(f"kill -9 {runner}"), lambda: world.ok("stop", "a")):
        inside(world, "a", "(trap '' TERM HUP; setsid sleep 4321 </dev/null &>/dev/null &)")
        assert strays()
        end()
        eventually(lambda: not strays(), "what the agent started to end")
        world.ok("resume", "a")
