"""A namespace for each test, under `scripts/with-cluster`. agentdeck gets only the shipped Role."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.real_agents import TOOLS
from tests.support.waiting import eventually

CLUSTER = Path("/run/cluster")
ROLE = Path(__file__).parents[2] / "kubernetes/role.yaml"
KUBECTL = TOOLS / "cluster/bin/kubectl"


class Cluster:
    image = "localhost/agentdeck:test"
    node_address = "10.9.0.1"

    def __init__(self, world):
        self.world = world
        self.namespace = f"test-{os.urandom(4).hex()}"
        self.admin("create", "namespace", self.namespace)
        self.admin("apply", "-f", ROLE)
        self.admin("create", "rolebinding", "dev", "--role=agentdeck", "--user=dev")
        self.admin(
            "create", "-f", "-", send={"apiVersion": "v1", "kind": "List", "items": list(self._disks())}
        )
        eventually(lambda: self.get("serviceaccounts"), "the namespace's service account")
        tools = world.home.parent / "kubectl"
        tools.mkdir()
        (tools / "kubectl").symlink_to(KUBECTL)
        os.environ.update(KUBECONFIG=str(CLUSTER / "dev"), PATH=f"{tools}:{os.environ['PATH']}")

    def _disks(self):
        """In place of a provisioner."""
        on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        for number in range(6):
            (path := CLUSTER / "disks" / self.namespace / str(number)).mkdir(parents=True)
            spec = {
                "capacity": {"storage": "20Gi"},
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.namespace,
                "local": {"path": str(path)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            }
            name = f"{self.namespace}-{number}"
            yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}

    def admin(self, *arguments, send=None):
        command = [KUBECTL, f"--kubeconfig={CLUSTER}/admin", "-n", self.namespace, *arguments]
        done = subprocess.run(command, input=json.dumps(send), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, kind):
        return json.loads(self.admin("get", kind, "-o", "json"))["items"]

    def busy_pods(self):
        """Those that take up room."""
        return [pod for pod in self.get("pods") if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def add(self, *options, patch=None):
        if patch:
            options += ("--patch", self.world.write("pod.json", json.dumps(patch)))
        place = ("--kubernetes", self.namespace, "--image", self.image, "--storage-class", self.namespace)
        return self.world.run("machine", "add", "kube", *place, *options)

    def added(self, **options):
        done = self.add(**options)
        assert done.returncode == 0, done.stderr
        self.await_empty()
        return self

    def await_empty(self):
        eventually(lambda: not self.get("pods,pvc"), lambda: self.admin("get", "pods,pvc"))


@pytest.fixture
def cluster(world):
    before = world.config.read_text() if world.config.exists() else ""
    world.configure(f'{before}[sandbox.limits]\nmemory = "1G"\n')
    cluster = Cluster(world)
    yield cluster
    cluster.admin("delete", "pods", "--all", "--grace-period=1", "--wait=false")
