"""Tries a cluster before it is added: a pod and a volume like an agent's, and a sandbox in them."""

import os
import subprocess

from agentdeck.api.errors import UserError
from agentdeck.api.machine import Progress
from agentdeck.api.text import printable, shorten
from agentdeck.client.cluster import manifests
from agentdeck.client.cluster.kubectl import Kubectl, run
from agentdeck.client.cluster.pods import TRIAL, Pod

_SANDBOX_SECONDS = 120
_FAILED = "An agent could not run in this cluster."


def current_context() -> str:
    try:
        return run(["kubectl", "config", "current-context"]).strip()
    except UserError as error:
        raise UserError(f"{error} Name a context with --context.") from None


def try_out(kubectl: Kubectl, memory: int, progress: Progress) -> None:
    kubectl.run("get", "pods,persistentvolumeclaims", kubectl.selector)
    pod = Pod(kubectl, os.urandom(8).hex())
    try:
        pod.create_volume(TRIAL, memory)
        with pod.awake(progress):
            script = f"mkdir {manifests.HOME}/trial && cd {manifests.HOME}/trial && agentdeck run -- true"
            command = kubectl.exec_command(pod.name, "sh", "-c", script)
            done = subprocess.run(command, input=b"", capture_output=True, timeout=_SANDBOX_SECONDS)
    except subprocess.TimeoutExpired:
        raise UserError(f"{_FAILED} A trial sandbox had not ended after {_SANDBOX_SECONDS} s.") from None
    finally:
        if pod.volume:
            pod.delete()
    if done.returncode:
        lines = shorten(done.stderr.decode(errors="replace"), 1000).splitlines()[:2]  # the cause and the fix
        raise UserError("\n".join([_FAILED, *map(printable, lines)]))
