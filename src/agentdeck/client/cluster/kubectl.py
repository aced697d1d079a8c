"""Runs the user's own kubectl, with their kubeconfig and their rights."""

import json
import subprocess
from typing import Any

from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.fleet import Cluster
from agentdeck.api.text import printable, shorten

MACHINE_LABEL = "agentdeck/machine"
_REQUEST_SECONDS = 25

# What the API server says, and what to do about it.
_ADVICE = {
    "violates PodSecurity": (
        "The sandbox needs user namespaces, which the default seccomp and AppArmor profiles refuse. Label the"
        " namespace pod-security.kubernetes.io/enforce=privileged, or name profiles of your own with --patch."
    ),
    "exceeded quota": "Stop or remove an agent, lower sandbox.limits.memory, or raise the ResourceQuota.",
    "must specify": "The namespace's ResourceQuota asks for that. Set it in the machine's --patch file.",
    "cannot ": "You need the Role in kubernetes/role.yaml of agentdeck's source.",
}


class Kubectl:
    def __init__(self, machine: str, cluster: Cluster) -> None:
        self.machine = machine
        self.cluster = cluster
        self.selector = f"--selector={MACHINE_LABEL}={machine}"

    def command(self, *arguments: str) -> list[str]:
        return [
            "kubectl",
            f"--context={self.cluster.context}",
            f"--namespace={self.cluster.namespace}",
            *arguments,
        ]

    def exec_command(self, pod: str, *program: str) -> list[str]:
        return self.command("exec", "--stdin", "--container=agent", pod, "--", *program)

    def run(self, *arguments: str, send: object = None) -> str:
        return run(self.command(*arguments), None if send is None else json.dumps(send))

    def get(self, *arguments: str) -> Any:
        """None if it is not there."""
        return json.loads(self.run("get", "--output=json", "--ignore-not-found", *arguments) or "null")

    def create(self, manifest: object, *options: str) -> None:
        """One that exists already is left as it is."""
        try:
            self.run("create", "--validate=false", "--filename=-", *options, send=manifest)
        except UserError as error:
            if "(AlreadyExists)" not in str(error):
                raise


def run(command: list[str], text: str | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            input=text or "",
            capture_output=True,
            encoding="utf-8",  # whatever the locale
            errors="replace",
            timeout=_REQUEST_SECONDS,
        )
    except OSError as error:
        raise _unreachable(
            f"kubectl cannot be run: {error.strerror}. Install it, or put it on PATH."
        ) from None
    except subprocess.TimeoutExpired:
        raise _unreachable(f"The cluster has not answered for {_REQUEST_SECONDS} s.") from None
    if done.returncode:
        raise failure(done.stderr)
    return done.stdout


def failure(errors: str) -> UserError:
    lines = [
        line for line in errors.splitlines() if line.strip() and not line.startswith(("E0", "E1", "Warning:"))
    ]
    said = printable(shorten(" ".join(dict.fromkeys(lines)) or "kubectl failed without a word", 700)).rstrip(
        "."
    )
    if "(Forbidden)" in said or " is forbidden" in said:
        advice = next((text for sign, text in _ADVICE.items() if sign in said), "")
        return UserError(f"The cluster refuses. {said}.\n{advice}".strip())
    if "Error from server" in said or " is invalid" in said:
        return UserError(f"{said}.")
    return _unreachable(f"{said}.")


def _unreachable(text: str) -> UserError:
    return Problem(ErrorCode.UNREACHABLE, text).as_error()
