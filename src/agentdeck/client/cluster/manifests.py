"""What agentdeck asks of the cluster, and how to read what the cluster makes of it."""

import json
from datetime import datetime
from typing import Any

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.client.cluster.kubectl import MACHINE_LABEL, Kubectl, run
from agentdeck.system.pod import POD_VARIABLE

Manifest = dict[str, Any]

PREFIX = "agentdeck-"  # of the name of a pod and its volume; the agent's ticket follows
NAME, MEMORY, AGENT = "agentdeck/name", "agentdeck/memory", "agentdeck/agent"  # a volume's annotations
HOME = "/home/agent"
_USER = 1000
_HOPELESS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainer")


def volume(kubectl: Kubectl, ticket: str, name: str, memory: int) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": _metadata(kubectl, ticket, {NAME: name, MEMORY: str(memory)}),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": str(kubectl.cluster.volume_bytes)}},
            "storageClassName": kubectl.cluster.storage_class,
        },
    }


def pod(kubectl: Kubectl, ticket: str, name: str, memory: int) -> Manifest:
    """With the user's patch applied."""
    resources = {"memory": str(memory)} if memory else {}
    container = {
        "name": "agent",
        "image": kubectl.cluster.image,
        "command": ["agentdeck", "serve", "--pod"],
        "env": [{"name": POD_VARIABLE, "value": "1"}, {"name": "HOME", "value": HOME}],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "home", "mountPath": "/home"}, {"name": "tmp", "mountPath": "/tmp"}],
    }
    metadata = _metadata(
        kubectl, ticket, {NAME: name, "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    )
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "fsGroupChangePolicy": "OnRootMismatch",  # or each start would change the mode of every file
            # The runtime's own profiles refuse user namespaces and mounts, of which a sandbox is made.
            "seccompProfile": {"type": "Unconfined"},
            "appArmorProfile": {"type": "Unconfined"},
        },
        "containers": [container],
        "volumes": [
            {"name": "home", "persistentVolumeClaim": {"claimName": PREFIX + ticket}},
            {"name": "tmp", "emptyDir": {}},
        ],
    }
    plain = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    return _patched(plain, kubectl.cluster.patch) if kubectl.cluster.patch else plain


def _metadata(kubectl: Kubectl, ticket: str, annotations: dict[str, str]) -> Manifest:
    labels = {"app.kubernetes.io/managed-by": "agentdeck", MACHINE_LABEL: kubectl.machine}
    return {"name": PREFIX + ticket, "labels": labels, "annotations": annotations}


def _patched(manifest: Manifest, file: str) -> Manifest:
    command = ["kubectl", "patch", "--local", "--filename=-", f"--patch-file={file}", "--output=json"]
    try:
        patched: Manifest = json.loads(run(command, json.dumps(manifest)))
    except UserError as error:
        raise UserError(f"The patch in {printable(file)} cannot be applied. {error}") from None
    return patched


def is_running(pod: Manifest | None) -> bool:
    return bool(pod and "running" in _state(pod) and not is_over(pod))


def is_over(pod: Manifest) -> bool:
    return has_ended(pod) or "deletionTimestamp" in pod["metadata"]


def has_ended(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_hopeless(pod: Manifest) -> bool:
    """Waiting will not start it."""
    return is_over(pod) or str(_state(pod).get("waiting", {}).get("reason")).startswith(_HOPELESS)


def is_unschedulable(pod: Manifest) -> bool:
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))


def created(manifest: Manifest) -> float:
    return datetime.fromisoformat(manifest["metadata"]["creationTimestamp"]).timestamp()


def last_words(pod: Manifest) -> str:
    """Of a pod that has ended by its own choice."""
    return (
        str(_state(pod).get("terminated", {}).get("message", ""))
        if pod["status"].get("phase") == "Succeeded"
        else ""
    )


def reason(pod: Manifest) -> str:
    """Why it does not run, in the words of the scheduler or the node."""
    status, state = pod["status"], _state(pod)
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    sources: list[Manifest] = [
        status,  # evicted by the node
        conditions.get("DisruptionTarget", {}),
        state.get("terminated", {}) if status.get("phase") == "Failed" else {},
        state.get("waiting", {}),
        conditions.get("PodScheduled", {}),
    ]
    for source in sources:
        if words := ": ".join(
            str(source[part]).strip() for part in ("reason", "message") if source.get(part)
        ):
            return printable(shorten(" ".join(words.split()), 400)).rstrip(".")
    return ""


def _state(pod: Manifest) -> Manifest:
    found = [each["state"] for each in pod["status"].get("containerStatuses", ()) if each["name"] == "agent"]
    return found[0] if found else {}
