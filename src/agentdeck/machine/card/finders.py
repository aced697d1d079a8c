"""The list of all that can put an entry on the card."""

from agentdeck.machine.card.agent_setup import agent_setup
from agentdeck.machine.card.checkout import find_left_behind
from agentdeck.machine.card.choices import find_own_prompts, find_project_file
from agentdeck.machine.card.dependencies import find_dependencies
from agentdeck.machine.card.neighbours import find_neighbours
from agentdeck.machine.card.other_repos import find_in_other_repos
from agentdeck.machine.card.project import Finder
from agentdeck.machine.card.sources import find_indexes, find_remotes
from agentdeck.machine.card.tokens import find_withheld_tokens

FINDERS: list[Finder] = [
    find_project_file,
    find_left_behind,
    find_dependencies,
    find_neighbours,
    find_indexes,
    find_remotes,
    find_own_prompts,
    agent_setup,
    find_withheld_tokens,
    find_in_other_repos,
]
