from functools import partial

import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.evidence import Evidence
from agentdeck.api.groups import compare_files, group_of
from agentdeck.api.review import Review
from agentdeck.api.text import shorten
from agentdeck.api.usage import Usage, describe_figures
from agentdeck.api.work import FileChange, describe_work, storable
from agentdeck.cli.arguments import (
    agent_named,
    for_each_agent,
    json_option,
    name_argument,
    names_argument,
)
from agentdeck.cli.output import print_json, print_table, say
from agentdeck.cli.review import files_fields
from agentdeck.cli.trash import remove_and_say
from agentdeck.client import connect

_CELL = 40


def _group(agent: Agent, advice: str) -> list[Agent]:
    members = group_of(agent, connect().list_agents().agents)
    if len(members) < 2:
        raise UserError(f"No other agent has the task of {agent.label}. {advice}")
    return members


@click.command()
@names_argument
@click.option("--check", "run_first", is_flag=True, help="First run `worktree.check` on the work of each.")
@json_option
def compare(names: tuple[str, ...], run_first: bool, as_json: bool) -> None:
    """Show agents' changes and evidence side by side. One NAME stands for all that have its task.

    \b
    Examples:
      agentdeck compare flaky-claude --check
      agentdeck compare refunds refunds-2
    """
    machine, agents = connect(), list({agent.key: agent for agent in map(agent_named, names)}.values())
    if len(agents) == 1:
        agents = _group(agents[0], "Name the agents to compare it with.")
    for agent in agents if run_first else ():
        say(f"Checking {agent.label}…")
        machine.run_check(agent, machine.review(agent), lambda _: None)
    reviews, evidence = list[Review](), list[Evidence]()
    for agent in agents:
        reviews.append(machine.review(agent))
        evidence.append(machine.evidence(agent, reviews[-1]))
    if as_json:
        print_json(list(map(_fields, agents, reviews, evidence)))
        return
    columns = list(map(_facts, agents, reviews, evidence))
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "-") for column in columns), ""] for label in labels]
    files = [
        [storable(file.path), *map(_change_words, file.changes), "the same" if file.is_same else ""]
        for file in compare_files(reviews)
    ]
    gap = [[""] * (len(agents) + 2)] if files else []
    print_table(("", *(agent.label for agent in agents), ""), [*rows, *gap, *files])


def _fields(agent: Agent, review: Review, evidence: Evidence) -> dict[str, object]:
    return {"name": agent.record.name, "files": files_fields(agent, review), "evidence": evidence}


def _facts(agent: Agent, review: Review, evidence: Evidence) -> dict[str, str]:
    """By label."""
    record, status, cut = agent.record, agent.status, partial(shorten, limit=_CELL)
    facts = {
        "agent": " ".join(filter(None, (record.program, status.usage.model or record.model))),
        "state": str(status.state),
        "changes": cut(describe_work(review.in_brief()) or "none"),
    }
    if status.usage != Usage():
        facts["usage"] = describe_figures(status.usage)
    if status.last_answer:
        facts["last answer"] = cut(" ".join(status.last_answer.split()))
    if check := evidence.check:
        facts["your check"] = _outcome(check.exit_code, True, evidence.changed_since_check)
    for run in evidence.runs:
        facts[cut(f"ran {run.title}")] = _outcome(run.exit_code, run.ended, run.changed_since)
    if evidence.hosts:
        facts["reached"] = cut(", ".join(evidence.hosts))
    if evidence.paths:
        facts["granted"] = cut(", ".join(evidence.paths))
    return facts


def _outcome(exit_code: int | None, ended: bool, changed: int) -> str:
    how = "running" if not ended else "ended" if exit_code is None else f"exited {exit_code}"
    return f"{how}, {changed} changed since" if changed else how


def _change_words(change: FileChange | None) -> str:
    if not change:
        return "-"
    counts = "" if change.added is None else f"+{change.added} -{change.removed}"
    words = (
        counts,
        change.status.removeprefix("modified") if counts else change.status,
        change.risks() and "RISKY",
    )
    return " ".join(filter(None, words))


@click.command()
@name_argument
def keep(name: str) -> None:
    """Keep one of the agents that have one task, and move the others to the trash.

    \b
    Example:
      agentdeck keep flaky-claude
    """
    kept = agent_named(name)
    others = [agent for agent in _group(kept, "Nothing was removed.") if agent.key != kept.key]
    for_each_agent(others, lambda agent: remove_and_say(agent, agent.label))
