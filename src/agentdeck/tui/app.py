"""The dashboard: puts the parts together, and keeps the screen in step with them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from textual import events
from textual.app import App, ComposeResult

from agentdeck.model.agent import State
from agentdeck.model.errors import UserError
from agentdeck.model.layout import Rect, View
from agentdeck.model.screen import Cursor, Modes
from agentdeck.protocol.control import Seen
from agentdeck.protocol.terminal import Alert
from agentdeck.store.agent_dir import agents_dir
from agentdeck.store.saved_layout import load_layout, save_layout
from agentdeck.system.files import make_private_dir
from agentdeck.tui import labels
from agentdeck.tui.commands import Commands
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.dialogs.picker import Picker
from agentdeck.tui.load import SAMPLE_SECONDS, LoadMeter
from agentdeck.tui.look import Look
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.outer import clipboard
from agentdeck.tui.outer.alerts import alert_sequence
from agentdeck.tui.outer.driver import ASK_COLORS, OuterTerminal
from agentdeck.tui.review.pane import ReviewPane
from agentdeck.tui.review.session import update_ended
from agentdeck.tui.roster import Roster
from agentdeck.tui.router import Router
from agentdeck.tui.settings import Settings
from agentdeck.tui.themes import user_themes_dir
from agentdeck.tui.wardrobe import Wardrobe
from agentdeck.tui.watcher import DirectoryWatcher
from agentdeck.tui.widgets.bars import Banner, Footer, Header
from agentdeck.tui.widgets.canvas import NOWHERE, Canvas
from agentdeck.tui.widgets.overlays import KeyGuide, Toast
from agentdeck.tui.widgets.sidebar import Sidebar
from agentdeck.tui.widgets.terminal_pane import TerminalPane
from agentdeck.tui.widgets.trace_pane import TracePane
from agentdeck.tui.workspace import Workspace

T = TypeVar("T")

_SIDEBAR_WIDTH, _WIDE_SIDEBAR_WIDTH = 32, 38
_WIDTH_FOR_SIDEBAR, _WIDTH_FOR_WIDE_SIDEBAR, _LEAST_WIDTH_FOR_SIDEBAR = 100, 150, 56
_HEIGHT_FOR_HEADER = 10
_STATUS_GAP = 0.03  # between redraws that no key of the user's caused
_SPINNER_TICK = 0.25


class Dashboard(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "agentdeck"

    def __init__(
        self, directory: Path, focus_key: str | None = None, now: Callable[[], float] = time.time
    ) -> None:
        super().__init__(driver_class=OuterTerminal, ansi_color=True)
        self.directory = directory
        self.now = now
        self._focus_key = focus_key
        self.settings = Settings()
        self.wardrobe = Wardrobe(self.settings.theme)
        self.roster = Roster(self)
        self.meter = LoadMeter()
        self.workspace = Workspace(self, load_layout())
        self.navigator = Navigator(self)
        self.commands = Commands(self)
        self.router = Router(self)
        self.outer: OuterTerminal | None = None
        self.dialog: Dialog | None = None
        self.progress: list[str] = []
        self.progress_detail: dict[str, str] = {}  # the latest word on an entry of `progress`
        self.window_focused = True
        self.sidebar_docked = False
        self._saved_layout = self.workspace.layout
        self._watcher: DirectoryWatcher | None = None
        self._next_update: asyncio.TimerHandle | None = None
        self._updated_at = 0.0
        self._covers: list[Rect] = []
        self._reported_seen: tuple[str, float] | None = None
        self._live = False

    # Life.

    def compose(self) -> ComposeResult:
        self.header, self.banner, self.footer = Header(self), Banner(self), Footer(self)
        self.sidebar, self.guide, self.toast = Sidebar(self), KeyGuide(self), Toast(self)
        yield from (self.header, self.banner, self.footer, self.sidebar, self.guide, self.toast)

    def on_mount(self) -> None:
        asyncio.get_running_loop().set_exception_handler(self._callback_failed)
        self.outer = self._driver if isinstance(self._driver, OuterTerminal) else None
        self._live = True
        self.roster.rescan()
        self.workspace.area = self._arrange()
        self.workspace.apply()
        if self._focus_key and self.roster.get(self._focus_key):
            self.workspace.show_agent(self._focus_key)
        self._update()
        if self.outer:
            self.outer.listen(self.router.feed)

    def on_ready(self) -> None:
        """The first frame is out, so there is time for the rest."""
        update_ended(self)
        self._watch_files()
        self.run_worker(self._measure_load())

    def on_resize(self, event: events.Resize) -> None:
        self.update_soon()

    def on_unmount(self) -> None:
        self._live = False
        self._save_layout()
        self.roster.close()
        for widget in self.workspace.widgets.values():
            widget.release()
        if self._watcher:
            self._watcher.close()

    def _callback_failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Input and frames are handled in plain callbacks, where Textual would not see a failure."""
        if self._live and isinstance(error := context.get("exception"), Exception):
            self._handle_exception(error)

    def _fatal_error(self) -> None:
        """In place of Textual's report, which prints local variables: `launch` writes a log."""
        self._close_messages_no_wait()

    def _watch_files(self) -> None:
        directories = {agents_dir(), *self.settings.directories()}
        if not self._live or (self._watcher and self._watcher.directories == directories):
            return
        if self._watcher:
            self._watcher.close()
        for directory in (agents_dir(), user_themes_dir()):
            with suppress(OSError):
                make_private_dir(directory)
        self._watcher = DirectoryWatcher(directories, self._files_changed)

    def _files_changed(self, directories: set[Path]) -> None:
        if self._live and agents_dir() in directories:
            self.roster.rescan()
        if directories - {agents_dir()}:
            self.settings.reload()
            self._watch_files()
            self.update_soon()

    async def _measure_load(self) -> None:
        while True:
            if self.sidebar.on_screen and (due := self.meter.due(self.roster.agents)):
                before = self.meter.loads
                await asyncio.to_thread(self.meter.sample, due)
                if self.meter.loads != before:
                    self.sidebar.redraw()
            await asyncio.sleep(SAMPLE_SECONDS)

    # What the roster reports.

    def agents_changed(self) -> None:
        self.update_soon(self._updated_at + _STATUS_GAP - time.monotonic())

    def trace_changed(self, key: str) -> None:
        for widget in self.workspace.widgets.values():
            if isinstance(widget, TracePane | ReviewPane):
                widget.trace_changed(key)

    def alerted(self, key: str, alert: Alert) -> None:
        if self.outer:
            self.outer.put(alert_sequence(self.settings.config.notify, alert.title, alert.body))

    # Services for the parts.

    @property
    def look(self) -> Look:
        return self.wardrobe.look

    @property
    def keyboard_owner(self) -> Canvas:
        return self.dialog or (self.sidebar if self.sidebar.editor else self.workspace.focused)

    def inform(self, text: str) -> None:
        self.toast.say(text, failure=False)

    def complain(self, text: str) -> None:
        self.toast.say(text, failure=True)

    def open_dialog(self, dialog: Dialog) -> None:
        self.close_dialog()
        self.dialog = dialog
        self.screen.mount(dialog)
        self.update_soon()

    def close_dialog(self) -> None:
        if self.dialog:
            self.discard(self.dialog)
            self.dialog = None
            self.update_soon()

    def discard(self, widget: Canvas) -> None:
        widget.place(NOWHERE)
        widget.remove()

    def in_background(
        self,
        work: Callable[[], T],
        then: Callable[[T], object] | None = None,
        otherwise: Callable[[str], object] | None = None,
        label: str | None = None,
    ) -> None:
        """Runs blocking work in a thread. With a label, the header shows that it is going on."""

        async def run() -> None:
            try:
                result = await asyncio.to_thread(work)
            except (UserError, OSError) as error:
                (otherwise or self.complain)(str(error))
            else:
                if then:
                    then(result)
            finally:
                if label:
                    self.progress.remove(label)
                self.update_soon()

        if label:
            self.progress.append(label)
        self.run_worker(run())

    def copy(self, text: str) -> None:
        if text:
            if self.outer:
                self.outer.put(clipboard.copy_sequence(text))
            self.in_background(partial(clipboard.copy_with_tool, text))
            self.inform(f"Copied {labels.counted(len(text), 'character')}.")

    def set_window_focus(self, focused: bool) -> None:
        self.window_focused = focused
        self.workspace.focused.catch_up()  # at once, so that the program hears of it before the next key
        if focused:
            self.roster.claim_alerts()
            update_ended(self)

    def ask_colors(self) -> None:
        if self.outer:
            self.outer.put(ASK_COLORS)

    def _widgets(self) -> list[Canvas]:
        """Topmost first."""
        floating = [self.toast, *filter(None, [self.dialog]), self.guide, self.sidebar]
        return [*floating, self.header, self.banner, self.footer, *self.workspace.widgets.values()]

    def widget_at(self, x: int, y: int) -> Canvas | None:
        return next((widget for widget in self._widgets() if widget.box.contains(x, y)), None)

    # Keeping the screen in step.

    def update_soon(self, delay: float = 0) -> None:
        loop = asyncio.get_running_loop()
        when = loop.time() + max(delay, 0)
        if self._next_update:
            if self._next_update.when() <= when:
                return
            self._next_update.cancel()
        self._next_update = loop.call_at(when, self._update)

    def _arrange(self) -> Rect:
        """Places the bars and the sidebar, and returns what is left for the panes."""
        width, height = self.size
        top = int(height >= _HEIGHT_FOR_HEADER)
        self.header.place(Rect(0, 0, width, top))
        banner_height = min(len(self.banner.message(width)), max(height - 6, 0))
        self.banner.place(Rect(0, top, width, banner_height))
        top += banner_height
        bottom = height - (height > 3)
        self.footer.place(Rect(0, bottom, width, height - bottom))
        layout = self.workspace.layout
        wanted = width >= _WIDTH_FOR_SIDEBAR if layout.sidebar is None else layout.sidebar
        self.sidebar_docked = (
            wanted and width >= _LEAST_WIDTH_FOR_SIDEBAR and bool(self.roster.agents) and not layout.zoomed
        )
        side = min(_WIDE_SIDEBAR_WIDTH if width >= _WIDTH_FOR_WIDE_SIDEBAR else _SIDEBAR_WIDTH, width)
        self.sidebar.place(
            Rect(0, top, side, bottom - top) if self.sidebar_docked or self.sidebar.editor else NOWHERE
        )
        left = side * self.sidebar_docked
        return Rect(left, top, width - left, bottom - top)

    def _update(self) -> None:
        if self._next_update:
            self._next_update.cancel()
        self._next_update = None
        if not self._live:
            return
        preview = self.dialog.preview if isinstance(self.dialog, Picker) else None
        self.wardrobe.wear(preview or self.settings.theme, for_good=not preview)
        area = self._arrange()
        self.workspace.catch_up(area)
        above_footer = Rect(0, 0, self.size.width, area.y + area.height)
        self.toast.place(self.toast.wanted_box(area))
        self.guide.place(self.guide.wanted_box(above_footer))
        if self.dialog:
            self.dialog.place(self.dialog.wanted_box(above_footer))
        floating = self.toast, self.dialog, self.guide, None if self.sidebar_docked else self.sidebar
        self._covers = [widget.box for widget in floating if widget and widget.on_screen]
        for widget in self._widgets():
            widget.redraw()
        self.settle_cursor()
        self._mark_seen()
        self._save_layout()
        self._updated_at = time.monotonic()
        if self.progress:
            self.update_soon(_SPINNER_TICK)
        elif any(
            agent.status.requests or agent.status.state is State.WAITING for agent in self.roster.agents
        ):
            self.update_soon(1)  # the times waited

    def _mark_seen(self) -> None:
        content = self.workspace.focused_pane.content
        agent = (
            self.roster.get(content.agent) if content.view is View.TERMINAL and self.window_focused else None
        )
        if (
            agent
            and agent.status.state is State.DONE
            and self._reported_seen != (agent.key, agent.status.since)
        ):
            self._reported_seen = agent.key, agent.status.since
            self.roster.send(agent.key, Seen(), quiet=True)

    def _save_layout(self) -> None:
        if self.workspace.layout != self._saved_layout:
            self._saved_layout = self.workspace.layout
            save_layout(self._saved_layout)

    # Writing to the outer terminal.

    def covered_lines(self, box: Rect) -> set[int]:
        return {
            y
            for cover in self._covers
            if cover.x < box.x + box.width and box.x < cover.x + cover.width
            for y in range(cover.y, cover.y + cover.height)
        }

    def write_rows(self, codes: Sequence[str]) -> None:
        """They go out with the next `settle_cursor`."""
        if self.outer and codes:
            self.outer.begin_update()
            self.outer.write("".join(codes))

    def settle_cursor(self) -> None:
        """Ends an update: the real cursor and the key encoding become those of whatever has the keyboard."""
        if not self.outer or not self._live:
            return
        owner, pending = self.keyboard_owner, self.router.prefix_pending
        self.outer.mirror(owner.wanted_modes if isinstance(owner, TerminalPane) and not pending else Modes())
        caret = owner.caret or Cursor()
        x, y = owner.box.x + caret.x, owner.box.y + caret.y
        hidden = bool(self._covers) and self.widget_at(x, y) is not owner
        self.outer.end_update(Cursor(x, y, caret.visible and not hidden, caret.shape))

    def _begin_update(self) -> None:
        if self.outer:
            self.outer.begin_update()

    def _end_update(self) -> None:
        self.settle_cursor()
