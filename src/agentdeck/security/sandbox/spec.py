from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import Container
from agentdeck.api.mounts import Bind
from agentdeck.api.requests import Grant
from agentdeck.config.schema import SandboxConfig
from agentdeck.security.policy.boundaries import Boundaries


class SandboxSpec(Struct, frozen=True, kw_only=True):
    """What one sandbox is to be like, whichever back end builds it."""

    name: str
    directory: Path  # its private files: home, /tmp and the changes to copy-on-write directories
    workdir: Path  # writable, at its own path
    repo: Path  # the user's checkout
    program: str  # has to be runnable inside
    environment: Mapping[str, str]
    config: SandboxConfig
    boundaries: Boundaries
    container: Container | None = None
    granted: tuple[Grant, ...] = ()  # the paths that the configuration allows
    needs: tuple[Path, ...] = ()  # have to be readable inside, such as the files that variables name
    binds: tuple[Bind, ...] = ()  # laid over all else, in this order
    agent_state: tuple[Path, ...] = ()  # places in the home that are private and never asked about
    seeds: Mapping[Path, bytes] = {}  # first content of files in the private home
    borrowed: Mapping[Path, Path] = {}  # place -> host directory, copy-on-write

    @property
    def private_home(self) -> Path:
        return self.directory / "home"
