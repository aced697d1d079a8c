"""A container's layout: the user's files as in any sandbox, and the system and toolchains from the image."""

import os
from collections.abc import Callable
from pathlib import Path

from agentdeck.security.policy.boundaries import within
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.layout import MountKind
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.spec import SandboxSpec


class ContainerPlanner(Planner):
    def __init__(self, spec: SandboxSpec, *, gate: bool, image_uses: Callable[[str], bool]) -> None:
        super().__init__(spec, gate=gate)
        self._image_uses = image_uses

    def _describe_system(self) -> None:
        super()._describe_system()
        for path in known_paths.SYSTEM:
            self.layout.mounts.pop(path, None)
        for path in (*known_paths.SYSTEM_DATA, "/opt", "/root", "/var/log", "/var/www"):
            if not within(path, "/sys"):
                self._rules[path] = MountKind.ABSENT

    def _describe_home(self) -> None:
        super()._describe_home()
        if self._spec.home_mode != "casual":
            known = known_paths.home_rules()
            of_the_host = [name for name in (*known.toolchains, *known.caches) if name not in known.portable]
            self._rules.update({f"{self._home}/{name}": MountKind.ABSENT for name in of_the_host})

    def _show_entries(self, directory: str) -> None:
        """Where both have something of one name, such as /app or /home/node, the image's is seen."""
        super()._show_entries(directory)
        if not within(directory, str(self._home)):
            for path, mount in list(self.layout.mounts.items()):
                shown = mount.kind in (MountKind.ASK, MountKind.LINK) and os.path.dirname(path) == directory
                if shown and self._image_uses(path):
                    del self.layout.mounts[path]

    def is_served(self, directory: str) -> bool:
        is_the_images = not within(directory, str(self._home)) and self._image_uses(directory)
        return super().is_served(directory) and not is_the_images

    def _programs_need(self) -> list[Path]:
        return []
