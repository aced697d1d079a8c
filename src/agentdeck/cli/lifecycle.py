from concurrent.futures import ThreadPoolExecutor

import click

from agentdeck.api.agent import Agent, State
from agentdeck.api.recap import was_interrupted
from agentdeck.cli.arguments import agent_named, all_agents, complete_name, for_each_agent, names_argument
from agentdeck.cli.output import say
from agentdeck.client import connect

_AT_ONCE = 4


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
    if name:
        report(connect().resume(agent_named(name)))
        return
    agents = list(filter(was_interrupted if interrupted else _is_stopped, all_agents()))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        starts = {agent.key: pool.submit(connect().resume, agent) for agent in agents}
        for_each_agent(agents, lambda agent: report(starts[agent.key].result()))
    if not agents:
        say("No agent was interrupted." if interrupted else "No agent is stopped.")


def _is_stopped(agent: Agent) -> bool:
    """Neither one that exited by itself, nor a `run`."""
    return agent.status.state is State.STOPPED and agent.record.branch is not None
