"""This machine, where it is not Linux. It has repositories and settings, but no agents."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.api.text import printable
from agentdeck.api.trash import Trash
from agentdeck.system.platform import require_linux

_PORTABLE = (
    *("list_agents", "find_agent", "subscribe", "clock", "set_colors"),
    *("offer", "agent_version", "names_for", "complete", "trust"),
)


class WithoutAgents:
    def __init__(self, here: Machine) -> None:
        self._here = here

    def __getattr__(self, method: str) -> Callable[..., Any]:
        found: Callable[..., Any] = getattr(self._here, method)
        return found if method in _PORTABLE else lambda *_, **__: require_linux()

    def list_trashed(self) -> list[Agent]:
        return []

    def tidy_trash(self, *, early: bool = False) -> Trash:
        return Trash([], [], [])

    def find_trashed(self, reference: str, directory: Path, older: int = 0) -> Agent:
        raise UserError(f'The trash has no agent "{printable(reference)}".')

    restore = find_trashed
