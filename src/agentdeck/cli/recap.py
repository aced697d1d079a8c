import textwrap
import time

import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.evidence import Evidence
from agentdeck.api.recap import (
    ENDINGS,
    Outcome,
    describe_blocked,
    describe_evidence,
    describe_outcome,
    describe_setbacks,
    in_order,
    outcome_of,
    was_interrupted,
)
from agentdeck.api.text import format_duration, printable
from agentdeck.api.work import describe_work
from agentdeck.cli.arguments import agent_named, all_agents, json_option, name_argument
from agentdeck.cli.listing import blocked_fields
from agentdeck.cli.output import print_json, say
from agentdeck.client import connect

_ANSWER_LINES = 8


@click.command()
@json_option
@click.option("--seen", is_flag=True, help='Then take the "blocked" marks away.')
def recap(as_json: bool, seen: bool) -> None:
    """Say what has become of each agent, the most pressing first.

    \b
    Example:
      agentdeck recap
    """
    agents = in_order(all_agents())
    if as_json:
        print_json(list(map(_fields, agents)))
    else:
        for agent in agents:
            _print(agent)
        if not agents:
            say("No agents.")
        if not seen and any(agent.status.blocked for agent in agents):
            say("`agentdeck unblock NAME` allows what it was blocked on, and tells it to try again.")
        if any(map(was_interrupted, agents)):
            say("`agentdeck resume --interrupted` resumes those that were running.")
    for agent in agents:
        if seen and agent.status.blocked and not agent.stale:
            connect().dismiss_blocked(agent)


@click.command()
@name_argument
def unblock(name: str) -> None:
    """Allow what an agent was blocked on, and tell it to try again.

    \b
    Example:
      agentdeck unblock refunds
    """
    agent = agent_named(name)
    connect().unblock(agent)
    for mark in agent.status.blocked:
        result = "That is allowed now" if mark.plain else "You will be asked about that again"
        say(f"It was {describe_blocked(mark)}. {result}.")
    say(f"{agent.label} is told to try again once it is at rest.")


def _evidence(agent: Agent) -> Evidence | None:
    if outcome_of(agent.status) is not Outcome.FINISHED or agent.record.branch is None or agent.stale:
        return None
    try:
        return connect().evidence(agent, connect().review(agent))
    except UserError as error:
        say(f"{agent.label}: {error}")
        return None


def _fields(agent: Agent) -> dict[str, object]:
    status, evidence = agent.status, _evidence(agent)
    return {
        "name": agent.record.name,
        "machine": agent.machine,
        "repo": agent.record.repo,
        "outcome": outcome_of(status),
        "since": status.since,
        "reasons": describe_outcome(status) + describe_setbacks(agent),
        "blocked": blocked_fields(status),
        "last_answer": status.last_answer,
        "evidence": [text for text, _ in describe_evidence(evidence)] if evidence else [],
    }


def _print(agent: Agent) -> None:
    status, outcome = agent.status, outcome_of(agent.status)
    facts: tuple[str, ...] = (agent.record.repo_name, f"{format_duration(time.time() - status.since)} ago")
    if agent.stale:
        facts += ("as last heard",)
    work = "" if outcome is Outcome.LANDED else describe_work(status.work)
    print(printable(f"{agent.label}: {outcome.words} ({', '.join(filter(None, (*facts, work)))})"))
    lines = describe_outcome(status) + describe_setbacks(agent)
    if status.last_answer and outcome in ENDINGS:
        said = [row for line in status.last_answer.split("\n") for row in textwrap.wrap(line, 100)]
        lines += [f"> {row}" for row in said[:_ANSWER_LINES]] + (["> …"] if said[_ANSWER_LINES:] else [])
    if evidence := _evidence(agent):
        lines += [text for text, _ in describe_evidence(evidence)]
    for line in lines:
        print(f"  {printable(line)}")
