"""The frame of every dialog, and dialogs that are only read."""

from collections.abc import Sequence
from typing import ClassVar

from agentdeck.tui.context import WHEEL_LINES, Context, ListKeys, Widget
from agentdeck.tui.engine.drawing import Line, box, joined, tint, wrap
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.geometry import Rect
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.keys.actions import Group


class Dialog(Widget):
    LAYER = "dialog"
    GROUPS: ClassVar[tuple[Group, ...]] = (Group.DIALOGS,)
    WIDTH: ClassVar[int] = 72

    def __init__(self, ctx: Context, heading: str) -> None:
        super().__init__(ctx)
        self._heading = heading
        self.held_keys: list[Key] = []  # their meaning depends on something that is still being read

    def body(self, width: int, height: int) -> Sequence[Line]:
        """At most `height` lines; the dialog shrinks to what this gives."""
        raise NotImplementedError

    def corner_label(self) -> Line:
        return ()

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("cancel", "close")]

    def footer_actions(self) -> Sequence[str]:
        return "accept", "cancel"

    def wanted_box(self, area: Rect) -> Rect:
        width = self.WIDTH if area.width >= self.WIDTH + 4 else area.width
        top = min(area.height // 8, max(area.height - 22, 0))
        room = area.height - 2 * top - 2
        height = min(len(self.body(width - 2, room)), room) + 2
        return Rect(area.x + (area.width - width) // 2, area.y + top, width, height)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        body = self.body(width - 2, height - 2)
        top = [(self._heading, bold(styles.accent))], self.corner_label()
        lines = box(
            body, width, height, styles.accent, top, ((), joined(self.key_hints(), ("  ", styles.text)))
        )
        return [tint(line, styles.surface) for line in lines]

    def release_held_keys(self) -> None:
        """Never to where the user has gone since."""
        held, self.held_keys = self.held_keys, []
        if self.ctx.dialog is self:
            for key in held:
                self.ctx.keyboard_owner.press(key)

    def do_cancel(self) -> None:
        self.ctx.close_dialog()


class ReadingDialog(ListKeys, Dialog):
    """Text to read, and to scroll if it is long."""

    GROUPS = (Group.LISTS, Group.DIALOGS)

    def __init__(self, ctx: Context, heading: str) -> None:
        super().__init__(ctx, heading)
        self._top = self._hidden = 0
        self._unread = 0  # the first line that has not been on the screen
        self._length = 1

    def text(self, width: int) -> Sequence[Line]:
        raise NotImplementedError

    def body(self, width: int, height: int) -> Sequence[Line]:
        lines = self.text(width - 2)
        self._length, self._hidden = len(lines), max(len(lines) - height, 0)
        self._top = min(self._top, self._hidden)
        shown = lines[self._top : self._top + height]
        if self._top <= self._unread:
            self._unread = max(self._unread, self._top + len(shown))
        return [[(" ", self.styles.text), *line] for line in shown]

    @property
    def has_unread(self) -> bool:
        """Consent covers only what has been on the screen. Until then, Enter has to `read_on`."""
        return self._unread < self._length

    def read_on(self) -> None:
        self._top = self._unread

    def accept_hint(self, verb: str) -> Line:
        return self.hint("accept", "read on" if self.has_unread else verb)

    def corner_label(self) -> Line:
        below = self._hidden - self._top
        return [(f"↓ {below} more", self.styles.muted)] if below else []

    def footer_actions(self) -> Sequence[str]:
        return "down", "up", "cancel"

    def move_by(self, count: int) -> None:
        self._top = max(self._top + count, 0)

    def point(self, pointer: Pointer) -> None:
        self.move_by(pointer.wheel * WHEEL_LINES)

    def stray_key(self, key: Key) -> None:
        if key.name == "q":
            self.do_cancel()

    def do_accept(self) -> None:
        self.do_cancel()


class FactsDialog(ReadingDialog):
    """Something shown in full, as named values."""

    WIDTH = 92

    def __init__(self, ctx: Context, heading: str, facts: Sequence[tuple[str, str | None]]) -> None:
        super().__init__(ctx, heading)
        self._facts: list[tuple[str, str]] = []
        self._wrapped: list[tuple[str, Line]] = []  # kept, since a command line may be megabytes long
        self._wrapped_for: int | None = None
        self.add(facts)

    def add(self, facts: Sequence[tuple[str, str | None]]) -> None:
        """Those without a value are left out."""
        self._facts += [(name, value) for name, value in facts if value]
        self._wrapped_for = None

    def text(self, width: int) -> Sequence[Line]:
        styles, margin = self.styles, max(len(name) for name, _ in self._facts) + 2
        if self._wrapped_for != width:
            self._wrapped, self._wrapped_for = [], width
            for name, value in self._facts:
                lines = [
                    line for part in value.split("\n") for line in wrap(part, styles.text, width - margin)
                ]
                self._wrapped += [("" if number else name, line) for number, line in enumerate(lines)]
        return [[(name.ljust(margin), styles.muted), *line] for name, line in self._wrapped]
