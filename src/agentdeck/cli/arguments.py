"""Parameters that several commands share."""

import os
from pathlib import Path

import click

from agentdeck.deck.lookup import find_agent
from agentdeck.model.agent import Agent
from agentdeck.store.agent_dir import list_agents


def agent_named(name: str) -> Agent:
    return find_agent(name, Path(os.curdir))


def complete_name(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return sorted({agent.record.name for agent in list_agents()[0] if agent.record.name.startswith(typed)})


name_argument = click.argument("name", shell_complete=complete_name)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
