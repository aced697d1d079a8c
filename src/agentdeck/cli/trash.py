import os
import sys
import time
from pathlib import Path

import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import DamagedAgent
from agentdeck.api.text import format_duration, format_size
from agentdeck.api.trash import Trashed
from agentdeck.api.work import name_list
from agentdeck.cli.arguments import agent_named, for_each_agent, json_option, names_argument, names_starting
from agentdeck.cli.output import here, print_json, print_table, say
from agentdeck.client import connect

_NAMED = 8  # losses in a row of the list


@click.command()
@names_argument
def rm(names: tuple[str, ...]) -> None:
    """Stop agents, and move them and all their work to the trash.

    \b
    Example:
      agentdeck rm refunds search
    """
    references = {}

    def find(name: str) -> Agent:
        try:
            agent = agent_named(name)
        except DamagedAgent:
            agent = connect().find_agent(name, Path(os.curdir), salvage=True)
            say(f"{agent.record.name}'s record was damaged, so it will come back as a shell.")
        references[agent.key] = name
        return agent

    for_each_agent(map(find, names), lambda agent: remove_and_say(agent, references[agent.key]))


def remove_and_say(agent: Agent, reference: str) -> None:
    removed = connect().remove(agent)
    if removed.trashed:
        say(f"Moved {agent.record.name} to the trash. `agentdeck restore {reference}` brings it back.")
        if removed.worktree_stays:
            say(f"Its worktree {agent.record.worktree} stays where it is.")


def _complete_trashed(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return names_starting(typed, connect().list_trashed())


_older_option = click.option(
    "--older", count=True, help="Not the last one of that name, but the one before. Repeat for more."
)


@click.command()
@click.argument("name", shell_complete=_complete_trashed)
@_older_option
def restore(name: str, older: int) -> None:
    """Bring a removed agent back from the trash, stopped.

    \b
    Examples:
      agentdeck restore refunds
      agentdeck restore refunds --older
    """
    agent = connect().restore(name, here(), older)
    record = agent.record
    place = f"{record.worktree} on {agent.machine}" if agent.machine else record.worktree
    if record.branch is None:
        say(f"What {record.name} left is now in {place}.")
    elif record.worktree:
        say(f"Restored {record.name}: branch {record.branch}, worktree {place}.")
    else:
        say(f"Restored the saved work of {agent.label}: branch {record.branch}, with no worktree.")


@click.command()
@json_option
@click.option("--clear-landed", is_flag=True, help="First delete those that would expire, without waiting.")
@click.option(
    "--delete", "name", metavar="NAME", shell_complete=_complete_trashed, help="Delete one for good."
)
@click.option("--force", is_flag=True, help="With --delete: even if work is lost.")
@_older_option
def trash(as_json: bool, clear_landed: bool, name: str | None, force: bool, older: int) -> None:
    """List the removed agents, the space that they take, and what keeps each.

    \b
    Examples:
      agentdeck trash
      agentdeck trash --clear-landed
      agentdeck trash --delete refunds
    """
    if name is not None:
        agent = connect().find_trashed(name, here(), older)
        losses = connect().delete_trashed(agent, None if force else [])
        say(f"Deleted {agent.record.name} for good" + (f", with: {name_list(losses)}." if losses else "."))
        if not (as_json or clear_landed):
            return
    elif force or older:
        raise click.UsageError(f"--{'force' if force else 'older'} goes with --delete NAME.")
    deleted, found, problems = connect().tidy_trash(early=clear_landed)
    for agent in deleted:
        why = "No work was lost." if agent.record.branch else "What it left had expired."
        say(f"Deleted {agent.record.name}. {why}")
    for problem in problems:
        say(problem.text)
    if as_json:
        print_json(list(map(_fields, found)))
    elif found:
        print_table(("NAME", "REPO", "REMOVED", "SIZE", ""), map(_row, found))
        sys.stdout.flush()
        say(f"The trash takes {format_size(sum(each.size for each in found))}.")
        if any(each.losses for each in found):
            say("What is kept never expires. `agentdeck trash --delete NAME` deletes one for good.")
    elif not problems:
        say("The trash is empty.")


def _fields(item: Trashed) -> dict[str, object]:
    record = item.agent.record
    place = {"name": record.name, "repo": record.repo, "removed": item.agent.status.since}
    return {
        **place,
        "size": item.size,
        "landed": item.landed,
        "expires": item.expires,
        "kept_for": item.losses,
    }


def _row(item: Trashed) -> tuple[str, ...]:
    record, now = item.agent.record, time.time()
    fate = f"expires in {format_duration(item.expires - now)}" if item.expires else "kept"
    if item.losses:
        fate = f"kept for: {name_list(item.losses, _NAMED)}"
    elif record.branch is None:
        fate = f"{item.agent.status.message}; {fate}"
    return (
        record.name,
        record.repo_name,
        f"{format_duration(now - item.agent.status.since)} ago",
        format_size(item.size),
        f"landed, {fate}" if item.landed else fate,
    )
