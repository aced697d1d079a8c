"""What the gate asks, and of whom."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from agentdeck.api.requests import AccessKind, Ruling
from agentdeck.security.policy.rules import Policy


class Access(NamedTuple):
    kind: AccessKind
    path: str
    verb: str  # such as "list" or "delete"
    thread: int
    directory: bool = False  # the path is one, or is to become one
    source: str | None = None  # what is being renamed to the path
    in_passing: bool = False  # it lists a directory above the worktree, as tools do that look for a project


class GatePolicy(Protocol):
    """Called from the gate's thread."""

    @property
    def current(self) -> Policy: ...

    def is_behind(self) -> bool:
        """Whether the configuration has an edit that `current` lacks."""

    def check(self, access: Access) -> Ruling | None:
        """The standing answer, if there is one."""

    def opened_unchecked(self, path: str) -> None:
        """A file has been opened for reading by a shortcut, under an earlier ruling."""

    def hold(self, access: Access, done: Callable[[Ruling], None]) -> Callable[[], object]:
        """Asks the user. Returns a function that withdraws the question."""

    def on_change(self, callback: Callable[[], None]) -> None:
        """Has `callback` called on the event loop whenever `current` has been replaced."""
