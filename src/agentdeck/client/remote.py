"""Another machine, as the client knows it. All that it says is untrusted."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, cast

from msgspec.structs import replace

from agentdeck.api.agent import Agent, Listing
from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.fleet import Address, MachineState, Reach
from agentdeck.api.machine import Machine, Progress
from agentdeck.api.vetting import check_room, size_of, vetted
from agentdeck.client import cluster, registry, translation
from agentdeck.client.away import Away
from agentdeck.client.line import Line
from agentdeck.client.ssh import serve_command
from agentdeck.link import calls

_LEAST_PATIENCE, _MOST_PATIENCE = 2.0, 10.0
_SLACK_SECONDS = 0.3


class RemoteMachine:
    """Has every method of `Machine`, each as a call on a channel of its own."""

    def __init__(self, name: str, address: Address, *, may_ask: bool = False) -> None:
        self.name = name
        self.address = address
        self._heard = registry.recall(name)
        over_ssh = partial(serve_command, address, may_ask=may_ask)
        command = partial(cluster.serve_command, name) if address.cluster else over_ssh
        self.line = Line(command, may_ask=may_ask, ahead=self._heard.ahead)

    @cached_property
    def machine(self) -> Machine:
        return cast(Machine, Away(self.name, cast(Machine, self), self._await_link))

    def _await_link(self, progress: Progress) -> None:
        """In a dashboard, a call fails at once without a link. A new task is worth the wait."""
        if self.line.listeners and self.line.reach in (Reach.CONNECTING, Reach.DOWN):
            progress(f"Connecting to {self.name}.")
            with suppress(UserError):  # the next call says why
                self.line.connect()

    @property
    def state(self) -> MachineState:
        return MachineState(self.name, self.address, self.line.reach, self.line.reason)

    def inward(self, value: Any, shape: Any) -> Any:
        return translation.translate(vetted(value), shape, translation.inward(self.name, self.line.ahead))

    def outward(self, value: Any, shape: Any) -> Any:
        return translation.translate(value, shape, translation.outward(self.name, self.line.ahead))

    def list_agents(self) -> Listing:
        listing: Listing = self._call("list_agents")
        check_room(sum(map(size_of, listing.agents)), len(listing.agents))
        self.remember(listing.agents)
        return listing

    def remember(self, agents: list[Agent]) -> None:
        seconds = self.line.connecting_seconds or self._heard.connecting_seconds
        self._store(registry.LastHeard(agents, self.line.ahead, seconds))

    def remember_silence(self, is_silent: bool) -> None:
        self._store(replace(self._heard, is_silent=is_silent))

    def _store(self, heard: registry.LastHeard) -> None:
        if heard != self._heard:
            self._heard = heard
            with suppress(OSError):
                registry.remember(self.name, heard)

    @property
    def patience(self) -> float:
        """For how long a list waits for it."""
        return min(_LEAST_PATIENCE + 3 * self._heard.connecting_seconds, _MOST_PATIENCE)

    @property
    def usual_connecting(self) -> float:
        """The seconds within which it connects, if it is as quick as the last time."""
        return min(_SLACK_SECONDS + 1.5 * self._heard.connecting_seconds, self.patience)

    @property
    def is_silent(self) -> bool:
        """Whether it would only keep a caller waiting."""
        return self.line.reach is Reach.SLOW or (self._heard.is_silent and self.line.reach is not Reach.UP)

    def last_heard(self) -> list[Agent]:
        return [replace(agent, stale=True) for agent in self._heard.agents]

    def trouble(self) -> Problem:
        """For when it has not answered."""
        if self.line.reach is Reach.DOWN:
            return Problem(ErrorCode.UNREACHABLE, f"{self.name} is down. {self.line.reason}")
        return Problem(ErrorCode.UNREACHABLE, f"{self.name} does not answer.")

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(Machine, method)
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object, **options: object) -> Any:
        types = calls.types_of(method)
        named = calls.name_arguments(method, *arguments, **options)
        try:
            channel = self.line.channel(perishable=calls.is_typing(method, named))
        except UserError as error:
            raise Problem(error.code, f"{self.name} cannot be reached. {error}").as_error() from None
        theirs = {
            name: value if callable(value) else self.outward(value, types[name])
            for name, value in named.items()
        }
        return self.inward(calls.call(channel, method, **theirs), types["return"])
