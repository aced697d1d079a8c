import dataclasses
from collections.abc import Callable
from typing import Any

import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.review import Terms
from agentdeck.cli.arguments import agent_named, name_argument
from agentdeck.cli.output import say
from agentdeck.cli.review import offer_memory
from agentdeck.client import connect

_OPTIONS = (
    click.option("--squash", is_flag=True, help="Land it as one commit."),
    click.option("--accept-risky", is_flag=True, help="Also land the files that the review flags as risky."),
    click.option("--commit/--committed-only", default=None, help="Take uncommitted work along, or leave it."),
    click.option("-m", "--message", help="For the commit or the pull request that this makes."),
    click.option("-e", "--edit", is_flag=True, help="Change that message in your editor first."),
    click.option("--into", metavar="BRANCH", help="Its target. By default, the branch that it started from."),
    click.option("--no-verify", is_flag=True, help="Skip your git hooks."),
)


@dataclasses.dataclass
class _Options:
    squash: bool
    accept_risky: bool
    commit: bool | None
    message: str | None
    edit: bool
    into: str | None
    no_verify: bool


def _landing_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@name_argument
@_landing_options
@click.option("--pr", "pull_request", is_flag=True, help="Push it and open a pull request instead.")
def merge(name: str, pull_request: bool, **options: Any) -> None:
    """Land an agent's work, as you last reviewed it.

    \b
    Examples:
      agentdeck merge refunds --squash -m "Add partial refunds"
      agentdeck merge refunds --commit --pr --edit
    """
    agent = agent_named(name)
    terms = _terms(agent, _Options(**options), pull_request=pull_request)
    for sentence in connect().land(agent, terms, pull_request=pull_request):
        say(sentence)
    offer_memory(agent)


@click.command()
@name_argument
@_landing_options
def push(name: str, **options: Any) -> None:
    """Push an agent's branch, as you last reviewed it, and open no pull request.

    \b
    Example:
      agentdeck push refunds --commit
    """
    agent = agent_named(name)
    for sentence in connect().land(agent, _terms(agent, _Options(**options), pull_request=False), push=True):
        say(sentence)


def _terms(agent: Agent, options: _Options, *, pull_request: bool) -> Terms:
    text = _edited(agent, options, pull_request=pull_request) if options.edit else options.message
    return Terms(
        squash=options.squash,
        into=options.into,
        commit=options.commit,
        message=options.message if pull_request and not options.squash else text,
        description=text,
        verify=not options.no_verify,
        accepted=None if options.accept_risky else (),
    )


def _edited(agent: Agent, options: _Options, *, pull_request: bool) -> str:
    text = options.message
    if not text:
        machine, into = connect(), options.into
        review = machine.review(agent, into=into, committed_only=options.commit is False)
        ways = machine.ways_to_land(agent, review, into=into)
        text = (
            ways.description
            if pull_request
            else ways.squash_message
            if options.squash
            else ways.commit_message
        )
    edited = click.edit(f"{text}\n", require_save=False, extension=".md") or ""
    if not edited.strip():
        raise UserError("Nothing was changed: the message is empty.")
    return edited.strip()
