"""All that the security core is given: a resolved specification, a source of rules, and an observer.

Paths are absolute and hosts are normalised. `runner/spec.py` works these out from the configuration.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct, field

from agentdeck.api.agent import Backend, Container, NoticeCode
from agentdeck.api.home import Withheld
from agentdeck.api.mounts import Bind
from agentdeck.api.requests import Grant
from agentdeck.api.trace import Event
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.credentials.tokens import Tokens
from agentdeck.security.policy.approvals import ApprovalOptions
from agentdeck.security.policy.boundaries import Boundaries, within
from agentdeck.security.policy.rules import Rules

# Where the user's own checkout is reached, when the worktree covers it. Only grants open it.
USERS_CHECKOUT = "/run/agentdeck/checkout"


class Worktree(Struct, frozen=True):
    """One that appears at the path of the user's checkout."""

    files: Path  # on the host
    checkout: Path
    number: int = 0  # of its repository, among those of the task

    @property
    def users_checkout(self) -> str:
        return f"{USERS_CHECKOUT}-{self.number}" if self.number else USERS_CHECKOUT


class Limits(Struct, frozen=True, kw_only=True):
    """0 means no limit. Sizes are in bytes."""

    memory: int = 0
    tasks: int = 0
    min_free_disk: int = 0


class SandboxSpec(Struct, frozen=True, kw_only=True):
    """What one sandbox is to be like, whichever back end builds it."""

    name: str
    key: str  # tells it from the sandboxes of other repositories
    backend: Backend = Backend.BWRAP
    container: Container | None = None
    nested: bool = False  # whether its programs may create user namespaces
    limits: Limits = field(default_factory=Limits)
    notices: tuple[str, ...] = ()  # what the user should be told of how it is set up

    # Programs
    program: str  # has to be runnable inside
    is_agent_cli: bool = False  # as opposed to any other command
    environment: Mapping[str, str] = {}

    # What is allowed
    boundaries: Boundaries
    rules: Rules = field(default_factory=Rules)  # as they are at the start
    model_hosts: tuple[str, ...] = ()
    approvals: ApprovalOptions = field(default_factory=ApprovalOptions)

    # Files
    directory: Path  # its private files: home, /tmp and the changes to copy-on-write directories
    workdir: Path
    workdir_is_writable: bool = True  # or else it is like any directory of the user's
    has_private_tmp: bool = True  # or else /tmp and /var/tmp are like any directory of the user's
    copies_are_writable: bool = True  # or else a change to the copy of `~/.bashrc` is one to the real file
    mounted_at: Path | None = None  # the user's checkout, if `workdir` appears there and not at its own path
    others: list[Worktree] = []  # of the task's other repositories; `Sandbox.add_worktree` appends to it
    subdirectory: str = ""  # of `workdir`, where programs start
    repo: Path  # the user's checkout
    branch: str | None = None  # the agent's own
    home_mode: Literal["guarded", "casual", "bare"] = "guarded"
    granted: tuple[Grant, ...] = ()  # the paths that `rules` allow
    needs: tuple[Path, ...] = ()  # have to be readable inside, such as the files that variables name
    listable: tuple[str, ...] = ()  # directories in which it may read the names, and no file
    binds: tuple[Bind, ...] = ()  # laid over all else, in this order
    agent_state: tuple[Path, ...] = ()  # places in the home that are private and never asked about
    seeds: Mapping[Path, bytes] = {}  # first content of files in the private home
    withheld: frozenset[Withheld] = frozenset()  # the secrets that those lack
    borrowed: Mapping[Path, Path] = {}  # place -> host directory, copy-on-write
    gated: Mapping[Path, Path] = {}  # place in `agent_state` -> what the user has there, asked about

    # Network and secrets
    ssh_directory: Path  # on the host; holds ssh's settings and the socket of the lent ssh-agent
    upstream: Mapping[str, str] = {}  # proxy variables in lower case, which win over the runner's own
    host_sockets: tuple[str, ...] | None = None  # if given, the only places where those are open
    same_ports: tuple[int, ...] = ()  # forwarded to the host under their own numbers
    tokens: Tokens | None = None
    redactor: Redactor = field(default_factory=Redactor)

    @property
    def private_home(self) -> Path:
        return self.directory / "home"

    @property
    def top(self) -> Path:
        """Where `workdir` appears inside."""
        return self.mounted_at or self.workdir

    @property
    def worktrees(self) -> list[Worktree]:
        """All that cover a checkout."""
        return [Worktree(self.workdir, self.mounted_at), *self.others] if self.mounted_at else self.others

    @property
    def workdirs(self) -> tuple[str, ...]:
        """On the host."""
        return str(self.workdir), *(str(each.files) for each in self.others)

    @property
    def tops(self) -> tuple[str, ...]:
        """Where `workdirs` appear inside."""
        return str(self.top), *(str(each.checkout) for each in self.others)

    def inside(self, path: Path) -> Path:
        """Where a path of the host appears inside."""
        return Path(moved(str(path), zip(self.workdirs, self.tops, strict=False)))

    def outside(self, path: str) -> str:
        """The host's name for a path that a program inside uses."""
        return moved(path, zip(self.tops, self.workdirs, strict=False))


def moved(path: str, moves: Iterable[tuple[str, str]]) -> str:
    """Its place once each pair's first directory has become its second."""
    return next((new + path[len(old) :] for old, new in moves if within(path, old)), path)


class RuleSource(Protocol):
    """Where the user's lasting rules are kept."""

    @property
    def files(self) -> Sequence[str]:
        """Those that an edit may change or create."""

    def is_edited(self) -> bool:
        """Whether `changed` has news. Cheap, and may be called from any thread."""

    def changed(self) -> Rules | None:
        """The rules, if they have been edited since the last call. Raises UserError for a broken edit."""

    def remember(self, grant: Grant) -> None:
        """Stores an answer for the project, or for all projects. Raises UserError."""


class Observer(Protocol):
    """Hears what happens in a sandbox. All but `record` are called on the event loop."""

    def record(self, event: Event) -> None:
        """An entry of the trace is new, or has changed."""

    def changed(self) -> None:
        """The requests, the grants or the forwarded ports have."""

    def notice(self, code: NoticeCode, sentence: str) -> None: ...

    def retract(self, sentence: str) -> None:
        """The cause of a notice has passed."""

    def stop(self, reason: str) -> None:
        """The sandbox has to be stopped: it has passed a limit, or its mounts cannot follow the rules."""
