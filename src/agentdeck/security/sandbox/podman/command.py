"""Runs `podman`, always rootless and always on this machine."""

import os
import subprocess
from typing import Any

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.system.programs import find_program

_SECONDS = 600  # the vfs storage driver copies the whole image for each container
_NOT_FOR_PODMAN = ("CONTAINER_HOST", "CONTAINER_CONNECTION", "NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID")

ROOTFUL = (
    "Rootful Podman is refused: root in its containers is root on this machine, and so would be an agent"
    " that got out. Run agentdeck as an ordinary user, or use --sandbox bwrap."
)


class PodmanFailed(UserError):
    """Its text is the tool's last word, with no full stop."""

    def __init__(self, output: str) -> None:
        lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it gave no reason"]
        errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
        super().__init__(shorten(printable((errors or lines)[-1]), 500).rstrip("."))


def command_line(*arguments: str, runtime: str | None = None) -> list[str]:
    if os.geteuid() == 0:
        raise UserError(ROOTFUL)
    return [
        find_program("podman"),
        "--remote=false",
        *([f"--runtime={runtime}"] if runtime else []),
        *arguments,
    ]


def environment() -> dict[str, str]:
    """Podman's own. None of it reaches a container."""
    return {name: value for name, value in os.environ.items() if name not in _NOT_FOR_PODMAN}


def run(line: list[str], *, stdin: Any = subprocess.DEVNULL, timeout: float = _SECONDS) -> bytes:
    try:
        done = subprocess.run(
            line, stdin=stdin, capture_output=True, cwd="/", env=environment(), timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise PodmanFailed(f"there was no answer within {timeout:g} s") from None
    if done.returncode:
        raise PodmanFailed(done.stderr.decode(errors="replace"))
    return done.stdout
