"""Pushes an agent's reviewed work, and opens its pull request."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.pull_requests import PullRequest
from agentdeck.api.review import Review, about
from agentdeck.api.text import printable
from agentdeck.git.hosting.forge import Project
from agentdeck.git.hosting.projects import forge_of, is_installed, project_of
from agentdeck.git.merge.landing import Landing
from agentdeck.git.merge.messages import title_and_body
from agentdeck.git.merge.push import Push, Route
from agentdeck.git.review.target import default_target
from agentdeck.machine.review.pull_requests import follow
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.pull_request import read_followed


def publish(agent: Agent, landings: Sequence[Landing], *, pull_request: bool) -> list[tuple[Review, str]]:
    """For each repository, its review and what to say. All that can refuse here does so before any push."""
    publications, ready = [], []
    for landing in landings:
        with landing.explaining():
            publications.append(publication := _Publication(agent, landing, pull_request=pull_request))
            if publication.examine():
                publication.push.prepare()
                ready.append(publication)
    outcomes = {
        each: f"There is nothing to push: {each.push.review.base} has all of this work."
        for each in publications
    }
    if not ready:
        raise UserError(outcomes[publications[0]])
    for number, publication in enumerate(ready):
        try:
            with publication.landing.explaining():
                outcomes[publication] = publication.send()
        except UserError as error:
            done = [about(each.landing.reviewer.workspace.prefix, outcomes[each]) for each in ready[:number]]
            error.args = ("\n".join([*done, str(error)]),)
            raise
    return [(each.push.review, outcome) for each, outcome in outcomes.items()]


class _Publication:
    def __init__(self, agent: Agent, landing: Landing, *, pull_request: bool) -> None:
        self._directory = AgentDir.for_key(agent.key)
        self._is_main = str(landing.repo) == agent.record.repo
        self.landing, self._opens = landing, pull_request
        self.push = Push(landing)

    def examine(self) -> bool:
        """Whether there is anything to push. Raises if it may not be, and pushes nothing."""
        route = self.push.route
        if self._opens and not route.base:
            start = default_target(self.landing.checkout).name
            raise UserError(f"The agent started from {start}. Name the base with --into BRANCH.")
        if self._opens and route.base == route.head:
            raise UserError(
                f"{printable(route.head.name)} cannot be its own base. Name one with --into BRANCH."
            )
        return self.push.examine()

    def send(self) -> str:
        push, head = self.push, self.push.route.head
        push.send()
        name = printable(head.name)
        said = f"Pushed {name} to {head.place}." if push.moved else f"{name} on {head.place} is up to date."
        try:
            request = self._pull_request()
        except UserError as error:
            if self._opens:
                raise UserError(
                    " ".join([said, "No pull request was opened:", str(error), *push.links])
                ) from None
            request = None
        if request:
            return f"{said} Pull request: {request.url}"
        if self._opens:
            project = projects_of(push.route)[0]
            install = f"Install `{project.program}` to have its pull request opened too." if project else ""
            said += f" {install or 'Open its pull request on your forge.'}"
        return " ".join([said, *push.links])

    def _pull_request(self) -> PullRequest | None:
        route, terms = self.push.route, self.landing.terms
        project, source = projects_of(route)
        if not (project and source and is_installed(project)):
            return None
        forge = forge_of(project)
        if number := forge.find(source, route.head.name):
            request = forge.status(number)
            if self.push.moved:  # the forge may not have heard of the push yet
                request = replace(request, checks=None)
        elif self._opens and route.base:
            title, body = title_and_body(terms.description or terms.message or self.push.message)
            request = forge.create(source, route.head.name, route.base.name, title, body)
        else:
            return None
        followed = read_followed(self._directory.path)
        is_taken = followed.request and followed.request.is_open and Project(*followed.project) != project
        if self._is_main or not is_taken:
            with suppress(OSError):  # it is open, whatever a full disk says now
                follow(self._directory, project, request)
        return request


def projects_of(route: Route) -> tuple[Project | None, Project | None]:
    """The one that gets the pull request, and the one that has its branch. None unless on one known forge."""
    remotes = route.remotes
    project = project_of(remotes, route.base.remote if route.base else remotes.main_remote(None))
    source = project_of(remotes, route.head.remote, push=True)
    return (project, source) if project and source and project.host == source.host else (None, None)
