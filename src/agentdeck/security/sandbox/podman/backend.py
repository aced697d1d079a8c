"""Podman and an OCI runtime provide the namespaces and the image. The rest is as with bubblewrap.

The agent is root inside, which is the user outside. It may change any file of the image, but cannot take
another id or give a file one, so all that it writes belongs to the user.
"""

import asyncio
import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.policy.boundaries import within_any
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.layout import Mount, MountKind
from agentdeck.security.sandbox.linux.namespaced import Namespaced
from agentdeck.security.sandbox.linux.syscall_filter import filter_for_one_owner
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.sandbox.podman.command import ROOTFUL
from agentdeck.security.sandbox.podman.container import IdleContainer
from agentdeck.security.sandbox.podman.planner import ContainerPlanner
from agentdeck.security.sandbox.podman.profile import compile_profile
from agentdeck.security.sandbox.podman.root import inner_user_namespace, lay_over_image
from agentdeck.system.linux.namespaces import CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SETFCAP, Namespaces
from agentdeck.system.linux.openat2 import RESOLVE_IN_ROOT, openat2
from agentdeck.system.nofollow import closing_fd

_APT_SETTINGS = "/run/agentdeck/apt.conf"
_DEFAULT_VARIABLES = {"LANG": "C.UTF-8", "USER": "root", "LOGNAME": "root", "APT_CONFIG": _APT_SETTINGS}


class Podman(Namespaced):
    root_is_writable = True
    _idle: IdleContainer | None = None

    async def start(self, gate_policy: GatePolicy, connect: Callable[[], None]) -> None:
        await super().start(gate_policy, connect)
        search_path = self.spec.environment["PATH"].split(":")
        if not any(self._has(f"{directory}/git") for directory in search_path):
            raise UserError(f"Cannot start without git. {self._advice_on_missing('git')}")

    async def _create_namespaces(self) -> Namespaces:
        assert self.spec.container
        self._idle = IdleContainer(self.spec.name, self.spec.container, self.spec.directory)
        init, settings = self._idle.start()
        self._idle.wait_until_ready(ended=self._adopt_init(init))
        if os.path.samefile(f"/proc/{init}/ns/user", "/proc/self/ns/user"):
            raise UserError(ROOTFUL)
        namespaces = Namespaces(init)
        self._image = os.open(f"/proc/{init}/root", os.O_PATH)  # as it is without the agent's changes
        self._lay_over_image(namespaces)
        self._root = os.open(f"/proc/{init}/root", os.O_PATH)
        namespaces.replace_user(inner_user_namespace(namespaces, nested=self.spec.nested))
        self._take_over(settings)
        return namespaces

    def _lay_over_image(self, namespaces: Namespaces) -> None:
        layer = self.spec.directory / "root"
        try:
            lay_over_image(namespaces, layer)
        except OSError as error:
            raise UserError(
                f"The container's changes cannot be kept in {layer} ({error.strerror}).\n"
                "That needs overlayfs, and XDG_STATE_HOME on a local file system such as ext4, xfs or btrfs."
            ) from error

    def _take_over(self, settings: Mapping[str, Any]) -> None:
        """Gives our programs what the runtime would have given its own."""
        profile = settings["linux"].get("seccomp")
        self._further_filters = [*([compile_profile(profile)] if profile else []), filter_for_one_owner()]
        self._capabilities = [CAP_DAC_OVERRIDE, CAP_FOWNER]
        if self.spec.nested:  # needed to map root into a nested user namespace
            self._capabilities = [*self._capabilities, CAP_SETFCAP]
        from_image = dict(entry.partition("=")[::2] for entry in settings["process"]["env"])
        shells = (os.environ.get("SHELL", ""), "/bin/bash", "/bin/sh")
        shell = next(filter(self._has, shells), "/bin/sh")
        variables = {**_DEFAULT_VARIABLES, "SHELL": shell, **from_image, **self.spec.environment}
        # Laid over the image's own file, ssh's settings would keep its package from being installed.
        ssh_config = Path("/etc/ssh/ssh_config")
        binds = tuple(
            replace(bind, target=Path(f"{ssh_config}.d/agentdeck.conf"))
            if bind.target == ssh_config.resolve()
            else bind
            for bind in self.spec.binds
        )
        self.spec = replace(self.spec, environment=variables, binds=binds)

    def _new_planner(self, *, gate: bool) -> Planner:
        return ContainerPlanner(self.spec, gate=gate, image_uses=self._image_uses)

    def _system_mounts(self, files: Mapping[str, Path]) -> list[Mount]:
        apt = self.spec.directory / "apt.conf"
        apt.write_text('APT::Sandbox::User "root";\n')  # apt would download under another id
        return [
            *(Mount(MountKind.READ, path, str(ours)) for path, ours in files.items()),
            Mount(MountKind.READ, _APT_SETTINGS, str(apt)),
        ]

    def expose(self, kind: AccessKind, path: str) -> None:
        if kind is AccessKind.READ and within_any(path, known_paths.SYSTEM):
            raise UserError(
                f"In a container, {path} is the image's. Copy the host's elsewhere, and grant that."
            )
        super().expose(kind, path)

    def _command_for(self, argv: Sequence[str]) -> Sequence[str]:
        is_users_shell = list(argv) == [os.environ.get("SHELL")]  # which the image may lack
        return [self.spec.environment["SHELL"]] if is_users_shell else argv

    def _advice_on_missing(self, program: str) -> str:
        assert self.spec.container
        image = self.spec.container.image
        return f"The image {image} lacks {program}, or its interpreter. Add that to the image."

    def _has(self, program: str) -> bool:
        with (
            suppress(OSError),
            closing_fd(openat2(self._root, program, os.O_PATH, resolve=RESOLVE_IN_ROOT)) as file,
        ):
            return stat.S_ISREG(os.fstat(file).st_mode)
        return False

    def _image_uses(self, path: str) -> bool:
        """An empty directory, such as most images' /mnt, is no loss."""
        try:
            flags = os.O_RDONLY | os.O_DIRECTORY
            with closing_fd(openat2(self._image, path, flags, resolve=RESOLVE_IN_ROOT)) as directory:
                return bool(os.listdir(directory))
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    async def _release(self) -> None:
        if self._idle:
            await asyncio.to_thread(self._idle.remove)
