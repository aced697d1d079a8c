"""The dashboard: puts the parts together, and passes word between them. No part imports this."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.agent import State
from agentdeck.api.fleet import Reach
from agentdeck.api.machine import Machines
from agentdeck.api.screen import Colors
from agentdeck.system.files import make_private_dir
from agentdeck.tui.chrome.sidebar import Sidebar
from agentdeck.tui.commands.general import Commands
from agentdeck.tui.commands.returning import note_presence
from agentdeck.tui.context import Context, Widget
from agentdeck.tui.dialogs.picker import Picker
from agentdeck.tui.engine.application import Application
from agentdeck.tui.engine.display import Display, alert_sequence
from agentdeck.tui.engine.pacer import Due, Pacer
from agentdeck.tui.keys.actions import Action
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.painter import Painter
from agentdeck.tui.panes.access import AccessPane
from agentdeck.tui.panes.base import EmptyPane, PaneWidget
from agentdeck.tui.panes.inbox import InboxPane
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.router import Router
from agentdeck.tui.state.jobs import ignore
from agentdeck.tui.state.layout import Content, PaneKind, load_layout
from agentdeck.tui.state.load import LoadMeter
from agentdeck.tui.state.roster import Roster
from agentdeck.tui.state.watcher import DirectoryWatcher
from agentdeck.tui.theme.files import user_themes_dir
from agentdeck.tui.workspace import Workspace

_SPINNER_SECONDS = 0.25


class Dashboard(Application):
    TITLE = "agentdeck"

    def __init__(
        self,
        machine: Machines,
        directory: Path,
        focus_key: str | None = None,
        now: Callable[[], float] = time.time,
        log_path: Path | None = None,
    ) -> None:
        super().__init__(log_path)
        self._focus_key = focus_key
        self._awaits_machines = False
        self._watcher: DirectoryWatcher | None = None
        self._clock: asyncio.TimerHandle | None = None
        self._reported_colors: Colors | None = None
        self._reported_seen: tuple[str, float] | None = None

        # A part is given only parts that were made before it. The few calls that go the other way pass
        # through methods of this class.
        self.pacer = Pacer(self._update)
        self.roster = Roster(self)
        self.ctx = ctx = Context(
            machine,
            Display(self),
            self.roster,
            now=now,
            focused=self._focused_widget,
            update_soon=self.pacer.user_acted,
            start_task=self.start_task,
        )
        self.meter = LoadMeter(machine, ctx.jobs, on_change=lambda: self.pacer.agents_changed(()))
        self.workspace = Workspace(ctx, load_layout(), self._make_pane)
        self.navigator = Navigator(ctx, self.workspace)
        self.sidebar = Sidebar(ctx, self.navigator, self.meter)
        self.painter = Painter(
            ctx,
            self.workspace,
            self.navigator,
            self.sidebar,
            perform=self._perform,
        )
        self.router = Router(
            ctx,
            self.workspace,
            self.navigator,
            self.painter,
            run_command=self._run_command,
            set_window_focus=self._set_window_focus,
        )
        self.commands = Commands(
            ctx,
            self.workspace,
            self.navigator,
            self.sidebar,
            self.router,
            directory=directory,
            leave=self.exit,
        )

    def _make_pane(self, content: Content) -> PaneWidget:
        """Those that are slow to import are seldom in the first frame."""
        ctx, host = self.ctx, self.workspace
        match content.view:
            case PaneKind.TERMINAL | PaneKind.SHELL:
                if not content.agent:
                    return EmptyPane(ctx, host, content)
                return TerminalPane(ctx, host, content, self.commands.clipboard.offer_copy)
            case PaneKind.INBOX:
                return InboxPane(ctx, host, content, self.navigator)
            case PaneKind.ACCESS:
                return AccessPane(ctx, host, content)
            case PaneKind.TRACE | PaneKind.ALL_TRACES:
                from agentdeck.tui.panes.trace import TracePane

                return TracePane(ctx, host, content)
            case PaneKind.REVIEW:
                from agentdeck.tui.panes.review.pane import ReviewPane

                return ReviewPane(ctx, host, content)
            case PaneKind.COMPARE:
                from agentdeck.tui.panes.compare.pane import ComparePane

                return ComparePane(ctx, host, content, self.navigator.switch_to)

    def _focused_widget(self) -> Widget:
        return self.sidebar if self.sidebar.editor else self.workspace.focused

    def _perform(self, action: Action) -> None:
        self.router.perform(action)

    def _run_command(self, name: str) -> None:
        self.commands.perform(name)

    # What the engine reports.

    async def prepare(self) -> None:
        await self.roster.open(self.ctx.machine)

    def opened(self) -> None:
        self.painter.open()
        if self._focus_key and self.roster.get(self._focus_key):
            self.workspace.show_agent(self._focus_key)
        self.pacer.run()
        if self.outer:
            self.outer.listen(self.router.feed)

    def first_frame_shown(self) -> None:
        self.commands.lifecycle.update_ended()
        self.commands.returning.greet()
        self._awaits_machines = bool(self.roster.machines)
        self._watch_files()

    def resized(self) -> None:
        self.ctx.update_soon()

    def frame_ended(self) -> None:
        self.ctx.settle_cursor()

    def closed(self) -> None:
        note_presence()
        self.roster.close()
        self.workspace.release()
        if self._watcher:
            self._watcher.close()

    def _set_window_focus(self, focused: bool) -> None:
        self.ctx.input.window_focused = focused
        self.workspace.focused.catch_up()  # at once, so that the program hears of it before the next key
        if focused:
            self.roster.claim_alerts()
            self.commands.lifecycle.update_ended()

    # What the roster reports.

    def agents_changed(self, keys: Collection[str] | None, urgent: bool) -> None:
        self.pacer.agents_changed(keys, urgent)
        if self._awaits_machines and all(each.reach is not Reach.CONNECTING for each in self.roster.machines):
            self._awaits_machines = False
            self.commands.lifecycle.update_ended()
            self.commands.returning.tell_news()

    def trace_changed(self, key: str) -> None:
        for widget in self.workspace.widgets.values():
            widget.trace_changed(key)

    def work_touched(self, key: str) -> None:
        for widget in self.workspace.widgets.values():
            widget.work_touched(key)

    def alerted(self, title: str, body: str) -> None:
        self.ctx.display.put(alert_sequence(self.ctx.settings.config.notify, title, body))

    # The settings' files.

    def _watch_files(self) -> None:
        directories = self.ctx.settings.directories()
        if not self.is_open or (self._watcher and self._watcher.directories == directories):
            return
        if self._watcher:
            self._watcher.close()
        with suppress(OSError):
            make_private_dir(user_themes_dir())
        self._watcher = DirectoryWatcher(directories, self._files_changed)

    def _files_changed(self) -> None:
        self.ctx.settings.reload()
        self.roster.rescan()  # the list of machines is among them; the first time, this also connects to them
        self._watch_files()
        self.ctx.update_soon()

    # Keeping the screen in step.

    def _update(self, due: Due) -> None:
        if not self.is_open:
            return
        ctx = self.ctx
        if due.everything:
            preview = ctx.dialog.preview if isinstance(ctx.dialog, Picker) else None
            ctx.themes.apply(preview or ctx.settings.theme)
            if not preview:
                self._report_colors()
            self.painter.draw_everything()
        else:
            self.painter.draw_agents(due.agents)
        if due.urgent:
            ctx.display.show_now(self.painter.widgets())
        ctx.settle_cursor()
        self.navigator.follow_inbox()  # last: a new pane would hold up the urgent frame
        self._mark_seen()
        self.workspace.save()
        if self._watcher:  # so the first frame is out
            self.meter.follow(self.sidebar.metered if self.sidebar.on_screen else ())
        if not self._clock and (ctx.jobs.shown or self._waiting()):
            seconds = _SPINNER_SECONDS if ctx.jobs.shown else 1
            self._clock = asyncio.get_running_loop().call_later(seconds, self._tick)

    def _waiting(self) -> list[str]:
        inbox = PaneKind.INBOX in self.workspace.kinds_shown  # it also lists requests whose callers gave up
        return [
            agent.key
            for agent in self.roster.agents
            if agent.status.state is State.WAITING or (inbox and agent.status.asks)
        ]

    def _tick(self) -> None:
        """For the spinner, and the times waited."""
        self._clock = None
        self.pacer.agents_changed(self._waiting())

    def _report_colors(self) -> None:
        """Agents ask for the terminal's colours at their start, before any pane shows them."""
        ctx, colors = self.ctx, self.ctx.styles.pane_colors
        if colors and colors != self._reported_colors:
            self._reported_colors = colors
            ctx.jobs.run(partial(ctx.machine.set_colors, colors), otherwise=ignore, lane="colors")

    def _mark_seen(self) -> None:
        """An agent that is done goes idle once the user has looked at it."""
        content = self.workspace.focused.content
        if content.view is not PaneKind.TERMINAL or not self.ctx.input.window_focused:
            return
        agent = self.roster.get(content.agent)
        if not agent or agent.status.state is not State.DONE:
            return
        if self._reported_seen != (agent.key, agent.status.since):
            self._reported_seen = agent.key, agent.status.since
            self.ctx.jobs.run(partial(self.ctx.machine.mark_seen, agent), otherwise=ignore)
