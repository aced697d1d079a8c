import click

from agentdeck.cli.arguments import agent_named, name_argument
from agentdeck.cli.output import here, say
from agentdeck.deck.lifecycle import remove_agent, restore_agent, stop_agent


@click.command()
@name_argument
def stop(name: str) -> None:
    """End an agent and all that it started. Its work stays."""
    stop_agent(agent_named(name))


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
