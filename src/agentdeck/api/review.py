"""A review of an agent's work, the user's notes on it, and the terms on which it lands."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from agentdeck.api.evidence import Check
from agentdeck.api.relative import Moment
from agentdeck.api.text import printable
from agentdeck.api.work import Clash, FileChange, ShownChange, Work, WorkState, brief, storable


class Snapshot(Struct, frozen=True):
    head: str  # the last commit
    tree: str  # the files
    left_out: tuple[str, ...] = ()  # unreadable or too large files, and nested repositories with no commit
    unfiltered: bool = False  # some are left out because their filter failed


Snapshots = tuple[Snapshot, ...]  # one for each checkout


class Review(Struct, frozen=True, kw_only=True):
    snapshots: Snapshots
    origins: tuple[str, ...]  # for each checkout, what is compared
    results: tuple[str, ...]  # and the tree that it is compared with
    base: str  # in words
    base_tip: str = ""  # what its ref holds; nothing if it never was one, or is gone
    target: str | None = None  # the branch that it would land on
    files: tuple[FileChange, ...] = ()
    uncommitted: tuple[str, ...] = ()
    masked: tuple[str, ...] = ()  # committed and changed again, so the committed version does not show
    loose_submodules: tuple[str, ...] = ()  # with work that the commits above them do not record
    ahead: int = 0
    behind: int = 0
    landed: bool = False
    reverts: tuple[str, ...] = ()  # the target's commits that undo merged ones of the agent's, newest first
    conflicts: tuple[str, ...] = ()
    unmergeable: str | None = None  # why git could not even try
    carried: tuple[str, ...] = ()  # commits from the agent's base that the target lacks, newest first
    mid_operation: bool = False
    problem: str | None = None
    # With several repositories, lists and counts above are of them all, and the rest is of the first.
    parts: tuple["Review", ...] = ()  # each one's own review
    prefix: str = ""  # of a part: the way to its repository from the first, such as `../lib/`

    @property
    def each(self) -> tuple["Review", ...]:
        """One for each repository."""
        return self.parts or (self,)

    @property
    def top(self) -> Snapshot:
        return self.snapshots[0]

    @property
    def changed(self) -> list[FileChange]:
        return [change for change in self.files if not change.only_in_history]

    @property
    def shown(self) -> ShownChange:
        past = tuple(storable(change.path) for change in self.files if change.history_risk)
        return ShownChange(self.base, self.origins[0], self.results[0], past)

    @property
    def revert_warning(self) -> str:
        return " ".join(
            about(
                part.prefix,
                f"{part.base} has reverted commits of this branch, and no landing brings them back. "
                f"To do that, run `git revert {' '.join(each[:12] for each in part.reverts)}` on it.",
            )
            for part in self.each
            if part.reverts
        )

    def risky(self, *, squash: bool = False) -> list[FileChange]:
        return [change for change in self.files if change.risks(squash=squash)]

    def in_brief(self, clashes: Sequence[Clash] = ()) -> Work:
        return Work(
            head=self.top.head,
            tree=self.top.tree,
            base=self.base_tip,
            files=len(self.changed),
            added=sum(change.added or 0 for change in self.changed),
            removed=sum(change.removed or 0 for change in self.changed),
            ahead=self.ahead,
            behind=self.behind,
            landed=self.landed,
            reverted=any(part.reverts for part in self.each),
            risky=brief([change.path for change in self.risky()]),
            conflicts=brief(self.conflicts),
            clashes=tuple(clashes),
            problem=self.problem,
            others=tuple(WorkState(part.top.head, part.top.tree, part.base_tip) for part in self.parts[1:]),
        )


def short_name(ref: str) -> str:
    return printable(ref.split("/", 2)[-1])


def about(prefix: str, sentence: str) -> str:
    """Says which repository it is about, unless that is the task's first."""
    return f"In {printable(prefix.rstrip('/'))}: {sentence}" if prefix else sentence


class Comment(Struct, frozen=True, kw_only=True):
    path: str
    line: int  # 0 for the whole file
    removed: bool = False  # `line` counts in the old version
    quote: str = ""
    text: str


class Seen(Struct, frozen=True):
    head: str
    tree: str
    left_out: tuple[str, ...] = ()
    unfiltered: bool = False


class Notes(Struct, kw_only=True):
    reviewed: tuple[Seen, ...] = ()  # the state that was shown last, for each checkout
    change: ShownChange | None = None  # and what its target was to get from it
    others: tuple[tuple[tuple[Seen, ...], ShownChange], ...] = ()  # the same two, for its other repositories
    viewed: dict[str, str] = {}  # path -> the version that was marked
    comments: list[Comment] = []
    outbox: list[str] = []  # messages that wait for the agent to be at rest
    own_words: list[str] = []  # those of them that the user wrote, all of it
    sending: str | None = None  # the id under which the first of them is on its way to another machine
    received: list[str] = []  # the ids of the latest messages from another machine
    check: Check | None = None


class Checkpoint(Struct, frozen=True):
    number: int  # 0 is the start
    time: Moment
    label: str
    heads: tuple[str, ...]  # one for each checkout
    trees: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # files that it could not take, from the top of the worktree
    others: tuple[int, ...] = ()  # for each other repository of the task, the number of its own checkpoint

    @property
    def snapshots(self) -> Snapshots:
        return tuple(map(Snapshot, self.heads, self.trees))


class RolledBack(NamedTuple):
    undo: int  # the checkpoint with the files as they were
    remarks: list[str]  # sentences on what was not put back, and on ignored files


class Terms(Struct, frozen=True, kw_only=True):
    squash: bool = False
    into: str | None = None  # a branch, in place of the base
    commit: bool | None = None  # whether uncommitted work goes along; None refuses if there is any
    message: str | None = None
    description: str | None = None  # a pull request's title and body; by default `message`
    verify: bool = True  # whether the user's hooks run
    accepted: Sequence[str] | None = ()  # the risky files that the user has accepted; None for any


class Reviewed(NamedTuple):
    review: Review
    carried: str  # `review.carried`, in words
