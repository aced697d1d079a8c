"""The set-up card: all that a project needs beyond the defaults, asked once and remembered."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace


class EntryKind(StrEnum):
    """In the card's order. The value is the label that the user reads."""

    TRUST = "trust"  # the project's own settings file
    READ = "read"
    WRITE = "write"
    COPY = "copy"
    HOST = "host"
    PROXY = "proxy"
    TOKEN = "token"
    RUN = "run"
    SKIP = "skip"  # the agent's own prompts
    NOTE = "note"  # only said: there is nothing to answer


class Effect(StrEnum):
    """When a yes reaches an agent that runs already."""

    NOW = "now"
    RESTART = "restart"
    NEXT_TASK = "next-task"


class Change(Struct, frozen=True):
    """A setting that a yes writes among the project's answers, and a later no takes out again."""

    key: tuple[str, ...]
    value: str | bool | tuple[str, ...]  # the items of a tuple are added to a list


class Entry(Struct, frozen=True, kw_only=True):
    kind: EntryKind
    target: str  # a path, a host, a command or a name; never a secret's value
    reason: str  # a few words, such as "the package index of npm"
    changes: tuple[Change, ...] = ()
    effect: Effect = Effect.RESTART
    secret: bool = False  # a yes shows the agent a secret
    suggested: bool = True  # on until the user says otherwise, unless it is a secret
    needed: bool = True  # if not, it is a mere offer, and alone brings no card to the inbox
    version: str = ""  # an answer holds only for as long as this stays the same
    repo: str = ""  # whose settings a yes changes, if that is a further repository of the task
    answer: bool | None = None  # None until the user has given one

    @property
    def key(self) -> str:
        """What the answer is remembered under."""
        return f"{self.kind}:{self.target}"

    @property
    def is_question(self) -> bool:
        return self.kind is not EntryKind.NOTE

    @property
    def is_open(self) -> bool:
        return self.is_question and self.answer is None

    @property
    def on(self) -> bool:
        """The answer, or else the default."""
        if self.answer is None:
            return self.is_question and self.suggested and not self.secret
        return self.answer

    def name_in(self, repo: str) -> str:
        """The target, with a path in the repository made short."""
        return self.target.removeprefix(f"{repo}/")

    def answered(self, on: bool) -> "Entry":
        return replace(self, answer=on)


def is_due(entries: Iterable[Entry]) -> bool:
    """Whether there is something that the user has to be asked."""
    return any(entry.is_open and entry.needed for entry in entries)


def unanswered(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """What a card shows: the open questions, and the notes."""
    return tuple(entry for entry in entries if entry.answer is None)


def with_defaults(entries: Iterable[Entry]) -> list[Entry]:
    """The questions, each answered as it is shown."""
    return [entry.answered(entry.on) for entry in entries if entry.is_question]


def path_entry(path: str, reason: str, *, secret: bool = False) -> Entry:
    """For reading an absolute path."""
    change = Change(("sandbox", "files", "read"), (path,))
    return Entry(
        kind=EntryKind.READ, target=path, reason=reason, changes=(change,), effect=Effect.NOW, secret=secret
    )


def host_entry(host: str, reason: str) -> Entry:
    """For `host:port`, normalised."""
    change = Change(("sandbox", "network", "allow"), (host,))
    return Entry(kind=EntryKind.HOST, target=host, reason=reason, changes=(change,), effect=Effect.NOW)


def note_entry(subject: str, text: str) -> Entry:
    return Entry(kind=EntryKind.NOTE, target=subject, reason=text, needed=False)
