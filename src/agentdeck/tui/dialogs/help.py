"""Every key, as it is bound now."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from agentdeck.api.agent import State
from agentdeck.tui.dialogs.base import ReadingDialog
from agentdeck.tui.engine.drawing import Line, fit, flow, wrap
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.keys.keymap import show_key
from agentdeck.tui.theme.labels import SHAPES
from agentdeck.tui.theme.styles import bold

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_COLUMN_WIDTH = 48


class HelpDialog(ReadingDialog):
    WIDTH = 2 * _COLUMN_WIDTH + 8

    def __init__(self, deck: "Dashboard") -> None:
        super().__init__(deck, "Help")
        own = deck.keyboard_owner.key_groups
        self._groups = [*own, *(group for group in Group if group not in own)]

    def _section(self, group: Group) -> list[Line]:
        look, entries = self.look, self.deck.settings.keymap.help(group, with_prefix=True)
        key_width = max(10, *(len(entry.keys) for entry in entries))
        lines: list[Line] = [
            [(f"{entry.keys:<{key_width}} ", bold(look.accent)), (entry.title, look.text)]
            for entry in entries
        ]
        return [(), [(group.value, look.strong)], *lines]

    def text(self, width: int) -> Sequence[Line]:
        look, name = self.look, self.deck.settings.keymap.prefix
        prefix = name if show_key(name) == name else f"{show_key(name)} ({name})"
        lines: list[Line] = [
            *wrap(
                f"Every key goes to the agent, except {prefix}. Press it twice to send it on.",
                look.text,
                width,
            )
        ]
        shapes = [[(SHAPES[state], look.text), (f" {state}", look.muted)] for state in State]
        marks = {"?": " a guess", "⚑": " risky files", "≠": " would conflict"}
        shapes += [[(mark, look.text), (meaning, look.muted)] for mark, meaning in marks.items()]
        lines += flow(shapes, width, gap=2)
        sections = [self._section(group) for group in self._groups]
        if width < 2 * _COLUMN_WIDTH:
            return [*lines, *(line for section in sections for line in section)]
        columns: list[list[Line]] = [[], []]
        for section in sections:
            min(columns, key=len).extend(section)
        return [
            *lines,
            *([*fit(left, width // 2), *right] for left, right in zip_longest(*columns, fillvalue=())),
        ]
