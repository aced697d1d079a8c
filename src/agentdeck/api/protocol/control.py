"""Messages about an agent's status, requests and life."""

from agentdeck.api.agent import Status
from agentdeck.api.mounts import CommandMounts
from agentdeck.api.protocol.base import Message
from agentdeck.api.requests import AccessKind, Scope


class Hello(Message):
    version: int


class Ok(Message):
    pass


class Failure(Message):
    reason: str


class Watch(Message):
    """Asks for `StatusChanged` and `TraceChanged`, now and on every change."""


class StatusChanged(Message):
    status: Status


class TraceChanged(Message):
    """The event log has new or changed rows."""


class Seen(Message):
    """The user is looking at the agent, so `done` becomes `idle`."""


class BlockedSeen(Message):
    until: float  # the time of the latest mark that the user has seen


class Answer(Message):
    id: str
    allow: bool
    scope: Scope = Scope.AGENT
    target: str | None = None  # one of the request's choices; by default its own target


class Allow(Message):
    kind: AccessKind
    target: str


class AllowAndStore(Message):
    """For the project or for always. A runner that does not know this refuses it, and so misleads nobody."""

    kind: AccessKind
    target: str
    scope: Scope


class Revoke(Message):
    kind: AccessKind
    target: str


class CardAnswered(Message):
    """The user has answered the project's set-up card. Replied to with `Remarks`."""


class RepositoryAdded(Message):
    """The agent's record has gained a repository. Replied to once the agent sees its worktree."""


class Remarks(Message):
    sentences: tuple[str, ...]


class SendText(Message):
    """Types into the agent. Replied to once it has arrived."""

    text: str
    enter: bool = False
    keys: bool = False  # even at the agent's own prompt, and with no check


class WorkChanged(Message):
    """A client has changed the worktree, landed work, or left a message for the agent."""


class ReadReview(Message):
    """Asks for the review behind the status's `work`. Replied to with `LastReview`, if there is one."""


class LastReview(Message):
    packed: bytes  # by `link.values.pack`, since MessagePack cannot hold every file name


class OpenShell(Message):
    """Starts a shell in the agent's sandbox, on a terminal of its own. Replied to with `ShellOpened`."""


class ShellOpened(Message):
    terminal: int


class Stop(Message):
    """Ends the agent and all that it started. The runner then exits."""


class ExecutionMessage(Message):
    """About the one command that a connection may run inside the sandbox."""


class Execute(ExecutionMessage):
    argv: tuple[str, ...]  # none for the user's shell
    size: tuple[int, int] | None = None  # columns and rows of its terminal; without, it gets pipes
    term: str | None = None
    ask: bool = True  # if not, what it would be held on is denied at once, and only for it
    mounts: CommandMounts | None = None
    sent_at: float | None = None  # by the clock of `Input.typed_at`


class Input(ExecutionMessage):
    """Replied to once it is written; wait for that before sending more. Empty data ends the input."""

    data: bytes
    typed_at: float | None = None  # by the client's clock; with it, keys that were held up are refused


class Resize(ExecutionMessage):
    columns: int
    rows: int


class Output(ExecutionMessage):
    descriptor: int  # 1 or 2
    data: bytes


class Exited(ExecutionMessage):
    code: int
