"""The list of all that can put an entry on the card."""

from agentdeck.machine.card.project import Finder

FINDERS: list[Finder] = []
