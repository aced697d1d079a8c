"""GitHub, through `gh`."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Generic, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.pull_requests import Approval, Checks, PullRequest, PullState
from agentdeck.git.hosting.forge import Branches, Forge, Item, Project, link

T = TypeVar("T")

_STATES = {"MERGED": PullState.MERGED, "CLOSED": PullState.CLOSED}
_DECISIONS = {
    "APPROVED": Approval.APPROVED,
    "CHANGES_REQUESTED": Approval.CHANGES_REQUESTED,
    "REVIEW_REQUIRED": Approval.REQUIRED,
}
_FAILED = ("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE", "ACTION_REQUIRED", "CANCELLED", "STALE")
_PASSED = ("SUCCESS", "NEUTRAL", "SKIPPED")
_HEAD = "headRefName,headRepository,headRepositoryOwner"
# `gh pr view` has no comments on lines, and the REST API does not say which are resolved.
_THREADS = """
query ReviewThreads($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { isResolved path line comments(last: 100) { nodes { id body state author { login } } } }
    }
  } }
}"""


class _Object(Struct, rename="camel"):
    pass


class _Named(_Object):
    login: str = ""
    name: str = ""


class _Check(_Object):
    """A check run, or a commit status."""

    name: str = ""
    context: str = ""
    workflow_name: str = ""
    conclusion: str = ""
    state: str = ""
    started_at: str = ""
    details_url: str = ""
    target_url: str = ""

    @property
    def title(self) -> str:
        return " / ".join(filter(None, (self.workflow_name, self.name, self.context)))

    @property
    def outcome(self) -> Checks:
        said = self.conclusion or self.state
        return Checks.FAILED if said in _FAILED else Checks.PASSED if said in _PASSED else Checks.PENDING


class _Comment(_Object):
    id: str = ""
    body: str = ""
    state: str = ""
    is_minimized: bool = False
    author: _Named | None = None


class _Pull(_Object):
    number: int
    url: str = ""
    state: str = ""
    is_draft: bool = False
    review_decision: str | None = None
    status_check_rollup: list[_Check] | None = None
    base_ref_name: str = ""
    head_ref_name: str = ""
    head_repository: _Named | None = None
    head_repository_owner: _Named | None = None
    latest_reviews: list[_Comment] | None = None
    reviews: list[_Comment] | None = None
    comments: list[_Comment] | None = None

    @property
    def checks(self) -> list[_Check]:
        """The latest run of each."""
        runs = sorted(
            self.status_check_rollup or [],
            key=lambda check: (check.outcome is Checks.PENDING, check.started_at),
        )
        return list({check.title: check for check in runs}.values())

    @property
    def request(self) -> PullRequest:
        outcomes = {check.outcome for check in self.checks}
        # There is a decision only where the base's rules ask for reviews.
        said = (
            [self.review_decision]
            if self.review_decision
            else [each.state for each in self.latest_reviews or []]
        )
        decision = next(
            (each for each in ("CHANGES_REQUESTED", "REVIEW_REQUIRED", "APPROVED") if each in said), ""
        )
        return PullRequest(
            url=link(self.url),
            number=self.number,
            state=_STATES.get(self.state, PullState.OPEN),
            draft=self.is_draft,
            checks=next(
                (each for each in (Checks.FAILED, Checks.PENDING, Checks.PASSED) if each in outcomes), None
            ),
            review=_DECISIONS.get(decision),
        )


class _Page(_Object):
    has_next_page: bool = False
    end_cursor: str | None = None


class _Nodes(_Object, Generic[T]):
    nodes: list[T]
    page_info: _Page = field(default_factory=_Page)


class _Thread(_Object):
    comments: _Nodes[_Comment]
    is_resolved: bool = False
    path: str = ""
    line: int | None = None


class GitHub(Forge):
    HEAD_REF = "refs/pull/{}/head"
    HOST_VARIABLE = "GH_HOST"

    def find(self, head: Project, branch: str) -> int | None:
        query = (f"--head={branch}", "--state=open", "--limit=100", f"--json=number,{_HEAD}")
        found = self.ask(list[_Pull], "pr", "list", self._repo, *query)
        return next((pull.number for pull in found if head.is_same(self._head_of(pull))), None)

    def create(self, head: Project, branch: str, base: str, title: str, body: str) -> PullRequest:
        source = branch if head.is_same(self.project) else f"{head.path.partition('/')[0]}:{branch}"
        options = (f"--head={source}", f"--base={base}", f"--title={title}", "--body-file=-")
        found = re.search(
            r"https?://\S+/pull/([0-9]{1,18})", self.call("pr", "create", self._repo, *options, input=body)
        )
        if not found:
            raise UserError("gh printed no link to it.")
        return PullRequest(url=link(found[0]), number=int(found[1]))

    def status(self, number: int) -> PullRequest:
        return self._view(number, "reviewDecision,latestReviews,statusCheckRollup").request

    def branches(self, number: int) -> Branches:
        pull = self._view(number, f"baseRefName,{_HEAD}")
        return Branches(pull.request, pull.base_ref_name, pull.head_ref_name, self._head_of(pull))

    def feedback(self, number: int) -> Iterator[Item]:
        pull = self._view(number, "statusCheckRollup,reviews,comments")
        for check in pull.checks:
            if check.outcome is Checks.FAILED:
                url = check.details_url or check.target_url
                name = f"check {check.title} {check.started_at} {url}"
                yield Item(name, f"Failed check: {check.title}", partial(self._log, url), is_log=True)
        yield from _items(pull.reviews or [], "Review by {}")
        for thread in self._threads(number):
            if not thread.is_resolved:
                place = f"{thread.path}:{thread.line}" if thread.line else thread.path
                yield from _items(thread.comments.nodes, "Comment by {}", f" on {place}")
        yield from _items(pull.comments or [], "Comment by {}")

    @property
    def _repo(self) -> str:
        return f"--repo={self.project.host}/{self.project.path}"

    def _view(self, number: int, fields: str) -> _Pull:
        return self.ask(
            _Pull, "pr", "view", str(number), self._repo, f"--json=number,url,state,isDraft,{fields}"
        )

    def _head_of(self, pull: _Pull) -> Project | None:
        owner, repository = pull.head_repository_owner, pull.head_repository
        if not (owner and owner.login and repository and repository.name):
            return None
        return replace(self.project, path=f"{owner.login}/{repository.name}")

    def _threads(self, number: int) -> Iterator[_Thread]:
        owner, _, name = self.project.path.partition("/")
        query = ["api", "graphql", "-f", f"query={_THREADS}", "-f", f"owner={owner}", "-f", f"name={name}"]
        query += ["-F", f"number={number}", "--jq=.data.repository.pullRequest.reviewThreads"]
        after: list[str] = []
        for _ in range(10):
            page = self.ask(_Nodes[_Thread], *query, *after)
            yield from page.nodes
            if not page.page_info.has_next_page:
                return
            after = ["-f", f"after={page.page_info.end_cursor}"]

    def _log(self, url: str) -> str:
        """Only GitHub's own jobs have one. It ends with the last error: what follows is tidying up."""
        job = re.search(r"/actions/runs/[0-9]+/jobs?/([0-9]+)", url)
        if not job:
            return f"Its log is at {url}" if url else "It has no log."
        # Later versions print no colour codes without this option, and earlier ones do not know it.
        option = "--allow-escape-sequences"
        options = [option] if option in self.call("api", "--help") else []
        log = self.call("api", *options, f"repos/{self.project.path}/actions/jobs/{job[1]}/logs")
        last_error = log.rfind("##[error]")
        end = log.find("\n", last_error) if last_error >= 0 else -1
        return re.sub(
            r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", "", (log[:end] if end >= 0 else log)[-100_000:]
        )


def _items(comments: list[_Comment], kind: str, place: str = "") -> Iterator[Item]:
    for comment in comments:
        if (
            comment.body.strip()
            and comment.state not in ("PENDING", "DISMISSED")
            and not comment.is_minimized
        ):
            author = (comment.author and comment.author.login) or "ghost"
            yield Item(comment.id, kind.format(author) + place, partial(str, comment.body))
