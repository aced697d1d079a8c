"""Tells the user here that an agent on another machine needs them, as its runner would if it were here."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from agentdeck.api.agent import Agent
from agentdeck.api.attention import describe_need
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.events import Alerted
from agentdeck.system.throttle import RateLimit


class Alerts:
    """Of one machine, which must not be able to start the user's command without end."""

    def __init__(self, tell: Callable[[str, Message], None]) -> None:
        self._tell = tell
        self._limit = RateLimit(burst=20, gap=2)

    def give(self, agent: Agent) -> None:
        from agentdeck.config.load import load_config
        from agentdeck.config.notifications import describe, notify

        if self._limit.delay() or not describe_need(agent.status):
            return
        self._limit.take_turn()
        self._tell(agent.key, Alerted(agent.key, *describe(agent)))
        with suppress(UserError, OSError):  # the dashboard says what is wrong with the settings
            notify(agent, load_config(None).notify, attached=True)

    def catch_up(self, before: Mapping[str, Agent], agents: Iterable[Agent]) -> None:
        """For what came up while the link was down."""
        for agent in agents:
            known = before.get(agent.key)
            if not known or describe_need(known.status) != describe_need(agent.status):
                self.give(agent)
