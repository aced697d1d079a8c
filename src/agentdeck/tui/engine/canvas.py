"""A rectangle of the screen that is drawn as lines of styled text.

A canvas is no Textual widget, but has one. So it works from the moment it is made, mounted or not, and
its subclasses inherit nothing of Textual's.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from agentdeck.api.screen import Cursor
from agentdeck.tui.engine.compositing import CuttableStrip
from agentdeck.tui.engine.drawing import Line, fit, padded
from agentdeck.tui.engine.geometry import NOWHERE, Rect
from agentdeck.tui.engine.pens import PenEncoder


class _Surface(Widget):
    ALLOW_SELECT = False

    def __init__(self, strips_of: Callable[[Region], list[Strip]], layer: str) -> None:
        super().__init__()
        self._strips_of = strips_of
        self.styles.position = "absolute"
        self.styles.layer = layer
        self.display = False

    def render_lines(self, crop: Region) -> list[Strip]:
        return self._strips_of(crop)


class Canvas:
    LAYER: ClassVar[str] = "panes"  # one of those that `Application` lists

    def __init__(self) -> None:
        self.box = NOWHERE
        self.caret: Cursor | None = None  # within `box`
        self.surface = _Surface(self._render_lines, self.LAYER)
        self._lines: list[Line] = []
        self._strips: dict[int, Strip] = {}
        self._drawn_with: PenEncoder | None = None

    @property
    def styles(self) -> PenEncoder:
        raise NotImplementedError

    @property
    def on_screen(self) -> bool:
        return self.box != NOWHERE

    def draw(self, width: int, height: int) -> Sequence[Line]:
        raise NotImplementedError

    def place(self, box: Rect) -> None:
        box = box if box.width > 0 and box.height > 0 else NOWHERE
        if box != self.box:
            self.box, self._drawn_with = box, None
            placement = self.surface.styles
            placement.offset = box.x, box.y
            placement.width, placement.height = box.width, box.height
            self.surface.display = self.on_screen

    def renew_surface(self) -> None:
        """Textual cannot mount a widget again once it is removed."""
        self.surface = _Surface(self._render_lines, self.LAYER)

    def redraw(self) -> None:
        """Has Textual repaint the lines that differ from last time."""
        if not self.on_screen:
            return
        self.caret = None
        _, _, width, height = self.box
        lines = padded(self.draw(width, height)[:height], height)
        previous, self._lines = self._lines, lines
        if self._drawn_with is not self.styles:
            self._drawn_with = self.styles
            self._strips.clear()
            self.surface.refresh()
        else:
            self.repaint([y for y, line in enumerate(lines) if line != previous[y]])

    def repaint(self, lines: Sequence[int]) -> None:
        for y in lines:
            self._strips.pop(y, None)
        if lines:
            self.surface.refresh(*(Region(0, y, self.box.width, 1) for y in lines))

    def make_strip(self, y: int) -> Strip:
        line = fit(self._lines[y] if y < len(self._lines) else (), self.box.width)
        segments = [Segment(text, self.styles.rich_style(pen)) for text, pen in line if text]
        return CuttableStrip(segments, self.box.width)

    def _render_lines(self, crop: Region) -> list[Strip]:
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
