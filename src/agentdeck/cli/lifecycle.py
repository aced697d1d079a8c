import click

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.recap import was_interrupted
from agentdeck.cli.arguments import agent_named, complete_name, for_each_agent, names_argument
from agentdeck.cli.output import say
from agentdeck.client import connect


@click.command()
@names_argument
def stop(names: tuple[str, ...]) -> None:
    """End agents and all that they started. Their work stays.

    \b
    Example:
      agentdeck stop refunds search
    """
    for_each_agent(map(agent_named, names), connect().stop)


@click.command()
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--all", "everything", is_flag=True, help="Every stopped agent, in all repositories.")
@click.option("--interrupted", is_flag=True, help="Those that you have neither stopped yourself nor landed.")
def resume(name: str | None, everything: bool, interrupted: bool) -> None:
    """Continue an agent's conversation, in the same worktree. A plain command runs again.

    \b
    Examples:
      agentdeck resume refunds
      agentdeck resume --interrupted
    """

    def report(agent: Agent) -> None:
        for notice in agent.status.notices:
            say(notice)
        say(f"Resumed {agent.label}.")

    if everything + interrupted + bool(name) != 1:
        raise click.UsageError("Give either a NAME or --all, or else --interrupted.")
    if interrupted:
        agents = list(filter(was_interrupted, connect().list_agents().agents))
        for_each_agent(agents, lambda agent: report(connect().resume(agent)))
        if not agents:
            say("No agent was interrupted.")
        return
    if name:
        report(connect().resume(agent_named(name)))
        return
    outcomes = connect().resume_stopped()
    for agent in (agent for agent, problem in outcomes if not problem):
        report(agent)
    if failures := [f"{agent.label}: {problem.text}" for agent, problem in outcomes if problem]:
        raise UserError("\n".join(("Some could not be resumed.", *failures)))
    if not outcomes:
        say("No agent is stopped.")
