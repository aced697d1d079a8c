"""The shape of `config.toml` and `.agentdeck.toml`. Once loaded, paths are absolute and hosts normalised."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from agentdeck.api.agent import Backend
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.config.profile import Profile

Keys = dict[str, str | list[str]]


def parse_size(size: str | int) -> int:
    """Bytes in `512M`, `1.5G` or `8GiB`. Units are powers of 1024, and 0 needs none."""
    if size in (0, "0"):
        return 0
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])(?:I?B)?|B)", str(size).strip().upper())
    if not match:
        raise UserError(
            f'"{printable(shorten(str(size), 40))}" is not a size. '
            'Write a number and a unit, such as "512M" or "8G", or 0 for no limit.'
        )
    return int(float(match[1]) * 1024 ** "BKMGT".index(match[2] or "B"))


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Files(_Table, frozen=True, kw_only=True):
    listed: tuple[str, ...] = field(default=(), name="list")  # names only
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()  # absent, never asked
    deny: tuple[str, ...] = ()  # refused, never asked
    read_only: tuple[str, ...] = ()  # changes are refused, never asked; it grants no reading
    secrets: dict[str, str] = field(default_factory=dict)  # variable -> file on the host


class NetworkRules(_Table, frozen=True, kw_only=True):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    # Ports of the sandbox that get the same number on the host, in place of a high one.
    same_port: tuple[Annotated[int, Meta(ge=1, le=65535)], ...] = ()


class Env(_Table, frozen=True, kw_only=True):
    pass_: tuple[str, ...] = field(default=(), name="pass")
    files: tuple[str, ...] = ()


class Logins(_Table, frozen=True, kw_only=True):
    find: bool = True  # those that git, gh, glab and the package managers have stored
    allow: tuple[str, ...] = ()  # such as "read from HOST"
    deny: tuple[str, ...] = ()


class CredentialConfig(_Table, frozen=True, kw_only=True):
    hosts: Annotated[tuple[str, ...], Meta(min_length=1)]  # the only ones that ever get it
    variable: str  # inside, it holds a placeholder
    command: tuple[str, ...] = ()  # prints the token; without it, the value is the user's own variable's


class Limits(_Table, frozen=True, kw_only=True):
    """0 means no limit."""

    memory: str | int = "8G"
    processes: Annotated[int, Meta(ge=0, le=2**22)] = 2048
    min_free_disk: str | int = "2G"

    @property
    def memory_bytes(self) -> int:
        return parse_size(self.memory)

    @property
    def min_free_disk_bytes(self) -> int:
        return parse_size(self.min_free_disk)

    def min_free_on(self, disk_size: int) -> int:
        """The default would count a small disk, such as a tmpfs, as full even when it is empty."""
        if self.min_free_disk == Limits().min_free_disk:
            return min(self.min_free_disk_bytes, disk_size // 4)
        return self.min_free_disk_bytes


class PodmanConfig(_Table, frozen=True, kw_only=True):
    image: str | None = None
    runtime: str | None = None  # a name or a path; by default, Podman's own choice


class SandboxConfig(_Table, frozen=True, kw_only=True):
    backend: Backend = Backend.BWRAP
    home: Literal["guarded", "casual", "bare"] = "guarded"
    nested: bool = False
    ask_timeout: Annotated[float, Meta(ge=0, le=10**9)] = 0
    files: Files = field(default_factory=Files)
    network: NetworkRules = field(default_factory=NetworkRules)
    env: Env = field(default_factory=Env)
    credentials: dict[str, CredentialConfig] = field(default_factory=dict)
    logins: Logins = field(default_factory=Logins)
    limits: Limits = field(default_factory=Limits)
    podman: PodmanConfig = field(default_factory=PodmanConfig)


class WorktreeConfig(_Table, frozen=True, kw_only=True):
    branch: str = "agentdeck/{name}"
    copy: tuple[str, ...] = ()  # relative to the repository
    reuse: tuple[str, ...] = ()  # ignored directories, beside the known ones
    setup: str | None = None
    check: str | None = None
    trash_days: Annotated[float, Meta(ge=0, le=10**6)] = 30  # for work that has landed; 0 keeps it for ever


class Notify(_Table, frozen=True, kw_only=True):
    bell: bool = True
    terminal: bool = False  # the terminal's own notification
    desktop: Literal["never", "detached", "always"] = "detached"
    command: tuple[str, ...] = ()


class Config(_Table, frozen=True, kw_only=True):
    default_agent: str = "claude"
    theme: str = "terminal"
    keys: Keys = field(default_factory=Keys)
    notify: Notify = field(default_factory=Notify)
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    worktree: WorktreeConfig = field(default_factory=WorktreeConfig)
    agents: dict[str, Profile] = field(default_factory=dict)
