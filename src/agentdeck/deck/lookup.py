"""Finds the agent that the user means."""

from collections.abc import Sequence
from pathlib import Path

from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable, shorten
from agentdeck.store.agent_dir import list_agents


def find_agent(reference: str, directory: Path) -> Agent:
    agents, problems = list_agents()
    if agent := choose(reference, agents, directory):
        return agent
    name = reference.rpartition("/")[2]
    if damage := [problem for problem in problems if f".{name}/" in problem]:
        raise UserError(damage[0])
    from difflib import get_close_matches

    guesses = get_close_matches(name, [agent.record.name for agent in agents], n=1)
    advice = f"Did you mean {guesses[0]}?" if guesses and guesses[0] != name else "`agentdeck ls` lists them."
    raise UserError(f'There is no agent "{printable(shorten(reference, 80))}". {advice}')


def choose(reference: str, agents: Sequence[Agent], directory: Path) -> Agent | None:
    """`NAME` means the one in the current repository first. `REPO/NAME` takes a repository's name or path."""
    repo, _, name = reference.rpartition("/")
    named = [agent for agent in agents if agent.record.name == name]
    if repo:
        named = [
            agent
            for agent in named
            if repo == agent.record.repo_name or agent.record.repo.endswith("/" + repo.lstrip("/"))
        ]
    if len(named) <= 1:
        return named[0] if named else None
    here = [agent for agent in named if Path(agent.record.repo) == project_of(directory)]
    if here:
        return here[0]
    alike = len({agent.record.repo_name for agent in named}) < len(named)
    options = [f"{agent.record.repo if alike else agent.record.repo_name}/{name}" for agent in named]
    raise UserError(f"Several agents are called {name}. Say which: {printable(', '.join(options))}.")


def project_of(directory: Path) -> Path:
    """The main checkout of the repository around it, or else the directory itself."""
    from agentdeck.git.repository import discover  # runs git, which an unambiguous name spares

    try:
        return discover(directory).root
    except UserError:
        return directory
