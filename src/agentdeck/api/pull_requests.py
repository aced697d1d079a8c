"""An agent's pull request, what its checks and reviewers say, and the ways in which work can land."""

from enum import StrEnum

from msgspec import Struct


class PullState(StrEnum):
    OPEN = "open"
    MERGED = "merged"
    CLOSED = "closed"


class Checks(StrEnum):
    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"


class Approval(StrEnum):
    REQUIRED = "required"
    APPROVED = "approved"
    CHANGES_REQUESTED = "changes-requested"

    @property
    def words(self) -> str:
        return "needs review" if self is Approval.REQUIRED else self.replace("-", " ")


class PullRequest(Struct, frozen=True, kw_only=True):
    """A merge request is one too."""

    url: str
    number: int
    state: PullState = PullState.OPEN
    draft: bool = False
    checks: Checks | None = None  # None if it has none
    review: Approval | None = None
    problem: str | None = None  # why the forge could not be asked last time; the rest is then older

    @property
    def is_open(self) -> bool:
        return self.state is PullState.OPEN

    @property
    def needs_work(self) -> bool:
        return self.is_open and (self.checks is Checks.FAILED or self.review is Approval.CHANGES_REQUESTED)

    @property
    def label(self) -> str:
        return f"{'!' if '/merge_requests/' in self.url else '#'}{self.number}"

    def describe(self) -> str:
        words = ["draft" if self.draft and self.is_open else self.state.value]
        if self.is_open and self.checks:
            words.append(f"checks {self.checks}")
        if self.is_open and self.review:
            words.append(self.review.words)
        if self.problem:
            words.append("out of date")
        return f"{self.label} {', '.join(words)}"


class Remark(Struct, frozen=True):
    """A failed check with its log, or a comment. Strangers wrote it."""

    id: str
    heading: str
    text: str


class Feedback(Struct, frozen=True):
    """What the agent has not been told yet."""

    pull_request: PullRequest
    remarks: tuple[Remark, ...]
    more: int = 0  # how many come once these are settled


class Ways(Struct, frozen=True, kw_only=True):
    """What a reviewed state can land by, and what its message would be."""

    merge_into: str | None = None  # the user's branch, unless merging cannot work
    push_to: str | None = None  # REMOTE/BRANCH
    pull_request_for: str | None = None  # the base, unless it has none or one is open
    review_first: str | None = None  # a remote's branch: a push would bring it commits that were not shown
    targets: tuple[str, ...] = ()  # the other branches that it could be reviewed against
    commit_message: str = ""  # for the uncommitted work
    squash_message: str = ""
    description: str = ""  # a pull request's title, an empty line, and its body
