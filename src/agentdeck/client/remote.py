"""Another machine, as the client knows it. All that it says is untrusted."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, cast

from msgspec.structs import replace

from agentdeck.api.agent import Agent, Listing
from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.fleet import Address, MachineState, Reach
from agentdeck.api.machine import Machine
from agentdeck.client import registry, translation
from agentdeck.client.away import Away
from agentdeck.client.line import Line
from agentdeck.client.ssh import serve_command
from agentdeck.link import calls


class RemoteMachine:
    """Has every method of `Machine`, each as a call on a channel of its own."""

    def __init__(self, name: str, address: Address, *, may_ask: bool = False) -> None:
        self.name = name
        self.address = address
        self._heard = registry.recall(name)
        self.line = Line(
            partial(serve_command, address, may_ask=may_ask), may_ask=may_ask, ahead=self._heard.ahead
        )

    @cached_property
    def machine(self) -> Machine:
        return cast(Machine, Away(self.name, cast(Machine, self)))

    @property
    def state(self) -> MachineState:
        return MachineState(self.name, self.address, self.line.reach, self.line.reason)

    def inward(self, value: Any, shape: Any) -> Any:
        return translation.translate(value, shape, translation.inward(self.name, self.line.ahead))

    def outward(self, value: Any, shape: Any) -> Any:
        return translation.translate(value, shape, translation.outward(self.name, self.line.ahead))

    def list_agents(self) -> Listing:
        listing: Listing = self._call("list_agents")
        self.remember(listing.agents)
        return listing

    def remember(self, agents: list[Agent]) -> None:
        heard = registry.LastHeard(agents, self.line.ahead)
        if heard != self._heard:
            self._heard = heard
            with suppress(OSError):
                registry.remember(self.name, heard)

    def last_heard(self) -> list[Agent]:
        return [replace(agent, stale=True) for agent in self._heard.agents]

    def trouble(self) -> Problem:
        """For when it has not answered."""
        if self.line.reach is Reach.DOWN:
            return Problem(ErrorCode.UNREACHABLE, f"{self.name} is down. {self.line.reason}")
        return Problem(ErrorCode.UNREACHABLE, f"{self.name} is slow to answer.")

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(Machine, method)
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object, **options: object) -> Any:
        try:
            channel = self.line.channel()
        except UserError as error:
            raise Problem(error.code, f"{self.name} cannot be reached. {error}").as_error() from None
        types = calls.types_of(method)
        named = calls.name_arguments(method, *arguments, **options)
        theirs = {
            name: value if callable(value) else self.outward(value, types[name])
            for name, value in named.items()
        }
        return self.inward(calls.call(channel, method, **theirs), types["return"])
