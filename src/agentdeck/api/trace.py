"""One timeline for the programs that an agent ran and the decisions of its sandbox."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from agentdeck.api.relative import Key, Moment
from agentdeck.api.requests import Verdict


class EventType(StrEnum):
    EXEC = "exec"
    NETWORK = "network"
    READ = "read"
    WRITE = "write"
    CREDENTIAL = "credential"


class Event(Struct, kw_only=True):
    id: int = 0  # rises with time, within one agent
    type: EventType
    time: Moment
    parent: int | None = None  # the exec event of the program that caused this one
    duration: float | None = None  # None while it runs, or is held
    hint: str | None = None  # why it failed or was decided so

    # Programs. `pid` and `ppid` are as seen inside the sandbox.
    pid: int | None = None
    ppid: int | None = None
    host_pid: int | None = None
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    exit_code: int | None = None

    # Decisions.
    target: str | None = None
    verdict: Verdict | None = None  # None while it is held


class Namespace(NamedTuple):
    name: str
    number: str
    is_hosts: bool  # the agent shares it with the host


MAX_COUNT = 1000


class Only(StrEnum):
    ALL = "all"
    FAILED = "failed"
    BLOCKED = "blocked"


class Query(Struct, frozen=True, kw_only=True):
    text: str = ""
    only: Only = Only.ALL
    around: Moment | None = None  # None: the newest
    until: Moment | None = None
    unfolded: frozenset[tuple[Key, int]] = frozenset()

    @property
    def filtered(self) -> bool:
        return bool(self.text.strip()) or self.only is not Only.ALL


class Entry(Struct, frozen=True):
    agent: Key
    event: Event
    argv: tuple[str, ...] = ()  # for a launcher, that of the command which took its place
    depth: int = 0
    descendants: int = 0  # at most MAX_COUNT
    omitted: int = 0  # earlier children that are not listed
    own: bool = False  # the agent itself, rather than something that it ran
    routine: tuple[Event, ...] = ()  # if there are any, this entry stands for them, and `event` is the first

    @property
    def identity(self) -> tuple[str, int]:
        return self.agent, -self.routine[-1].id if self.routine else self.event.id
