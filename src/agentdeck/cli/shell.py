import sys

import click

from agentdeck.api.errors import NotRunning
from agentdeck.cli.arguments import agent_named, name_argument
from agentdeck.cli.execution import execute
from agentdeck.client import connect


@click.command()
@name_argument
@click.argument("command", nargs=-1)
def shell(name: str, command: tuple[str, ...]) -> None:
    """Open a shell, or run COMMAND, inside an agent's sandbox.

    \b
    Example:
      agentdeck shell refunds -- pytest -x
    """
    agent = agent_named(name)
    try:
        sys.exit(execute(connect().connect(agent.key), command, is_remote=bool(agent.machine)))
    except NotRunning:
        raise NotRunning(f"{agent.record.name} is not running.") from None
