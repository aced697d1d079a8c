"""What needs no cluster. The rest is in `tests/cluster`."""

from unittest.mock import MagicMock, Mock

import pytest

from agentdeck.api.agent import Agent, AgentRecord, Backend, State, Status
from agentdeck.api.card import host_entry
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import Cluster
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.client.cluster import manifests, trial
from agentdeck.client.cluster.answers import ClusterAnswers
from agentdeck.client.cluster.kubectl import Kubectl
from agentdeck.client.cluster.pods import Pod, Pods
from agentdeck.config.load import load_config
from agentdeck.link.values import pack
from agentdeck.machine.local import LocalMachine

TICKET, OTHER = "a" * 16, "b" * 16
KUBECTL = Kubectl("kube", Cluster(context="c", namespace="agents", image="image", volume_bytes=1 << 30))


def noted(pod_status, ticket=TICKET):
    place = {"repo": "/shop", "branch": "a", "worktree": "/a", "ticket": ticket}
    record = AgentRecord(name="a", agent=None, command=("sh",), sandbox=Backend.BWRAP, created=1, **place)
    agent = Agent(f"{ticket}-shop.a", record, Status(state=State.WORKING, since=1))
    pod = Pod(KUBECTL, TICKET)
    pod.volume = {"metadata": {"annotations": {manifests.AGENT: pack(agent).decode()}}}
    pod.pod = pod_status and {"metadata": {}, "status": pod_status}
    return pod.last_heard()


def ended(phase, **terminated):
    return {"phase": phase, "containerStatuses": [{"name": "agent", "state": {"terminated": terminated}}]}


@pytest.mark.parametrize(
    ("pod", "state", "said"),
    [
        (None, State.STOPPED, "its pod was deleted"),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "Low on\nmemory."},
            State.STOPPED,
            "Low on memory",
        ),
        (ended("Failed", reason="OOMKilled"), State.STOPPED, "OOMKilled"),
        (
            ended("Succeeded", message='{"state": "exited", "since": 2, "message": "bye"}'),
            State.EXITED,
            "bye",
        ),
        (ended("Succeeded", message="\x1b[2Jno status"), State.STOPPED, "its pod"),
        (
            {
                "phase": "Pending",
                "conditions": [{"type": "PodScheduled", "message": "0/3 nodes are available"}],
            },
            State.STOPPED,
            "pending: 0/3 nodes",
        ),
    ],
)
def test_an_agent_with_no_running_pod_shows_why(pod, state, said):
    status = noted(pod).status
    assert status.state is state and said in status.message


def test_a_pod_speaks_only_for_its_own_agent():
    assert noted(None) and not noted(None, ticket=OTHER)


def test_a_lasting_answer_goes_to_other_pods_and_counts_nowhere_else(world):
    def allowed():
        return set(load_config(world.repo).sandbox.network.allow)

    def refuse():
        raise UserError("It is not waiting.")

    answers, asked, later = ClusterAnswers(Pods(KUBECTL)), Pod(KUBECTL, TICKET), Pod(KUBECTL, OTHER)
    later.machine = asked.machine = LocalMachine()
    answers.answer(asked, Grant(AccessKind.NETWORK, "localhost:1", True, Scope.ALWAYS), lambda: None)
    answers.answer(asked, Grant(AccessKind.NETWORK, "localhost:2", True, Scope.PROJECT), lambda: None)
    answers.remember_card(asked, [host_entry("localhost:3", "a reason").answered(True)])
    with pytest.raises(UserError):
        answers.answer(asked, Grant(AccessKind.NETWORK, "localhost:4", True, Scope.ALWAYS), refuse)
    assert not allowed()
    answers.give(later, world.repo)  # which is of another project
    assert allowed() == {"localhost:1"}
    next(world.config.parent.glob("clusters/*/always.toml")).unlink()
    answers.give(asked, world.repo)
    assert allowed() == {"localhost:2", "localhost:3"}


def test_a_pod_has_no_token_and_no_privilege():
    spec = manifests.pod(KUBECTL, TICKET, "a", 1 << 30)["spec"]
    (container,) = spec["containers"]
    assert spec["automountServiceAccountToken"] is False and spec["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert not container["securityContext"].get("privileged")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--kubernetes", "agents"], "--image"),
        (["--ssh", "big", "--context", "c"], "--context goes with --kubernetes"),
        (["--kubernetes", "-A", "--image", "image"], "not the name of a namespace"),
    ],
)
def test_options_that_do_not_fit_are_refused(world, options, said):
    done = world.run("machine", "add", "kube", *options)
    assert done.returncode and said in done.stderr


def test_a_trial_that_hangs_is_explained(monkeypatch):
    kubectl = Mock(exec_command=lambda *_: ["sleep", "60"])
    monkeypatch.setattr(trial, "Pod", MagicMock())
    monkeypatch.setattr(trial, "_SANDBOX_SECONDS", 0.01)
    with pytest.raises(UserError, match="could not run in this cluster"):
        trial.try_out(kubectl, 0, print)
    trial.Pod().delete.assert_called_once()
