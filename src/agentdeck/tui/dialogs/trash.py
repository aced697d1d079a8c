"""The trash, as a list to restore and delete from."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.text import format_duration, format_size, printable
from agentdeck.api.trash import Trashed
from agentdeck.api.work import name_list
from agentdeck.machine.trash.expiry import delete_trashed, tidy_trash
from agentdeck.machine.trash.moves import restore_trashed
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.dialogs.questions import Confirmation
from agentdeck.tui.engine.drawing import Line, wrap
from agentdeck.tui.keys.actions import Group

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_FATE_LINES = 3
_LEAST_HEIGHT = _FATE_LINES + 4  # with the search field, one agent and two rules


def open_trash(deck: "Dashboard") -> None:
    key_count = deck.router.key_count

    def offer(found: list[Trashed]) -> None:
        size = format_size(sum(each.size for each in found))
        if found and deck.router.key_count == key_count:  # never take the keyboard from one who types
            deck.open_dialog(TrashPicker(deck, f"Trash, {size}", found[::-1]))
        else:
            deck.inform(f"The trash takes {size}." if found else "The trash is empty.")

    deck.jobs.run(lambda: tidy_trash()[1], offer, label="Measuring the trash")


class TrashPicker(Picker):
    GROUPS = (Group.TRASH, Group.DIALOGS)

    def __init__(self, deck: "Dashboard", heading: str, entries: Sequence[Trashed]) -> None:
        self._entries = {self._item(deck, entry): entry for entry in entries}
        super().__init__(deck, heading, list(self._entries))

    @property
    def key_groups(self) -> tuple[Group, ...]:
        return self.GROUPS

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept", "restore"), self.hint("delete_for_good"), self.hint("cancel")]

    def footer_actions(self) -> Sequence[str]:
        return "accept", "delete_for_good", "cancel"

    def body(self, width: int, height: int) -> Sequence[Line]:
        if not self.selection or height < _LEAST_HEIGHT:
            return super().body(width, height)
        look = self.look
        fate = wrap(self._fate(self._entries[self.selection]), look.muted, width - 4)
        if len(fate) > _FATE_LINES:
            fate[_FATE_LINES - 1 :] = [[("… and more", look.muted)]]
        fate += [[]] * (_FATE_LINES - len(fate))  # so that the dialog keeps its size
        return [
            *super().body(width, height - _FATE_LINES - 1),
            [("─" * width, look.border)],
            *([("  ", look.text), *line] for line in fate),
        ]

    def do_delete_for_good(self) -> None:
        if not self.selection:
            return
        deck, entry = self.deck, self._entries[self.selection]
        name = entry.agent.record.name

        def deleted(_: list[str]) -> None:
            deck.inform(f"Deleted {name} for good.")

        delete = partial(delete_trashed, entry.agent, entry.losses)
        start = partial(deck.jobs.run, delete, deleted, label=f"Deleting {name}")
        text = "This cannot be undone. " + ("You would lose:" if entry.losses else "No work is lost.")
        losses = "\n".join(map(printable, entry.losses))
        deck.close_dialog()
        deck.open_dialog(Confirmation(deck, f"Delete {name} for good?", text, "delete", start, losses))

    def _fate(self, entry: Trashed) -> str:
        if entry.losses:
            return f"Kept for: {name_list(entry.losses)}."
        if entry.expires is None:
            return "Deleting it would lose no work."
        return f"Expires in {format_duration(entry.expires - self.deck.now())}. No work is lost then."

    @staticmethod
    def _item(deck: "Dashboard", entry: Trashed) -> Item:
        record, age = entry.agent.record, format_duration(deck.now() - entry.agent.status.since)
        facts = [
            record.repo_name,
            *(["landed"] if entry.landed else []),
            f"{age} ago",
            format_size(entry.size),
        ]
        return Item(f"Restore {record.name}", " · ".join(facts), partial(_restore, deck, entry.agent))


def _restore(deck: "Dashboard", agent: Agent) -> None:
    label = f"Restoring {agent.record.name}"
    deck.jobs.run(partial(restore_trashed, agent), lambda _: deck.roster.rescan(), label=label)
