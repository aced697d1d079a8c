"""Takes the place of a forgotten machine, for as long as stand-ins hold the work of its agents."""

from collections.abc import Callable, Iterator
from typing import NoReturn, cast

from agentdeck.api.agent import Agent, Listing
from agentdeck.api.errors import ErrorCode, Problem
from agentdeck.api.machine import Machine, Progress
from agentdeck.api.tasks import NewAgent
from agentdeck.api.trash import Trash
from agentdeck.client.away import Away


class _Nowhere:
    def __init__(self, name: str) -> None:
        self._name = name

    def list_agents(self) -> Listing:
        return Listing([], [])

    def list_trashed(self) -> list[Agent]:
        return []

    def tidy_trash(self, *, early: bool = False) -> Trash:
        return Trash([], [], [])

    def __getattr__(self, method: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            text = f"{self._name} is no longer one of your machines. `agentdeck machine add` adds it again."
            raise Problem(ErrorCode.UNREACHABLE, text).as_error()

        return refuse


class _Forgotten(Away):
    def create(self, requests: list[NewAgent], progress: Progress) -> Iterator[Agent]:
        """Refuses at once. A start would first move the work of a namesake to the trash."""
        return self.far.create(requests, progress)


def forgotten(name: str) -> Machine:
    return cast(Machine, _Forgotten(name, cast(Machine, _Nowhere(name))))
