"""GitLab, through `glab api`. Its `mr` commands want a checkout, and would push by themselves."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.pull_requests import Approval, Checks, PullRequest, PullState
from agentdeck.git.hosting.forge import Branches, Forge, Item, Project, link

T = TypeVar("T")

_STATES = {"merged": PullState.MERGED, "closed": PullState.CLOSED}
_OUTCOMES = {"success": Checks.PASSED, "failed": Checks.FAILED, "canceled": Checks.FAILED, "skipped": None}
_BLOCKS = {"requested_changes": Approval.CHANGES_REQUESTED, "not_approved": Approval.REQUIRED}
_PAGE, _PAGES = 100, 10
# GitLab carries out a line such as "/merge" in a description, with the user's rights.
_QUICK_ACTION = re.compile(r"(?m)^([ \t]*)(?=/\w+(?:\s|$))")
# Runners begin each line with a time and a stream. A `+` then says that it continues the line before.
_STAMP = r"\d{4}-\d\d-\d\dT[\d:.]+Z [0-9a-f]{2}[OE]"
_NOT_OUTPUT = re.compile(rf"(?m)\n{_STAMP}\+|^{_STAMP} |section_(?:start|end):\d+:\S+\r")


class _Project(Struct):
    id: int
    path_with_namespace: str


class _Pipeline(Struct):
    id: int
    status: str
    project_id: int | None = None
    web_url: str = ""


class _Request(Struct):
    iid: int
    web_url: str
    state: str
    source_branch: str
    target_branch: str
    target_project_id: int
    source_project_id: int | None = None
    draft: bool = False
    detailed_merge_status: str = ""
    head_pipeline: _Pipeline | None = None
    reviewers: list[object] | None = None

    @property
    def request(self) -> PullRequest:
        return PullRequest(
            url=link(self.web_url),
            number=self.iid,
            state=_STATES.get(self.state, PullState.OPEN),
            draft=self.draft,
            checks=_OUTCOMES.get(self.head_pipeline.status, Checks.PENDING) if self.head_pipeline else None,
            review=_BLOCKS.get(self.detailed_merge_status),
        )


class _Reviewer(Struct):
    state: str


class _Approvals(Struct):
    approved_by: list[object] | None = None
    approvals_left: int | None = None


class _Job(Struct):
    id: int
    name: str
    allow_failure: bool = False


class _User(Struct):
    username: str


class _Position(Struct):
    new_path: str | None = None
    new_line: int | None = None


class _Note(Struct):
    id: int
    body: str
    author: _User
    system: bool = False
    resolved: bool | None = None
    position: _Position | None = None


class _Discussion(Struct):
    notes: list[_Note]


class GitLab(Forge):
    HEAD_REF = "refs/merge-requests/{}/head"
    HOST_VARIABLE = "GITLAB_HOST"

    def find(self, head: Project, branch: str) -> int | None:
        query = urlencode({"state": "opened", "source_branch": branch, "per_page": _PAGE})
        found = self.ask(list[_Request], "api", f"{_at(self.project.path)}/merge_requests?{query}")
        return next((each.iid for each in found if head.is_same(self._head_of(each))), None)

    def create(self, head: Project, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields: dict[str, object] = {"source_branch": branch, "target_branch": base, "title": title}
        fields["description"] = _QUICK_ACTION.sub(r"\1\\", body.replace("\r", ""))
        # Without it, a fork's request goes to the project that it was forked from.
        fields["target_project_id"] = self.ask(_Project, "api", _at(self.project.path)).id
        post = ("api", "--method=POST", "--header=Content-Type: application/json", "--input=-")
        return self.ask(_Request, *post, f"{_at(head.path)}/merge_requests", input=json.dumps(fields)).request

    def status(self, number: int) -> PullRequest:
        found = self.ask(_Request, "api", self._request(number))
        request = found.request
        if request.review is Approval.CHANGES_REQUESTED or not request.is_open:
            return request
        # The merge status names only one obstacle, so a failed pipeline can hide what reviewers say.
        reviewers = self._pages(list[_Reviewer], f"{self._request(number)}/reviewers?")
        if found.reviewers and any(each.state == "requested_changes" for each in reviewers):
            return replace(request, review=Approval.CHANGES_REQUESTED)
        if request.review:
            return request
        approvals = self.ask(_Approvals, "api", f"{self._request(number)}/approvals")
        if approvals.approvals_left:
            return replace(request, review=Approval.REQUIRED)
        return replace(request, review=Approval.APPROVED if approvals.approved_by else None)

    def branches(self, number: int) -> Branches:
        found = self.ask(_Request, "api", self._request(number))
        return Branches(found.request, found.target_branch, found.source_branch, self._head_of(found))

    def feedback(self, number: int) -> Iterator[Item]:
        if pipeline := self.ask(_Request, "api", self._request(number)).head_pipeline:
            yield from self._failures(pipeline)
        for discussion in self._pages(list[_Discussion], f"{self._request(number)}/discussions?"):
            for note in discussion.notes:
                if not (note.system or note.resolved):
                    at = note.position or _Position()
                    place = ":".join(str(part) for part in (at.new_path, at.new_line) if part)
                    heading = f"Comment by {note.author.username}" + (f" on {place}" if place else "")
                    yield Item(f"note {note.id}", heading, partial(str, note.body))

    def _failures(self, pipeline: _Pipeline) -> Iterator[Item]:
        project = _at(str(pipeline.project_id or self.project.path))
        failed = self._pages(list[_Job], f"{project}/pipelines/{pipeline.id}/jobs?scope=failed&")
        jobs = [job for job in failed if not job.allow_failure]
        for job in jobs:
            log = partial(self._log, f"{project}/jobs/{job.id}")
            yield Item(f"job {job.id}", f"Failed job: {job.name}", log, is_log=True)
        if not jobs and pipeline.status == "failed":  # its file is invalid, or a pipeline below it failed
            yield Item(f"pipeline {pipeline.id}", "Failed pipeline", partial(str, f"See {pipeline.web_url}"))

    def _log(self, job: str) -> str:
        return _NOT_OUTPUT.sub("", self.call("api", f"{job}/trace")[-100_000:])

    def _request(self, number: int) -> str:
        return f"{_at(self.project.path)}/merge_requests/{number}"

    def _head_of(self, request: _Request) -> Project | None:
        if request.source_project_id in (None, request.target_project_id):
            return self.project if request.source_project_id else None
        source = self.ask(_Project, "api", _at(str(request.source_project_id)))
        return replace(self.project, path=source.path_with_namespace)

    def _pages(self, shape: type[list[T]], start: str) -> Iterator[T]:
        for number in range(1, _PAGES + 1):
            page = self.ask(shape, "api", f"{start}per_page={_PAGE}&page={number}")
            yield from page
            if len(page) < _PAGE:
                return


def _at(project: str) -> str:
    return f"projects/{quote(project, safe='')}"
