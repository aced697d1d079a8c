"""An agent: what it was started as, and how it is now."""

import os.path
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from agentdeck.api.errors import Problem
from agentdeck.api.pull_requests import PullRequest
from agentdeck.api.relative import Key, Moment, Where
from agentdeck.api.requests import MAX_BLOCKED, AccessKind, Blocked, Grant, Request, Verdict
from agentdeck.api.usage import Usage
from agentdeck.api.work import Work


class State(StrEnum):
    STARTING = "starting"
    WORKING = "working"
    WAITING = "waiting"
    DONE = "done"
    IDLE = "idle"
    ERROR = "error"
    EXITED = "exited"
    STOPPED = "stopped"

    @property
    def ended(self) -> bool:
        return self in (State.EXITED, State.STOPPED)


class Backend(StrEnum):
    BWRAP = "bwrap"
    PODMAN = "podman"
    NONE = "none"


class Container(Struct, frozen=True, kw_only=True):
    image: str  # as the user named it
    image_id: str = ""  # known once it is pulled; the name may later come to mean another image
    runtime: str | None = None  # None for Podman's default


class OtherRepo(Struct, frozen=True):
    """A further repository of a task. Its fields mean what they do in `AgentRecord`."""

    repo: str
    checkout: str
    worktree: str


class AgentRecord(Struct, frozen=True, kw_only=True):
    """What is fixed when an agent is created."""

    name: str
    repo: str  # the user's checkout, or the bare repository
    branch: str | None  # None for `agentdeck run`, which has no worktree of its own
    worktree: str
    agent: str | None  # the profile's name; None for a plain command
    command: tuple[str, ...]
    sandbox: Backend
    created: Moment
    prompt: str | None = None
    permission_mode: str | None = None  # these three: None leaves it to the agent's own settings
    model: str | None = None
    effort: str | None = None
    scripted: bool = False  # part of the demo
    container: Container | None = None  # with the Podman back end
    checkout: str | None = None  # the user's work tree that it was started from, if there is one
    at_checkout: bool = False  # whether its sandbox shows the worktree at that path
    subdirectory: str = ""  # of the worktree, where it starts
    group: str | None = None  # the same for agents of one repository that have one task
    others: tuple[OtherRepo, ...] = ()  # these alone can be added to later
    ticket: str | None = None  # given by the machine that has its repository, if that is another
    repo_there: str | None = None  # for an agent on another machine: what that one calls `repo`

    @property
    def parts(self) -> list["AgentRecord"]:
        """The record as it is for each repository of the task, beginning with the first."""
        apart = replace(self, at_checkout=True, subdirectory="", others=())
        return [self, *(replace(apart, **asdict(each)) for each in self.others)]

    @property
    def inside(self) -> str:
        """The worktree's path as the agent sees it."""
        return self.checkout if self.at_checkout and self.checkout else self.worktree

    @property
    def repo_name(self) -> str:
        return os.path.basename(self.repo).removesuffix(".git") or self.repo

    @property
    def program(self) -> str:
        """What to call the thing that runs."""
        return self.agent or os.path.basename(self.command[0])


def describe_added(part: AgentRecord) -> str:
    return (
        f"{part.name} now has its own worktree of {part.inside}, from your last commit there. "
        "Your checkout stays as it is."
    )


class Port(Struct, frozen=True):
    inside: int
    host: int


class NoticeCode(StrEnum):
    """What a notice is about. People read its sentence; code looks only at this."""

    SANDBOX = "sandbox"  # a part of it does not work on this machine
    CREDENTIALS = "credentials"
    GRANT = "grant"
    LIMIT = "limit"
    TRACE = "trace"
    SYNC = "sync"  # of its commits with the user's repository
    STORAGE = "storage"  # of agentdeck's own records
    LOGOUT = "logout"
    CONVERSATION = "conversation"
    SET_UP = "set-up"  # an answer on the card that came after its start


STOPPED_BY_USER = "stopped by the user"


class Status(Struct, frozen=True, kw_only=True):
    state: State
    since: Moment
    guessed: bool = False
    turn_finished: bool = False  # `done`, or `idle` only because the user has looked
    exit_code: int | None = None
    runner_pid: int | None = None
    sandbox_pid: int | None = None  # host pid of the root of the agent's process tree
    command: str | None = None  # what the agent is running now
    message: str | None = None  # the agent's own words on its state, or why it was stopped
    notices: tuple[str, ...] = ()  # lasting things that the user should know
    notice_codes: tuple[str, ...] = ()  # a NoticeCode for each; a status of an earlier release has none
    requests: tuple[Request, ...] = ()  # oldest first
    card: Request | None = None  # its project's set-up card, until that is answered
    grants: tuple[Grant, ...] = ()
    revoked: tuple[Grant, ...] = ()  # of the configuration's and the profile's
    conversation: str | None = None  # its id
    usage: Usage = Usage()
    ports: tuple[Port, ...] = ()
    work: Work | None = None  # None until it has been looked at
    queued: int = 0  # messages that wait for the agent to be at rest
    boot: str | None = None  # the machine's boot id, while it runs and if a signal has stopped it
    last_answer: str | None = None  # what the agent said last in its conversation; it can have many lines
    blocked: tuple[Blocked, ...] = ()  # until the user has seen them; oldest first
    stopped_in: State | None = None  # the state that it had when it was stopped
    stopped_by_user: bool = False
    failure: str | None = None  # what it had reported, if it was stopped in the state `error`

    @property
    def cut_off(self) -> bool:
        """Whether something other than the user has stopped it in the middle of a turn."""
        was_busy = self.stopped_in in (State.WORKING, State.WAITING)
        return self.state is State.STOPPED and was_busy and not self.stopped_by_user

    @property
    def asks(self) -> tuple[Request, ...]:
        """All that it has in the inbox."""
        return (*self.requests, self.card) if self.card else self.requests

    def stopped(self, since: float, message: str | None) -> "Status":
        """With only what outlasts a run."""
        unanswered = (
            Blocked.of(request, since, Verdict.CANCELLED)
            for request in self.requests
            if request.held and request.kind is not AccessKind.AGENT
        )
        return Status(
            state=State.STOPPED,
            since=since,
            message=message,
            grants=self.grants,
            revoked=self.revoked,
            work=self.work,
            conversation=self.conversation,
            usage=self.usage,
            queued=self.queued,
            last_answer=self.last_answer,
            blocked=(*self.blocked, *unanswered)[-MAX_BLOCKED:],
            stopped_in=self.stopped_in if self.state.ended else self.state,
            failure=self.message if self.state is State.ERROR else self.failure,
            turn_finished=self.turn_finished,
        )


class Agent(Struct, frozen=True):
    key: Key  # the name of its state directory; unique across repositories
    record: AgentRecord
    status: Status
    number: int = 0  # from 1, and its own until it is removed; set in listings and events
    machine: Where = None
    stale: bool = False  # its machine does not answer, so this is what was last heard
    pull_request: PullRequest | None = None

    @property
    def label(self) -> str:
        """Its name, and its machine's unless that is this one."""
        return f"{self.record.name}@{self.machine}" if self.machine else self.record.name


class Listing(NamedTuple):
    agents: list[Agent]  # oldest first
    problems: list[Problem]  # about those that cannot be read


class Consumption(NamedTuple):
    """Of all of an agent's processes."""

    cpu_seconds: float
    memory: int
