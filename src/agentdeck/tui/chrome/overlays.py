"""What floats over the panes without taking the keyboard."""

from collections.abc import Sequence

from agentdeck.tui.context import Widget
from agentdeck.tui.engine.drawing import Line, box, fit, tint, width_of, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.geometry import NOWHERE, Rect
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.keys.keymap import show_key

_TOAST_WIDTH = 56


class Toast(Widget):
    LAYER = "toast"

    def _paragraphs(self, width: int) -> list[Line]:
        text = self.ctx.toast.text if self.ctx.toast else ""
        return [line for part in text.splitlines() for line in wrap(part, self.styles.text, width)]

    def wanted_box(self, area: Rect) -> Rect:
        if not self.ctx.toast:
            return NOWHERE
        margin = 1 if area.height > 8 else 0
        lines = self._paragraphs(min(_TOAST_WIDTH, area.width - 4 - margin))
        width = min(max(map(width_of, lines)) + 4, area.width - margin)
        return Rect(
            area.x + area.width - width - margin,
            area.y + margin,
            width,
            min(len(lines) + 2, area.height - margin),
        )

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        lines = [[(" ", styles.text), *line] for line in self._paragraphs(width - 4)]
        failure = self.ctx.toast and self.ctx.toast.failure
        return box(lines, width, height, styles.error if failure else styles.done)

    def point(self, pointer: Pointer) -> None:
        if pointer.clicked:
            self.ctx.dismiss_toast()


class KeyGuide(Widget):
    """What can follow the prefix."""

    LAYER = "guide"

    def _columns(self, width: int) -> list[Line]:
        styles, keymap = self.styles, self.ctx.settings.keymap
        groups = [group for group in Group if group.everywhere]
        each = width // len(groups)
        columns: list[list[Line]] = []
        for group in groups:
            entries = keymap.help(group, with_prefix=False)
            key_width = max((len(entry.keys) for entry in entries), default=0)
            columns.append([[(f" {group.value}", styles.strong)]])
            for entry in entries:
                columns[-1].append(
                    [(f" {entry.keys:<{key_width}} ", bold(styles.accent)), (entry.label, styles.text)]
                )
        return [
            [span for column in columns for span in fit(column[y] if y < len(column) else (), each)]
            for y in range(max(map(len, columns)))
        ]

    def wanted_box(self, area: Rect) -> Rect:
        if not self.ctx.input.guide_due or area.width < 60:
            return NOWHERE
        width = min(area.width, 84)
        height = min(len(self._columns(width - 2)) + 2, area.height)
        return Rect(area.x + area.width - width, area.y + area.height - height, width, height)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles, prefix = self.styles, show_key(self.ctx.settings.keymap.prefix)
        title = [(prefix, bold(styles.waiting)), (" then", styles.muted)]
        again = [(prefix, bold(styles.accent)), (" send it on", styles.muted)]
        lines = box(self._columns(width - 2), width, height, styles.waiting, (title, ()), ((), again))
        return [tint(line, styles.surface) for line in lines]
