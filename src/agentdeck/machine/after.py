"""Checks the agent that a new one is to start after."""

import dataclasses
from pathlib import Path

from agentdeck.api.agent import Agent, AgentRecord, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import NewAgent
from agentdeck.api.text import printable
from agentdeck.machine.lookup import find_agent, project_of
from agentdeck.machine.review.work import open_workspace


def follow_on(request: NewAgent, reference: str) -> tuple[NewAgent, Agent]:
    """The request with the other's base and repositories, so that the work of both lands in one place."""
    if request.base or request.pull_request:
        option = "--base" if request.base else "--pr"
        raise UserError(f"--after starts from the other agent's work, so it does not go with {option}.")
    other = find_agent(reference, request.directory)
    if Path(other.record.repo) != project_of(request.directory):
        raise UserError(f"{other.record.name} works on {printable(other.record.repo)}. Start this one there.")
    top = open_workspace(other).checkouts[0]
    base = top.base if top.base and top.repository_git.commit_of(top.base) else top.record.start
    named = {project_of(request.directory / Path(place).expanduser()) for place in request.with_repos}
    inherited = (Path(part.checkout) for part in other.record.others if Path(part.repo) not in named)
    return dataclasses.replace(request, base=base, with_repos=(*inherited, *request.with_repos)), other


def check_confinement(record: AgentRecord, other: Agent) -> None:
    if record.sandbox is Backend.NONE and other.record.sandbox is not Backend.NONE:
        raise UserError(
            f"The unreviewed work of {other.record.name} would run with no sandbox. Choose a sandbox."
        )
