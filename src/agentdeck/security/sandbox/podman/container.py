"""A container that runs only a waiting shell, and is removed however its runner ends."""

import json
import os
import select
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentdeck.api.agent import Container
from agentdeck.api.errors import UserError
from agentdeck.security.sandbox.podman.command import PodmanFailed, command_line, environment, run
from agentdeck.system.files import make_private_dir

RUNTIMES = ("crun", "runc", "youki")
_READY_SECONDS = 60

# Each is spelled out, since containers.conf may set other defaults.
_ISOLATION = (
    *("--network=none", "--pid=private", "--ipc=private", "--uts=private", "--userns=host", "--user=0:0"),
    *("--cap-drop=all", "--security-opt=no-new-privileges", "--read-only", "--read-only-tmpfs=false"),
    *("--env-host=false", "--http-proxy=false", "--image-volume=ignore", "--no-hosts", "--workdir=/"),
    *("--no-healthcheck", "--systemd=false", "--init=false", "--log-driver=none", "--pull=never", "--rm"),
    "--security-opt=label=disable",  # or SELinux would have the user's files relabelled
    "--entrypoint=/bin/sh",
)
# `wait` reaps orphans. Descriptor 3 leads to the runner, and the container ends when that does.
# It outlasts the signals of a shutdown, so that the agent can clean up.
_PLACEHOLDER = "trap '' TERM HUP; (echo >&3; read -r line <&3) & wait $!"
_NOTE = "container"  # in the sandbox's directory: the name of one that may exist


def _removal(name: str, container: Container) -> list[str]:
    return command_line("rm", "--force", "--ignore", "--time=0", name, runtime=container.runtime)


def remove_left_container(directory: Path, container: Container) -> None:
    """One stays if Podman's own processes were killed along with the runner."""
    with suppress(OSError, UserError):
        run(_removal((directory / _NOTE).read_text(), container))
        (directory / _NOTE).unlink()


class IdleContainer:
    def __init__(self, agent: str, container: Container, directory: Path) -> None:
        remove_left_container(directory, container)
        self._agent = agent
        self._container = container
        self._name = f"agentdeck-{agent}-{os.urandom(4).hex()}"
        self._note = directory / _NOTE
        make_private_dir(directory)
        self._note.write_text(self._name)
        self._lifeline, self._their_end = socket.socketpair()
        # An agent can suspend the placeholder, so the runner's end is also awaited outside.
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r line; exec "$@"', "remover", *_removal(self._name, container)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment(),
            start_new_session=True,
        )

    def start(self) -> tuple[int, dict[str, Any]]:
        """Returns its pid 1 and its OCI configuration."""
        container = self._container
        options = ("--detach", "--preserve-fds=1", f"--name={self._name}", f"--hostname={self._agent}")
        line = command_line(
            "run", *_ISOLATION, *options, container.image_id, "-c", _PLACEHOLDER, runtime=container.runtime
        )
        try:
            with self._their_end:
                run(["/bin/sh", "-c", 'exec "$@" 3<&0 </dev/null', "podman", *line], stdin=self._their_end)
            found = json.loads(run(command_line("container", "inspect", self._name)))[0]
        except PodmanFailed as error:
            raise UserError(self._explain(str(error))) from None
        if not found["State"]["Pid"]:
            raise UserError(self._explain("no such container"))
        return found["State"]["Pid"], json.loads(Path(found["OCIConfigPath"]).read_bytes())

    def wait_until_ready(self, *, ended: int) -> None:
        """`ended` is the pidfd of its pid 1."""
        readable = select.select([self._lifeline.fileno(), ended], [], [], _READY_SECONDS)[0]
        if self._lifeline.fileno() not in readable or not self._lifeline.recv(1):
            raise UserError(f"The shell of {self._container.image} did not answer.")

    def remove(self) -> None:
        """Blocks until Podman no longer lists it."""
        self._lifeline.close()
        self._remover.communicate()
        if not self._remover.returncode:
            with suppress(OSError):
                self._note.unlink()

    def _explain(self, said: str) -> str:
        image = self._container.image
        if "image not known" in said:
            return (
                f"The image that {self._agent} was made from ({image}) is gone. Pull or build that one again."
            )
        if "/bin/sh" in said:
            return f"The image {image} has no /bin/sh. Use one with a shell, git and the agent's CLI."
        if "no such container" in said or "no such object" in said:
            return f"The shell of {image} does not run. Is the image built for this machine's architecture?"
        fix = "Run `agentdeck doctor` to check this machine."
        if runtime := self._working_runtime():
            fix = f"{runtime} can run it here. Pass --runtime {runtime}, or set runtime in [sandbox.podman]."
        return f"The container cannot start ({said}).\n{fix}"

    def _working_runtime(self) -> str | None:
        for runtime in filter(shutil.which, RUNTIMES):
            with suppress(PodmanFailed):
                run(command_line("run", *_ISOLATION, self._container.image_id, "-c", "true", runtime=runtime))
                return runtime
        return None
