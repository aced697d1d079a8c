"""The trash, as a list to restore and delete from."""

from collections.abc import Sequence
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.text import format_duration, format_size, printable
from agentdeck.api.trash import Trashed
from agentdeck.api.work import name_list
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.dialogs.questions import Confirmation
from agentdeck.tui.engine.drawing import Line, wrap
from agentdeck.tui.keys.actions import Group

_FATE_LINES = 3
_LEAST_HEIGHT = _FATE_LINES + 4  # with the search field, one agent and two rules


def open_trash(ctx: Context) -> None:
    key_count = ctx.input.key_count

    def offer(found: list[Trashed]) -> None:
        size = format_size(sum(each.size for each in found))
        if found and ctx.input.key_count == key_count:  # never take the keyboard from one who types
            ctx.open_dialog(TrashPicker(ctx, f"Trash, {size}", found[::-1]))
        else:
            ctx.inform(f"The trash takes {size}." if found else "The trash is empty.")

    ctx.jobs.run(lambda: ctx.machine.tidy_trash().kept, offer, label="Measuring the trash")


class TrashPicker(Picker):
    GROUPS = (Group.TRASH, Group.DIALOGS)

    def __init__(self, ctx: Context, heading: str, entries: Sequence[Trashed]) -> None:
        self._entries = {self._item(ctx, entry): entry for entry in entries}
        super().__init__(ctx, heading, list(self._entries))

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
        styles = self.styles
        fate = wrap(self._fate(self._entries[self.selection]), styles.muted, width - 4)
        if len(fate) > _FATE_LINES:
            fate[_FATE_LINES - 1 :] = [[("… and more", styles.muted)]]
        fate += [[]] * (_FATE_LINES - len(fate))  # so that the dialog keeps its size
        return [
            *super().body(width, height - _FATE_LINES - 1),
            [("─" * width, styles.border)],
            *([("  ", styles.text), *line] for line in fate),
        ]

    def do_delete_for_good(self) -> None:
        if not self.selection:
            return
        ctx, entry = self.ctx, self._entries[self.selection]
        name = entry.agent.record.name

        def deleted(_: list[str]) -> None:
            ctx.inform(f"Deleted {name} for good.")

        delete = partial(ctx.machine.delete_trashed, entry.agent, entry.losses)
        start = partial(ctx.jobs.run, delete, deleted, label=f"Deleting {name}")
        text = "This cannot be undone. " + ("You would lose:" if entry.losses else _cost(entry))
        losses = "\n".join(map(printable, entry.losses))
        ctx.close_dialog()
        ctx.open_dialog(Confirmation(ctx, f"Delete {name} for good?", text, "delete", start, losses))

    def _fate(self, entry: Trashed) -> str:
        if entry.losses:
            return f"Kept for: {name_list(entry.losses)}."
        if entry.agent.record.branch is None:
            return _cost(entry) + (
                f" Expires in {format_duration(entry.expires - self.ctx.now())}." if entry.expires else ""
            )
        if entry.expires is None:
            return "Deleting it would lose no work."
        return f"Expires in {format_duration(entry.expires - self.ctx.now())}. No work is lost then."

    @staticmethod
    def _item(ctx: Context, entry: Trashed) -> Item:
        record, age = entry.agent.record, format_duration(ctx.now() - entry.agent.status.since)
        facts = [
            record.repo_name,
            *(["landed"] if entry.landed else []),
            f"{age} ago",
            format_size(entry.size),
        ]
        return Item(f"Restore {record.name}", " · ".join(facts), partial(_restore, ctx, entry.agent))


def _cost(entry: Trashed) -> str:
    if entry.agent.record.branch is None:
        return f"This run {printable(entry.agent.status.message or 'left files')}."
    return "No work is lost."


def _restore(ctx: Context, agent: Agent) -> None:
    def restored(result: Agent) -> None:
        if result.record.branch is None:
            ctx.inform(f"What {result.record.name} left is now in {result.record.worktree}.")
        ctx.roster.rescan()

    label = f"Restoring {agent.record.name}"
    ctx.jobs.run(partial(ctx.machine.restore_trashed, agent), restored, label=label)
