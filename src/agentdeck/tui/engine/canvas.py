"""The base of every widget: it draws lines into a rectangle, and takes input at once.

Textual delivers keys through queues, so that keys typed ahead can overtake a change of focus. Here the
router calls `press` directly, and a widget works from the moment it is made, mounted or not.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from agentdeck.api.screen import Cursor
from agentdeck.tui.engine.compositing import CuttableStrip
from agentdeck.tui.engine.drawing import Line, Span, fit
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.keys.actions import ACTIONS, Group
from agentdeck.tui.state.layout import Rect
from agentdeck.tui.theme.styles import Styles, bold

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

NOWHERE = Rect(0, 0, 0, 0)
WHEEL_LINES = 3


class Canvas(Widget):
    ALLOW_SELECT = False
    GROUPS: ClassVar[tuple[Group, ...]] = ()

    def __init__(self, deck: "Dashboard") -> None:
        super().__init__()
        self.deck = deck
        self.box = NOWHERE
        self.editor: LineEditor | None = None  # while there is one, text goes to it
        self.caret: Cursor | None = None  # within `box`
        self._lines: list[Line] = []
        self._strips: dict[int, Strip] = {}
        self._drawn_with: Styles | None = None
        self.display = False

    @property
    def look(self) -> Styles:
        return self.deck.look

    @property
    def on_screen(self) -> bool:
        return self.box != NOWHERE

    @property
    def has_keyboard(self) -> bool:
        return self.deck.keyboard_owner is self

    # Drawing.

    def draw(self, width: int, height: int) -> Sequence[Line]:
        raise NotImplementedError

    def place(self, box: Rect) -> None:
        box = box if box.width > 0 and box.height > 0 else NOWHERE
        if box != self.box:
            self.box, self._drawn_with = box, None
            self.styles.offset = box.x, box.y
            self.styles.width, self.styles.height = box.width, box.height
            self.display = self.on_screen

    def redraw(self) -> None:
        """Has Textual repaint the lines that differ from last time."""
        if not self.on_screen:
            return
        self.caret = None
        _, _, width, height = self.box
        lines = list(self.draw(width, height)[:height])
        lines += [()] * (height - len(lines))
        previous, self._lines = self._lines, lines
        if self._drawn_with is not self.look:
            self._drawn_with = self.look
            self._strips.clear()
            self.refresh()
        else:
            self.repaint([y for y, line in enumerate(lines) if line != previous[y]])

    def repaint(self, lines: Sequence[int]) -> None:
        for y in lines:
            self._strips.pop(y, None)
        if lines:
            self.refresh(*(Region(0, y, self.box.width, 1) for y in lines))

    def make_strip(self, y: int) -> Strip:
        line = fit(self._lines[y] if y < len(self._lines) else (), self.box.width)
        segments = [Segment(text, self.look.style(pen)) for text, pen in line if text]
        return CuttableStrip(segments, self.box.width)

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._drawn_with is None:
            self.redraw()
        strips = []
        for y in crop.line_range:
            if y not in self._strips:
                self._strips[y] = self.make_strip(y)
            strip = self._strips[y]
            whole = (crop.x, crop.width) == (0, strip.cell_length)
            strips.append(strip if whole else strip.crop(crop.x, crop.right).extend_cell_length(crop.width))
        return strips

    def hint(self, action: str, label: str | None = None, *, with_prefix: bool = True) -> list[Span]:
        """A key and what it does; nothing if the user has unbound it."""
        key = self.deck.settings.keymap.show(action, with_prefix=with_prefix)
        words = ACTIONS[action].label if label is None else label
        return [(key, bold(self.look.accent)), (f" {words}", self.look.muted)] if key else []

    def field(self, editor: LineEditor, x: int, y: int, width: int, placeholder: str = "") -> list[Span]:
        """Draws an editor whose text begins at `x`, `y`, and puts the cursor there if it is in use."""
        text, column = editor.view(width)
        if editor is self.editor:
            self.caret = Cursor(x + column, y, True)
        return fit([(text, self.look.text) if text else (placeholder, self.look.muted)], width)

    # Input.

    @property
    def key_groups(self) -> tuple[Group, ...]:
        return (Group.DIALOGS,) if self.editor else self.GROUPS

    def footer_actions(self) -> Sequence[str]:
        return ("accept", "cancel") if self.editor else ()

    def press(self, key: Key) -> None:
        action = self.deck.settings.keymap.within(self.key_groups, key.name)
        if self.editor and (key.text or not action):
            self.editor.press(key)
            self.edited()
        elif not action:
            self.stray_key(key)
        else:
            self.perform(action.name)

    def handler_owner(self) -> object:
        return self

    def perform(self, action: str) -> None:
        if handler := getattr(self.handler_owner(), f"do_{action}", None):
            handler()

    def paste(self, data: bytes) -> None:
        if self.editor:
            self.editor.insert(data.decode(errors="replace"))
            self.edited()

    def edited(self) -> None:
        """The editor's text may have changed."""

    def stray_key(self, key: Key) -> None:
        """A key that means nothing here."""

    def point(self, pointer: Pointer) -> None:
        """A mouse event, placed within `box`."""


class ListKeys:
    """The keys of `Group.LISTS`, for a widget that can move a selection."""

    box: Rect

    def move_by(self, count: int) -> None:
        raise NotImplementedError

    def do_up(self) -> None:
        self.move_by(-1)

    def do_down(self) -> None:
        self.move_by(1)

    def do_page_up(self) -> None:
        self.move_by(-max(self.box.height - 3, 1))

    def do_page_down(self) -> None:
        self.move_by(max(self.box.height - 3, 1))

    def do_top(self) -> None:
        self.move_by(-(1 << 30))

    def do_bottom(self) -> None:
        self.move_by(1 << 30)
