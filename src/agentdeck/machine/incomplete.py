"""An agent whose `new` was killed before its worktree was ready. It has never run, and never can."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.git.locks import exclusive
from agentdeck.store.agent_dir import AgentDir, agents_dir
from agentdeck.system.files import make_private_dir


def mark_of(directory: AgentDir) -> Path:
    return directory.path / "half-made"


def is_half_made(directory: AgentDir) -> bool:
    """Also while its `new` is still at work."""
    if mark_of(directory).exists():
        return True
    return directory.path.is_dir() and not (directory.git.exists() or directory.sandbox.exists())


@contextmanager
def creating() -> Iterator[None]:
    """Lets one command at a time create an agent's directory, which looks abandoned until it is locked.

    It first clears what killed commands have left. Nothing else would, since no list shows those.
    """
    make_private_dir(agents_dir())
    with exclusive(agents_dir()):
        for directory in map(AgentDir, agents_dir().glob("[!.]*")):
            with suppress(OSError):
                if directory.is_remnant():
                    directory.delete()
        yield


def require_whole(agent: Agent) -> None:
    name = agent.record.name
    if agent.record.branch and is_half_made(AgentDir.for_key(agent.key)):
        raise UserError(
            f"{name} was cut short while it was being made."
            f" Repeat its `agentdeck new`, or run `agentdeck rm {name}`."
            if agent.status.state.ended
            else f"{name}'s worktree is still being made."
        )
