"""Messages of a machine's one stream of events. `Machine.subscribe` opens it."""

from agentdeck.api.agent import Agent
from agentdeck.api.errors import Problem
from agentdeck.api.fleet import MachineState
from agentdeck.api.protocol.base import Message
from agentdeck.api.relative import Key


class AgentsListed(Message):
    """All agents, oldest first. It comes first, and again whenever one may have appeared, ended or gone."""

    agents: list[Agent]
    problems: list[Problem]
    connected: list[Key]  # the keys of those whose runners are being heard
    machines: tuple[MachineState, ...] = ()  # the other ones


class AgentChanged(Message):
    agent: Agent


class TraceGrew(Message):
    key: Key


class Alerted(Message):
    key: Key
    title: str
    body: str


class WorkTouched(Message):
    """An agent with no runner may have other changes than before. A running agent's status says so itself."""

    key: Key


# From the client.


class ClaimAlerts(Message):
    """Asks for `Alerted`. Of several clients, only the one that asked last gets them."""


class Rescan(Message):
    """Asks for `AgentsListed` now. The reply follows it."""


class WatchWork(Message):
    """Asks for `WorkTouched` about these agents, and no others."""

    keys: list[Key]
