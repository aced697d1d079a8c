"""Explanations for programs that fail because of the sandbox."""

import os.path
from collections.abc import Sequence

NESTED_NAMESPACE_HINT = (
    "It tried to create a user namespace, which the sandbox refuses."
    " To allow that, set `nested = true` under [sandbox]."
)
DEBUGGER_HINT = (
    "A debugger, a tracer or a leak check took over here."
    " Programs that started under it are not in this trace."
)
CONTAINER_HINT = (
    "No container engine can be reached from the sandbox. Run the stack outside,"
    " then allow its ports: agentdeck allow NAME --host localhost:PORT"
)
_BY_PROGRAM = {
    "docker": CONTAINER_HINT,
    "docker-compose": CONTAINER_HINT,
    "podman": CONTAINER_HINT,
    "sudo": "Nothing can gain privileges in the sandbox. Install system packages outside.",
}


def hint_for_failure(argv: Sequence[str]) -> str | None:
    return _BY_PROGRAM.get(os.path.basename(argv[0]))
