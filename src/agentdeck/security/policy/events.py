"""What goes into the state machine of approvals, and what comes out of it."""

from msgspec import Struct

from agentdeck.api.requests import AccessKind, Choice, Grant, Ruling, Scope
from agentdeck.security.policy.boundaries import Boundaries
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.once import Need


class Moment(Struct, frozen=True):
    wall: float  # only ever shown
    uptime: float  # measures the waits


class Question(Struct, frozen=True):
    """An operation that needs a ruling, and the prompt to show if no rule gives one."""

    kind: AccessKind
    target: str  # what the prompt names
    exactly: str | None = None  # what the operation needs, if that is only a part of `target`
    covered_by: str | None = None  # an allowance for this counts, if the target has no rule of its own
    by_name: bool = False  # only a grant of the target itself allows it, and none of a directory
    listing: bool = False  # the prompt asks for names only
    directory: bool = False  # what is needed is one
    new: bool = False  # what is needed does not exist yet
    moved_from: str | None = None  # what is being renamed to it
    intent: str | None = None
    note: str | None = None
    warning: str | None = None
    choices: tuple[Choice, ...] = ()
    suggested_scope: Scope = Scope.AGENT
    details: tuple[str, ...] = ()
    each_time: bool = False  # no allowance answers it, and none follows from it

    @property
    def needed(self) -> str:
        return self.exactly or self.target

    @property
    def need(self) -> Need:
        return Need(self.kind, self.needed, self.directory, self.new, self.moved_from)


# Events


class Asked(Struct, frozen=True):
    """An operation of the agent's is paused until it gets a `Reply`."""

    call: str  # never used before
    question: Question
    asker: Asker | None


class AskedToConfirm(Struct, frozen=True):
    """agentdeck itself would do something, once. No grant answers this, and none follows from it."""

    call: str
    question: Question


class Offered(Struct, frozen=True):
    """An operation has been refused without waiting. The user may still allow its next try."""

    call: str
    question: Question
    asker: Asker | None


class Withdrawn(Struct, frozen=True):
    """An abandoned request is no longer worth an answer."""

    kind: AccessKind
    target: str


class Covered(Struct, frozen=True):
    """A worktree has taken the place of a checkout, so no request for a file in that is worth an answer."""

    checkout: str


class GaveUp(Struct, frozen=True):
    call: str


class Used(Struct, frozen=True):
    """An operation was decided without being held."""

    kind: AccessKind
    target: str
    ruling: Ruling
    asker: Asker | None


class Answered(Struct, frozen=True):
    request: str
    allow: bool
    scope: Scope
    choice: str | None = None  # one of the request's other targets


class Allowed(Struct, frozen=True):
    """The user grants something that was not asked for."""

    kind: AccessKind
    target: str
    scope: Scope = Scope.AGENT


class Revoked(Struct, frozen=True):
    kind: AccessKind
    target: str
    by_name: bool = False  # as in its `Question`


class Reconfigured(Struct, frozen=True):
    grants: tuple[Grant, ...]
    boundaries: Boundaries | None = None  # if they have changed too


class AskersEnded(Struct, frozen=True):
    askers: frozenset[Asker]


class Ticked(Struct, frozen=True):
    """Time has passed."""


class Closed(Struct, frozen=True):
    """The agent has ended."""


Input = (
    Asked
    | AskedToConfirm
    | Offered
    | Withdrawn
    | Covered
    | GaveUp
    | Used
    | Answered
    | Allowed
    | Revoked
    | Reconfigured
    | AskersEnded
    | Ticked
    | Closed
)

# Effects


class Reply(Struct, frozen=True):
    """Lets a paused operation go on, or fail."""

    call: str
    ruling: Ruling


class RecordDecision(Struct, frozen=True):
    kind: AccessKind
    target: str
    asker: Asker | None
    ruling: Ruling


class RecordHold(Struct, frozen=True):
    """Begins an entry of the trace, which a `RecordOutcome` for the same request ends."""

    request: str
    kind: AccessKind
    target: str
    asker: Asker | None


class RecordOutcome(Struct, frozen=True):
    request: str
    ruling: Ruling
    waited: float


class GrantsChanged(Struct, frozen=True):
    """Whatever was opened under the old policy has to be looked at again."""


class RequestsChanged(Struct, frozen=True):
    pass


Effect = Reply | RecordDecision | RecordHold | RecordOutcome | GrantsChanged | RequestsChanged
