"""Puts each widget in its place, and gets what it draws to the outer terminal."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from agentdeck.api.screen import Cursor, Modes
from agentdeck.tui.engine.canvas import NOWHERE, Canvas
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.state.layout import Rect

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_SIDEBAR_WIDTH, _WIDE_SIDEBAR_WIDTH = 32, 38
_WIDTH_FOR_SIDEBAR, _WIDTH_FOR_WIDE_SIDEBAR, _LEAST_WIDTH_FOR_SIDEBAR = 100, 150, 56
_HEIGHT_FOR_HEADER = 10


class Painter:
    def __init__(self, deck: "Dashboard") -> None:
        self._deck = deck
        self._covers: list[Rect] = []
        self.sidebar_docked = False

    def widgets(self) -> list[Canvas]:
        """Topmost first."""
        deck = self._deck
        floating = [deck.toast, *filter(None, [deck.dialog]), deck.guide, deck.sidebar]
        return [*floating, deck.header, deck.banner, deck.footer, *deck.workspace.widgets.values()]

    def widget_at(self, x: int, y: int) -> Canvas | None:
        return next((widget for widget in self.widgets() if widget.box.contains(x, y)), None)

    def place_bars(self) -> Rect:
        """And the sidebar. Returns what is left for the panes."""
        deck = self._deck
        width, height = deck.size
        top = int(height >= _HEIGHT_FOR_HEADER)
        deck.header.place(Rect(0, 0, width, top))
        banner_height = min(len(deck.banner.message(width)), max(height - 6, 0))
        deck.banner.place(Rect(0, top, width, banner_height))
        top += banner_height
        bottom = height - (height > 3)
        deck.footer.place(Rect(0, bottom, width, height - bottom))
        layout = deck.workspace.layout
        wanted = width >= _WIDTH_FOR_SIDEBAR if layout.sidebar is None else layout.sidebar
        self.sidebar_docked = (
            wanted and width >= _LEAST_WIDTH_FOR_SIDEBAR and bool(deck.roster.agents) and not layout.zoomed
        )
        side = min(_WIDE_SIDEBAR_WIDTH if width >= _WIDTH_FOR_WIDE_SIDEBAR else _SIDEBAR_WIDTH, width)
        deck.sidebar.place(
            Rect(0, top, side, bottom - top) if self.sidebar_docked or deck.sidebar.editor else NOWHERE
        )
        left = side * self.sidebar_docked
        return Rect(left, top, width - left, bottom - top)

    def draw_everything(self) -> None:
        deck, area = self._deck, self.place_bars()
        deck.workspace.catch_up(area)
        above_footer = Rect(0, 0, deck.size.width, area.y + area.height)
        deck.toast.place(deck.toast.wanted_box(area))
        deck.guide.place(deck.guide.wanted_box(above_footer))
        if deck.dialog:
            deck.dialog.place(deck.dialog.wanted_box(above_footer))
        floating = deck.toast, deck.dialog, deck.guide, None if self.sidebar_docked else deck.sidebar
        self._covers = [widget.box for widget in floating if widget and widget.on_screen]
        for widget in self.widgets():
            widget.redraw()

    def draw_agents(self, keys: Collection[str]) -> None:
        """Only where their status shows. A status moves nothing."""
        deck = self._deck
        for pane in deck.workspace.widgets.values():
            if pane.depends_on(keys):
                pane.catch_up()
                pane.redraw()
        for widget in (deck.sidebar, deck.header, deck.footer):
            widget.redraw()

    def is_laid_out(self) -> bool:
        """Whether Textual has each widget where it belongs."""
        screen = self._deck.screen
        theirs = {widget: tuple(region) for widget, (region, _) in screen._compositor.visible_widgets.items()}
        theirs.pop(screen, None)
        return theirs == {widget: widget.box for widget in self.widgets() if widget.on_screen}

    def show_now(self) -> None:
        """Ahead of Textual's frame timer. If something has moved, that frame is needed to lay it out."""
        if self.is_laid_out():
            screen = self._deck.screen
            screen._compositor.update_widgets(set(self.widgets()))
            self._deck._display(screen, screen._compositor.render_update())

    # The fast path: a terminal's rows go around Textual.

    def covered_lines(self, box: Rect) -> set[int]:
        return {
            y
            for cover in self._covers
            if cover.x < box.x + box.width and box.x < cover.x + cover.width
            for y in range(cover.y, cover.y + cover.height)
        }

    def write_rows(self, codes: Sequence[str]) -> None:
        """They go out with the next `settle_cursor`."""
        if (outer := self._deck.outer) and codes:
            outer.begin_update()
            outer.write("".join(codes))

    def settle_cursor(self) -> None:
        """Ends an update: the real cursor and the key encoding become those of whatever has the keyboard."""
        if not (outer := self._deck.outer):
            return
        owner, pending = self._deck.keyboard_owner, self._deck.router.prefix_pending
        outer.mirror(owner.wanted_modes if isinstance(owner, TerminalPane) and not pending else Modes())
        caret = owner.caret or Cursor()
        x, y = owner.box.x + caret.x, owner.box.y + caret.y
        hidden = bool(self._covers) and self.widget_at(x, y) is not owner
        outer.end_update(Cursor(x, y, caret.visible and not hidden, caret.shape))
