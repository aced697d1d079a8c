"""Parameters that several commands share, and the agents that they stand for."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import THIS_MACHINE
from agentdeck.cli.output import say
from agentdeck.client import connect


def agent_named(name: str) -> Agent:
    return connect().find_agent(name, Path(os.curdir))


def all_agents() -> list[Agent]:
    """A script would rather wait for a slow machine than act on its last states."""
    agents, problems = connect().list_promptly() if sys.stdout.isatty() else connect().list_agents()
    for problem in problems:
        say(problem.text)
    return agents


def for_each_agent(agents: Iterable[Agent], act: Callable[[Agent], object]) -> None:
    """One that fails holds up no other. One that is named twice counts once."""
    failures, distinct = [], {agent.key: agent for agent in agents}
    for agent in distinct.values():
        try:
            act(agent)
        except UserError as error:
            if len(distinct) == 1:
                raise
            failures.append(f"{agent.label}: {error}")
    if failures:
        raise UserError("\n".join(failures))


def complete_name(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return names_starting(typed, connect().recall_agents())


def names_starting(typed: str, agents: Sequence[Agent]) -> list[str]:
    """`REPO/NAME` is offered where repositories share a name, or where no name alone fits.

    `NAME@MACHINE` is offered where machines share one, or once the `@` is typed.
    """
    machines: dict[str, set[str | None]] = {}
    for agent in agents:
        machines.setdefault(agent.record.name, set()).add(agent.machine)

    def spelled(agent: Agent) -> str:
        name = agent.record.name
        return f"{name}@{agent.machine or THIS_MACHINE}" if "@" in typed or len(machines[name]) > 1 else name

    places = {(agent.record.repo_name, spelled(agent)) for agent in agents}
    names = [name for _, name in places]
    alone = {name for name in names if name.startswith(typed)}
    with_repo = {f"{repo}/{name}" for repo, name in places if not alone or names.count(name) > 1}
    return sorted(alone) + sorted(each for each in with_repo if each.startswith(typed))


def complete_list(typed: str, words: Iterable[str]) -> list[str]:
    """For the last word of a list with commas."""
    *earlier, last = typed.split(",")
    return [",".join((*earlier, word)) for word in words if word.startswith(last) and word not in earlier]


name_argument = click.argument("name", shell_complete=complete_name)
names_argument = click.argument(
    "names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_name
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
