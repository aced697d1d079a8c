"""Finds the agent that the user means."""

import os.path
from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import DamagedAgent, Problem, UserError
from agentdeck.api.text import printable, shorten
from agentdeck.store.agent_dir import AgentDir, agents_dir, list_agents
from agentdeck.system import paths


class DamagedRecord(DamagedAgent):
    def __init__(self, directory: AgentDir, problem: str) -> None:
        super().__init__(problem)
        self.directory = directory


def find_agent(reference: str, directory: Path) -> Agent:
    agents, problems = list_agents()
    agent, name = choose(reference, agents, directory), reference.rpartition("/")[2]
    damaged = damaged_named(reference, problems, agents_dir())
    if damaged and "/" not in reference:  # a namesake elsewhere must not stand in for it
        here = f"{paths.repo_key(project_of(directory))}.{name}"
        if own := [each for each in damaged if each[0].key == here]:
            raise DamagedRecord(*own[0])
    if agent:
        return agent
    if damaged:
        raise DamagedRecord(*damaged[0])
    from difflib import get_close_matches

    guesses = get_close_matches(name, [agent.record.name for agent in agents], n=1)
    advice = f"Did you mean {guesses[0]}?" if guesses and guesses[0] != name else "`agentdeck ls` lists them."
    raise UserError(f'There is no agent "{printable(shorten(reference, 80))}". {advice}')


def damaged_named(reference: str, problems: Sequence[Problem], parent: Path) -> list[tuple[AgentDir, str]]:
    """Each directory that `reference` may mean, with the sentence on its problem."""
    repo, _, name = reference.rpartition("/")
    label = paths.repo_key(Path(repo)).rpartition("-")[0] if repo and problems else ""
    found = []
    for problem in problems:
        key = problem.key or ""
        if key.split(".")[1:2] == [name] and key.startswith(label):
            found.append((AgentDir(parent / key), problem.text))
    return found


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


def choose_trashed(reference: str, trashed: Sequence[Agent], directory: Path, older: int) -> Agent | None:
    """The last one of that name in `trashed`, or the one `older` places before it."""
    by_name: dict[tuple[str, str], list[Agent]] = {}
    for agent in trashed:
        by_name.setdefault((agent.record.repo, agent.record.name), []).append(agent)
    if not (latest := choose(reference, [agents[-1] for agents in by_name.values()], directory)):
        return None
    namesakes = by_name[latest.record.repo, latest.record.name]
    if older >= len(namesakes):
        name = printable(latest.record.name)
        raise UserError(f"The trash has no {name} that old: it holds {len(namesakes)} of that name.")
    return namesakes[-1 - older]


def project_of(directory: Path) -> Path:
    """The main checkout of the repository around it, or else the directory itself."""
    from agentdeck.git.repository import discover  # runs git, which an unambiguous name spares

    directory = Path(os.path.expanduser(directory))
    try:
        return discover(directory).root
    except UserError:
        return directory
