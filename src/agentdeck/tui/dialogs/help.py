"""Every key, as it is bound now."""

from collections.abc import Sequence
from itertools import zip_longest

from agentdeck.api.agent import State
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import ReadingDialog
from agentdeck.tui.engine.drawing import Line, fit, flow, wrap
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.keys.keymap import show_key
from agentdeck.tui.theme.labels import SHAPES

_COLUMN_WIDTH = 48


class HelpDialog(ReadingDialog):
    WIDTH = 2 * _COLUMN_WIDTH + 8

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx, "Help")
        own = ctx.keyboard_owner.key_groups
        self._groups = [*own, *(group for group in Group if group not in own)]

    def _section(self, group: Group) -> list[Line]:
        styles, entries = self.styles, self.ctx.settings.keymap.help(group, with_prefix=True)
        key_width = max(10, *(len(entry.keys) for entry in entries))
        lines: list[Line] = [
            [(f"{entry.keys:<{key_width}} ", bold(styles.accent)), (entry.title, styles.text)]
            for entry in entries
        ]
        return [(), [(group.value, styles.strong)], *lines]

    def text(self, width: int) -> Sequence[Line]:
        styles, name = self.styles, self.ctx.settings.keymap.prefix
        prefix = name if show_key(name) == name else f"{show_key(name)} ({name})"
        lines: list[Line] = [
            *wrap(
                f"Every key goes to the agent, except {prefix}. Press it twice to send it on.",
                styles.text,
                width,
            )
        ]
        shapes = [[(SHAPES[state], styles.text), (f" {state}", styles.muted)] for state in State]
        marks = {"?": " a guess", "⚑": " risky files", "≠": " would conflict"}
        shapes += [[(mark, styles.text), (meaning, styles.muted)] for mark, meaning in marks.items()]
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
