"""The trash, as a list to restore from."""

from functools import partial
from typing import TYPE_CHECKING

from agentdeck.deck.trash import Trashed, list_trash, restore_trashed
from agentdeck.model.agent import Agent
from agentdeck.model.text import format_duration, format_size
from agentdeck.tui.dialogs.picker import Item, Picker

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard


def open_trash(deck: "Dashboard") -> None:
    key_count = deck.router.key_count

    def restore(agent: Agent) -> None:
        label = f"Restoring {agent.record.name}"
        deck.jobs.run(partial(restore_trashed, agent), lambda _: deck.roster.rescan(), label=label)

    def item(each: Trashed) -> Item:
        record, age = each.agent.record, format_duration(deck.now() - each.agent.status.since)
        aside = f"{record.repo_name} · {'landed · ' * each.landed}{age} ago · {format_size(each.size)}"
        return Item(f"Restore {record.name}", aside, partial(restore, each.agent))

    def offer(found: list[Trashed]) -> None:
        size = format_size(sum(each.size for each in found))
        if found and deck.router.key_count == key_count:  # never take the keyboard from one who types
            deck.open_dialog(Picker(deck, f"Trash, {size}", [item(each) for each in reversed(found)]))
        else:
            deck.inform(f"The trash takes {size}." if found else "The trash is empty.")

    deck.jobs.run(list_trash, offer, label="Measuring the trash")
