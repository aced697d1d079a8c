"""The list of all that can put an entry on the card."""

from agentdeck.machine.card.agent_setup import agent_setup
from agentdeck.machine.card.choices import find_own_prompts
from agentdeck.machine.card.other_repos import FOR_EACH_REPO, find_in_other_repos
from agentdeck.machine.card.project import Finder
from agentdeck.machine.card.tokens import find_withheld_tokens

FINDERS: list[Finder] = [
    *FOR_EACH_REPO,
    find_own_prompts,
    agent_setup,
    find_withheld_tokens,
    find_in_other_repos,
]
