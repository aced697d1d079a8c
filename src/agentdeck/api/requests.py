"""What waits for the user, and the answers to it."""

from enum import StrEnum

from msgspec import Struct

from agentdeck.api.card import Entry
from agentdeck.api.relative import Key, Moment, Uptime


class AccessKind(StrEnum):
    NETWORK = "network"
    READ = "read"
    WRITE = "write"
    CREDENTIAL = "credential"  # a use of one of the user's logins, such as `read from HOST`
    AGENT = "agent"  # the agent's own prompt, which is answered in its pane
    SET_UP = "set-up"  # the card of a project, which holds nothing up

    @property
    def is_file(self) -> bool:
        return self in (AccessKind.READ, AccessKind.WRITE)


class Scope(StrEnum):
    ONCE = "once"
    AGENT = "agent"
    PROJECT = "project"
    ALWAYS = "always"


class Verdict(StrEnum):
    ALLOWED = "allowed"
    DENIED = "denied"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"


class Choice(Struct, frozen=True):
    """A target that the user may answer for in place of the one asked for."""

    label: str  # such as "directory" or "repository"
    target: str
    warning: str | None = None


class Request(Struct, frozen=True, kw_only=True):
    id: Key
    kind: AccessKind
    target: str  # `host:port`, a path, or what the agent's own prompt says
    since: Moment
    uptime: Uptime = 0  # the monotonic clock at `since`, which orders requests whatever the wall clock does
    chain: tuple[str, ...] = ()  # the programs that asked, outermost first
    command: str | None = None  # the command line of the last of them
    intent: str | None = None  # such as "list" or "delete notes.txt"
    note: str | None = None
    warning: str | None = None
    choices: tuple[Choice, ...] = ()
    suggested_scope: Scope = Scope.AGENT
    held: int = 1  # calls paused on it; 0 once they have all given up
    entries: tuple[Entry, ...] = ()  # of a set-up card, whose target is the repository
    listing: bool = False  # a read of names only
    details: tuple[str, ...] = ()  # lines, such as the refs and the commits of a push
    repository: str | None = None  # the checkout to be written in, if the agent could get a worktree of it
    each_time: bool = False  # an answer serves this one call, and no grant follows from it


MAX_BLOCKED = 8  # marks of one agent: few enough to read before one key allows them


class Blocked(Struct, frozen=True, kw_only=True):
    """A request that ended with no answer."""

    kind: AccessKind
    target: str
    time: Moment
    verdict: Verdict
    plain: bool = True  # its kind and target say all that an allowance would mean

    @classmethod
    def of(cls, request: Request, time: float, verdict: Verdict) -> "Blocked":
        plain = not (request.warning or request.details or request.each_time or request.listing)
        return cls(kind=request.kind, target=request.target, time=time, verdict=verdict, plain=plain)


class Grant(Struct, frozen=True):
    """A standing answer, for or against."""

    kind: AccessKind
    target: str
    allowed: bool
    scope: Scope
    listing: bool = False  # allows reading the names below the target, and no file


class Ruling(Struct, frozen=True):
    """How one held or checked operation ends."""

    verdict: Verdict
    reason: str
    again: bool = False  # its path leads elsewhere by now, so the operation starts over

    @property
    def allowed(self) -> bool:
        return self.verdict is Verdict.ALLOWED
