"""The list of all that can put an entry on the card."""

from agentdeck.machine.card.agent_setup import agent_setup
from agentdeck.machine.card.project import Finder

FINDERS: list[Finder] = [agent_setup]
