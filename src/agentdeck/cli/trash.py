import time

import click

from agentdeck.cli.arguments import agent_named, json_option, name_argument
from agentdeck.cli.output import here, print_json, print_table, say
from agentdeck.deck.trash import Trashed, expire, list_trash, remove_agent, restore_agent
from agentdeck.model.text import format_duration, format_size


@click.command()
@name_argument
def rm(name: str) -> None:
    """Stop an agent, and move it and all its work to the trash."""
    agent = agent_named(name)
    remove_agent(agent)
    if agent.record.branch:
        say(f"Moved {agent.record.name} to the trash. `agentdeck restore {name}` brings it back.")


@click.command()
@click.argument("name")
def restore(name: str) -> None:
    """Bring a removed agent back from the trash, stopped."""
    record = restore_agent(name, here()).record
    say(f"Restored {record.name}: branch {record.branch}, worktree {record.worktree}.")


@click.command()
@json_option
@click.option("--clear-landed", is_flag=True, help="First delete those whose work has all landed.")
def trash(as_json: bool, clear_landed: bool) -> None:
    """List the removed agents, and the space that they take."""
    for agent in expire(early=clear_landed):
        say(f"Deleted {agent.record.name}, whose work has landed.")
    found = list_trash()
    if as_json:
        print_json(list(map(_fields, found)))
    elif found:
        print_table(("NAME", "REPO", "REMOVED", "SIZE", ""), map(_row, found))
        say(f"The trash takes {format_size(sum(each.size for each in found))}.")
    else:
        say("The trash is empty.")


def _fields(item: Trashed) -> dict[str, object]:
    record = item.agent.record
    place = {"name": record.name, "repo": record.repo, "removed": item.agent.status.since}
    return {**place, "size": item.size, "landed": item.landed, "expires": item.expires}


def _row(item: Trashed) -> tuple[str, ...]:
    record, now = item.agent.record, time.time()
    fate = f"expires in {format_duration(item.expires - now)}" if item.expires else "kept"
    return (
        record.name,
        record.repo_name,
        f"{format_duration(now - item.agent.status.since)} ago",
        format_size(item.size),
        f"landed, {fate}" if item.landed else fate,
    )
