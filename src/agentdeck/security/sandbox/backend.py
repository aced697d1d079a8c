"""What every kind of sandbox offers. It says nothing of how one is built: see `linux/` and `podman/`."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind, CommandMounts
from agentdeck.api.requests import AccessKind, Grant
from agentdeck.api.trace import Event
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.rules import Policy
from agentdeck.security.spec import SandboxSpec, Worktree


class ProgramNotStarted(UserError):
    def __init__(self, message: str, *, missing: bool) -> None:
        super().__init__(message)
        self.exit_code = 127 if missing else 126  # as a shell would report it


class SocketKind(NamedTuple):
    family: int
    type: int = socket.SOCK_STREAM
    protocol: int = 0


class Searched(NamedTuple):
    """Where the user's own files lie in real mounts, and so have to be searched again when they change."""

    paths: frozenset[str] = frozenset()  # some do not exist yet
    folders: frozenset[str] = frozenset()  # each of their entries counts
    gaps: tuple[str, ...] = ()  # sentences on what has been left out


class Process(Protocol):
    """A program that was started in a sandbox."""

    pid: int

    async def wait(self) -> int:
        """Its exit status, as a shell would report it."""

    def signal_group(self, number: int) -> None: ...


class Processes(Protocol):
    """The live processes of a sandbox, by the numbers that the host has for them."""

    init: int | None  # the one that adopts orphans, if the sandbox has its own

    def pids(self) -> list[int]:
        """All that the agent started, newest programs first."""

    def running(self) -> list[Event]:
        """The trace's entry for the current program of each, oldest first."""

    def by_host_pid(self, thread: int) -> Asker | None: ...

    def owner_of_socket(self, inode: int) -> Asker | None: ...

    def is_alive(self, asker: Asker) -> bool: ...

    def directory_of(self, asker: Asker) -> str:
        """Its current directory. Raises OSError."""

    def read_net(self, name: str) -> str:
        """One of the kernel's tables of the sandbox's sockets; empty once the sandbox is gone."""


class Sandbox(ABC):
    """Call all of it from the main thread, but for the methods that may block."""

    spec: SandboxSpec
    confined: bool
    ended: bool
    notices: list[str]  # what `start` found not to work on this machine

    @property
    @abstractmethod
    def processes(self) -> Processes: ...

    @abstractmethod
    async def start(self, gate_policy: GatePolicy, connect: Callable[[], None]) -> None:
        """Builds it, empty of programs. Raises UserError with the cause and the fix.

        If it has a network of its own, it calls `connect` as soon as `sockets` works.
        """

    @abstractmethod
    def spawn(
        self,
        argv: Sequence[str],
        stdio: tuple[int, int, int],
        *,
        terminal: int | None,
        environment: Mapping[str, str] | None = None,
        mounts: CommandMounts | None = None,
        may_ask: bool = True,
        at_top: bool = False,
    ) -> Process:
        """Starts a traced program inside, as the leader of a new session.

        Without `may_ask`, whatever it or its descendants would be asked about is denied.
        With `at_top` or `mounts`, it starts at the top of the worktree and not in the agent's subdirectory.
        """

    @abstractmethod
    async def stop(self, *, asked_already: bool = False) -> None:
        """Asks all its programs to end, as a closing terminal would, then kills what is left."""

    @abstractmethod
    def open_pty(self) -> tuple[int, int]:
        """(master, slave) of a terminal that has a name inside."""

    @abstractmethod
    def sockets(self, kinds: Sequence[SocketKind]) -> list[socket.socket | None]:
        """Fresh sockets that belong to the sandbox's network. None for a kind that the kernel lacks."""

    @abstractmethod
    def show_socket(self, path: str, stand_in: Bind) -> None:
        """Has `path` lead to a socket of the runner's, which the sandbox sees already. May block."""

    @abstractmethod
    def open_private(self, path: str) -> int:
        """An O_PATH descriptor of what the agent has there. Raises OSError for a symlink or a gated path."""

    @abstractmethod
    def expose(self, kind: AccessKind, path: str) -> None:
        """Makes a granted path reachable, if it is not yet. May block."""

    def add_worktree(self, worktree: Worktree, binds: Sequence[Bind]) -> None:
        """Lays it over the user's checkout, with `binds` on top. May block."""
        raise UserError(f"{self.spec.name} has no sandbox, so no worktree can take a checkout's place.")

    @abstractmethod
    def withdraw(self, path: str, allowed: Sequence[Grant]) -> None:
        """Takes away what grants at or below `path` had mounted, but for those still `allowed`. May block."""

    @abstractmethod
    def restrict(self, policy: Policy) -> None:
        """Covers what it shows without the gate, and the policy now prohibits. May block."""

    @abstractmethod
    def is_split(self, directory: str) -> bool:
        """Whether it is a private directory whose entries are gated one by one."""

    def is_listable(self, directory: str) -> bool:
        """Whether its names show with no prompt, since a start-up file looks there for files to source."""
        return False

    @abstractmethod
    def catch_up(self) -> bool:
        """Gates what has appeared in `/`, and covers `closed_paths` again. False if it has to be repeated."""

    def closed_paths(self) -> Sequence[str]:
        """Those that a real mount would show, once the host makes or replaces them."""
        return ()

    def searched(self) -> Searched:
        return Searched()

    def withhold_secrets(self, allowed: Sequence[Grant]) -> None:  # noqa: B027
        """Searches those files again, but for the `allowed` ones, and covers what it finds. May block."""

    @abstractmethod
    def exceeded_limit(self) -> str | None:
        """The limit that the system has held it to, if any, as a reason for stopping it."""

    @abstractmethod
    def is_host_shutting_down(self) -> bool:
        """Whether a logout or a shutdown is ending it. May block."""
