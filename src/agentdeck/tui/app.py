"""The dashboard: puts the parts together, and passes word between them."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from textual import events
from textual.app import App, ComposeResult
from textual.worker import WorkerFailed

from agentdeck.api.agent import State
from agentdeck.api.protocol.control import Seen
from agentdeck.api.protocol.terminal import Alert
from agentdeck.store.agent_dir import agents_dir
from agentdeck.system.files import make_private_dir
from agentdeck.tui.chrome.bars import Banner, Footer, Header
from agentdeck.tui.chrome.overlays import KeyGuide, Toast
from agentdeck.tui.chrome.sidebar import Sidebar
from agentdeck.tui.commands.general import Commands
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.dialogs.picker import Picker
from agentdeck.tui.engine.alerts import alert_sequence
from agentdeck.tui.engine.canvas import NOWHERE, Canvas
from agentdeck.tui.engine.compositing import WholeLineScreen
from agentdeck.tui.engine.driver import ASK_COLORS, OuterTerminal
from agentdeck.tui.engine.pacer import Due, Pacer
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.painter import Painter
from agentdeck.tui.router import Router
from agentdeck.tui.state.jobs import Jobs
from agentdeck.tui.state.layout import PaneKind, load_layout
from agentdeck.tui.state.load import LoadMeter
from agentdeck.tui.state.roster import Roster
from agentdeck.tui.state.settings import Settings
from agentdeck.tui.state.watcher import DirectoryWatcher
from agentdeck.tui.theme.files import user_themes_dir
from agentdeck.tui.theme.styles import Styles, Themes
from agentdeck.tui.workspace import Workspace

_SPINNER_SECONDS = 0.25

log = logging.getLogger(__name__)


class Dashboard(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "agentdeck"

    def __init__(
        self,
        directory: Path,
        focus_key: str | None = None,
        now: Callable[[], float] = time.time,
        log_path: Path | None = None,
    ) -> None:
        super().__init__(driver_class=partial(OuterTerminal, log_path=log_path), ansi_color=True)  # type: ignore[arg-type]
        self.crash: BaseException | None = None
        self.directory = directory
        self.now = now
        self._focus_key = focus_key
        self.settings = Settings()
        self.themes = Themes(self.settings.theme)
        self.roster = Roster(self)
        self.jobs = Jobs(self)
        self.meter = LoadMeter(self)
        self.painter = Painter(self)
        self.pacer = Pacer(self._update)
        self.workspace = Workspace(self, load_layout())
        self.navigator = Navigator(self)
        self.commands = Commands(self)
        self.router = Router(self)
        self.outer: OuterTerminal | None = None
        self.dialog: Dialog | None = None
        self.window_focused = True
        self._watcher: DirectoryWatcher | None = None
        self._clock: asyncio.TimerHandle | None = None
        self._reported_seen: tuple[str, float] | None = None
        self._live = False

    # Life.

    def get_default_screen(self) -> WholeLineScreen:
        return WholeLineScreen()

    def compose(self) -> ComposeResult:
        self.header, self.banner, self.footer = Header(self), Banner(self), Footer(self)
        self.sidebar, self.guide, self.toast = Sidebar(self), KeyGuide(self), Toast(self)
        yield from (self.header, self.banner, self.footer, self.sidebar, self.guide, self.toast)

    def on_mount(self) -> None:
        asyncio.get_running_loop().set_exception_handler(self._callback_failed)
        self.outer = self._driver if isinstance(self._driver, OuterTerminal) else None
        self._live = True
        self.roster.rescan()
        self.workspace.area = self.painter.place_bars()
        self.workspace.apply()
        if self._focus_key and self.roster.get(self._focus_key):
            self.workspace.show_agent(self._focus_key)
        self.pacer.run()
        if self.outer:
            self.outer.listen(self.router.feed)

    def on_ready(self) -> None:
        """The first frame is out, so there is time for the rest."""
        self.commands.lifecycle.update_ended()
        self._watch_files()

    def on_resize(self, event: events.Resize) -> None:
        if (
            event.size == self.screen.outer_size
        ):  # it may have been smaller meanwhile, and lost what it showed
            self.screen.refresh()
        self.update_soon()

    def on_unmount(self) -> None:
        self._live, self.outer = False, None
        self.roster.close()
        self.workspace.release()
        if self._watcher:
            self._watcher.close()

    def _callback_failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Input and frames are handled in plain callbacks, where Textual would not see a failure."""
        if self._live and isinstance(error := context.get("exception"), Exception):
            self._handle_exception(error)
        else:
            log.warning("%s", context["message"], exc_info=context.get("exception"))

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or (error.error if isinstance(error, WorkerFailed) else error)
        super()._handle_exception(error)

    def _fatal_error(self) -> None:
        """In place of Textual's report, which prints local variables: `launch` writes a log."""
        self._close_messages_no_wait()

    def _print(self, text: str, stderr: bool = False) -> None:
        """Textual catches what Python prints, and would drop it. The real stderr leads to the log."""
        if sys.__stderr__:
            sys.__stderr__.write(text)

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

    # What the roster reports.

    def agents_changed(self, keys: Collection[str] | None, urgent: bool) -> None:
        self.pacer.agents_changed(keys, urgent)

    def trace_changed(self, key: str) -> None:
        for widget in self.workspace.widgets.values():
            widget.trace_changed(key)

    def alerted(self, key: str, alert: Alert) -> None:
        if self.outer:
            self.outer.put(alert_sequence(self.settings.config.notify, alert.title, alert.body))

    # Services for the parts.

    @property
    def look(self) -> Styles:
        return self.themes.look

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
        self.adopt(dialog)
        self.update_soon()

    def close_dialog(self) -> None:
        if self.dialog:
            self.discard(self.dialog)
            self.dialog = None
            self.update_soon()

    def adopt(self, widget: Canvas) -> None:
        """Keys and news still arrive while the dashboard closes, and Textual refuses new widgets then."""
        if self.screen.is_attached:
            self.screen.mount(widget)

    def discard(self, widget: Canvas) -> None:
        widget.place(NOWHERE)
        widget.remove()

    def set_window_focus(self, focused: bool) -> None:
        self.window_focused = focused
        self.workspace.focused.catch_up()  # at once, so that the program hears of it before the next key
        if focused:
            self.roster.claim_alerts()
            self.commands.lifecycle.update_ended()

    def ask_colors(self) -> None:
        if self.outer:
            self.outer.put(ASK_COLORS)

    # Keeping the screen in step.

    def update_soon(self) -> None:
        self.pacer.user_acted()

    def _update(self, due: Due) -> None:
        if not self._live:
            return
        if due.everything:
            preview = self.dialog.preview if isinstance(self.dialog, Picker) else None
            self.themes.apply(preview or self.settings.theme, remember=not preview)
            self.painter.draw_everything()
        else:
            self.painter.draw_agents(due.agents)
        if due.urgent:
            self.painter.show_now()
        self.painter.settle_cursor()
        self._mark_seen()
        self.workspace.save()
        if self._watcher:  # so the first frame is out
            self.meter.follow(self.sidebar.metered if self.sidebar.on_screen else ())
        if not self._clock and (self.jobs.shown or self._waiting()):
            seconds = _SPINNER_SECONDS if self.jobs.shown else 1
            self._clock = asyncio.get_running_loop().call_later(seconds, self._tick)

    def _waiting(self) -> list[str]:
        inbox = PaneKind.INBOX in self.workspace.views_shown  # it also lists requests whose callers gave up
        return [
            agent.key
            for agent in self.roster.agents
            if agent.status.state is State.WAITING or (inbox and agent.status.requests)
        ]

    def _tick(self) -> None:
        """For the spinner, and the times waited."""
        self._clock = None
        self.pacer.agents_changed(self._waiting())

    def _mark_seen(self) -> None:
        content = self.workspace.focused.content
        agent = (
            self.roster.get(content.agent)
            if content.view is PaneKind.TERMINAL and self.window_focused
            else None
        )
        if (
            agent
            and agent.status.state is State.DONE
            and self._reported_seen != (agent.key, agent.status.since)
        ):
            self._reported_seen = agent.key, agent.status.since
            self.roster.send(agent.key, Seen(), quiet=True)

    # Textual calls these around each of its frames.

    def _begin_update(self) -> None:
        if self.outer:
            self.outer.begin_update()

    def _end_update(self) -> None:
        self.painter.settle_cursor()
