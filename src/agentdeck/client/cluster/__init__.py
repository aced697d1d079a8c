"""A namespace of a Kubernetes cluster as one machine. Each agent has a pod and a volume of its own.

Nothing of ours runs in the cluster but those pods. The machine itself is a process on the client, which
`__main__` serves as any other machine is served, and which passes each call on to the right pod.
"""

import sys


def serve_command(name: str) -> list[str]:
    return [sys.executable, "-I", "-m", "agentdeck.client.cluster", name]


def keep_pod() -> None:
    """The other end: see `machine/pod.py`."""
    from agentdeck.machine import pod

    pod.keep_pod()
