"""Puts each widget in its place, and has it draw."""

from collections.abc import Callable, Collection

from agentdeck.tui.chrome.bars import Banner, Footer, Header
from agentdeck.tui.chrome.overlays import KeyGuide, Toast
from agentdeck.tui.chrome.sidebar import Sidebar
from agentdeck.tui.context import Context, Widget
from agentdeck.tui.engine.geometry import NOWHERE, Rect
from agentdeck.tui.keys.actions import Action
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.workspace import Workspace

_SIDEBAR_WIDTH, _WIDE_SIDEBAR_WIDTH = 32, 38
_WIDTH_FOR_SIDEBAR, _WIDTH_FOR_WIDE_SIDEBAR, _LEAST_WIDTH_FOR_SIDEBAR = 100, 150, 56
_HEIGHT_FOR_HEADER, _HEIGHT_FOR_FOOTER = 10, 4


class Painter:
    def __init__(
        self,
        ctx: Context,
        workspace: Workspace,
        navigator: Navigator,
        sidebar: Sidebar,
        perform: Callable[[Action], None],
    ) -> None:
        """`perform` is for clicks on the footer."""
        self._ctx = ctx
        self._workspace = workspace
        self.sidebar = sidebar
        self.header = Header(ctx, navigator, sidebar)
        self.banner = Banner(ctx)
        self.footer = Footer(ctx, navigator, self.header, perform)
        self.guide = KeyGuide(ctx)
        self.toast = Toast(ctx)

    def open(self) -> None:
        for widget in (self.header, self.banner, self.footer, self.sidebar, self.guide, self.toast):
            self._ctx.display.add(widget)
        self._workspace.area = self._place_bars()
        self._workspace.apply()

    def widgets(self) -> list[Widget]:
        """Topmost first."""
        bars = self.sidebar, self.header, self.banner, self.footer
        return [*self._overlays(), *bars, *self._workspace.widgets.values()]

    def _overlays(self) -> list[Widget]:
        dialog = self._ctx.dialog
        return [self.toast, dialog, self.guide] if dialog else [self.toast, self.guide]

    def widget_at(self, x: int, y: int) -> Widget | None:
        return next((widget for widget in self.widgets() if widget.box.contains(x, y)), None)

    def _place_bars(self) -> Rect:
        """And the sidebar. Returns what is left for the panes."""
        _, _, width, height = self._ctx.display.area
        top = 1 if height >= _HEIGHT_FOR_HEADER else 0
        self.header.place(Rect(0, 0, width, top))
        banner_height = min(len(self.banner.message(width)), max(height - 6, 0))
        self.banner.place(Rect(0, top, width, banner_height))
        top += banner_height
        bottom = height - 1 if height >= _HEIGHT_FOR_FOOTER else height
        self.footer.place(Rect(0, bottom, width, height - bottom))

        sidebar = self.sidebar
        sidebar.docked = self._docks_sidebar(width)
        side = min(_WIDE_SIDEBAR_WIDTH if width >= _WIDTH_FOR_WIDE_SIDEBAR else _SIDEBAR_WIDTH, width)
        sidebar.place(Rect(0, top, side, bottom - top) if sidebar.docked or sidebar.editor else NOWHERE)
        left = side if sidebar.docked else 0
        return Rect(left, top, width - left, bottom - top)

    def _docks_sidebar(self, width: int) -> bool:
        layout = self._workspace.layout
        if layout.zoomed or width < _LEAST_WIDTH_FOR_SIDEBAR or not self._ctx.roster.agents:
            return False
        return width >= _WIDTH_FOR_SIDEBAR if layout.sidebar is None else layout.sidebar

    def draw_everything(self) -> None:
        display, area = self._ctx.display, self._place_bars()
        self._workspace.catch_up(area)
        above_footer = Rect(0, 0, display.area.width, area.y + area.height)
        floating = self._overlays()
        for widget in floating:
            widget.place(widget.wanted_box(area if widget is self.toast else above_footer))
        display.set_floating(floating if self.sidebar.docked else [*floating, self.sidebar])
        for widget in self.widgets():
            widget.redraw()

    def draw_agents(self, keys: Collection[str]) -> None:
        """Only where their status shows. A status moves nothing."""
        for pane in self._workspace.widgets.values():
            if pane.depends_on(keys):
                pane.catch_up()
                pane.redraw()
        for widget in (self.sidebar, self.header, self.footer):
            widget.redraw()
