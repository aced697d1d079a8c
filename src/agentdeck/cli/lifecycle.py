import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.cli.arguments import agent_named, complete_name, name_argument
from agentdeck.cli.output import say
from agentdeck.client import connect


@click.command()
@name_argument
def stop(name: str) -> None:
    """End an agent and all that it started. Its work stays.

    \b
    Example:
      agentdeck stop refunds
    """
    connect().stop(agent_named(name))


@click.command()
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--all", "everything", is_flag=True, help="Every stopped agent, in all repositories.")
def resume(name: str | None, everything: bool) -> None:
    """Continue an agent's conversation, in the same worktree. A plain command runs again.

    \b
    Examples:
      agentdeck resume refunds
      agentdeck resume --all
    """

    def report(agent: Agent) -> None:
        for notice in agent.status.notices:
            say(notice)
        say(f"Resumed {agent.record.name}.")

    if everything == bool(name):
        raise click.UsageError("Give either a NAME or --all.")
    if name:
        report(connect().resume(agent_named(name)))
        return
    outcomes = connect().resume_stopped()
    for agent in (agent for agent, problem in outcomes if not problem):
        report(agent)
    if failures := [f"{agent.record.name}: {problem.text}" for agent, problem in outcomes if problem]:
        raise UserError("\n".join(("Some could not be resumed.", *failures)))
    if not outcomes:
        say("No agent is stopped.")
