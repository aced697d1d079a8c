"""What floats over the panes without taking the keyboard."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual.timer import Timer

from agentdeck.tui.engine.canvas import NOWHERE, Canvas
from agentdeck.tui.engine.drawing import Line, box, fit, tint, width_of, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.keys.keymap import show_key
from agentdeck.tui.state.layout import Rect
from agentdeck.tui.theme.styles import bold

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_TOAST_WIDTH = 56
_LEAST_TOAST_SECONDS = 2
_MAX_TOAST_CHARACTERS = 1000


class Toast(Canvas):
    def __init__(self, deck: "Dashboard") -> None:
        super().__init__(deck)
        self._text = ""
        self._failure = False
        self._timer: Timer | None = None

    def say(self, text: str, failure: bool) -> None:
        self._text, self._failure = text[:_MAX_TOAST_CHARACTERS], failure
        if self._timer:
            self._timer.stop()
        self._timer = self.deck.set_timer(
            _LEAST_TOAST_SECONDS * (1 + 2 * failure) + len(self._text) / 20, self._dismiss
        )
        self.deck.update_soon()

    def _dismiss(self) -> None:
        self._text = ""
        self.deck.update_soon()

    def _paragraphs(self, width: int) -> list[Line]:
        return [line for part in self._text.splitlines() for line in wrap(part, self.look.text, width)]

    def wanted_box(self, area: Rect) -> Rect:
        if not self._text:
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
        look = self.look
        lines = [[(" ", look.text), *line] for line in self._paragraphs(width - 4)]
        return box(lines, width, height, look.error if self._failure else look.done)

    def point(self, pointer: Pointer) -> None:
        if pointer.clicked:
            self._dismiss()


class KeyGuide(Canvas):
    """What can follow the prefix."""

    def _columns(self, width: int) -> list[Line]:
        look, keymap = self.look, self.deck.settings.keymap
        groups = [group for group in Group if group.everywhere]
        each = width // len(groups)
        columns: list[list[Line]] = []
        for group in groups:
            entries = keymap.help(group, with_prefix=False)
            key_width = max((len(entry.keys) for entry in entries), default=0)
            columns.append([[(f" {group.value}", look.strong)]])
            for entry in entries:
                columns[-1].append(
                    [(f" {entry.keys:<{key_width}} ", bold(look.accent)), (entry.label, look.text)]
                )
        return [
            [span for column in columns for span in fit(column[y] if y < len(column) else (), each)]
            for y in range(max(map(len, columns)))
        ]

    def wanted_box(self, area: Rect) -> Rect:
        if not self.deck.router.guide_due or area.width < 60:
            return NOWHERE
        width = min(area.width, 84)
        height = min(len(self._columns(width - 2)) + 2, area.height)
        return Rect(area.x + area.width - width, area.y + area.height - height, width, height)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        look, prefix = self.look, show_key(self.deck.settings.keymap.prefix)
        title = [(prefix, bold(look.waiting)), (" then", look.muted)]
        again = [(prefix, bold(look.accent)), (" send it on", look.muted)]
        lines = box(self._columns(width - 2), width, height, look.waiting, (title, ()), ((), again))
        return [tint(line, look.surface) for line in lines]
