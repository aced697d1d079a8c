"""Carries out the actions that work everywhere: here, those that move about and open things."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.tui.chrome.sidebar import Sidebar
from agentdeck.tui.commands import menus
from agentdeck.tui.commands.clipboard import ClipboardCommands
from agentdeck.tui.commands.lifecycle import LifecycleCommands
from agentdeck.tui.commands.returning import ReturningCommands
from agentdeck.tui.commands.worktree import WorktreeCommands
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.help import HelpDialog
from agentdeck.tui.engine.geometry import Axis
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.panes.inbox import InboxPane
from agentdeck.tui.router import Router
from agentdeck.tui.state.layout import Content, PaneKind
from agentdeck.tui.workspace import Workspace

_WAYS = {"left": (Axis.ACROSS, -1), "right": (Axis.ACROSS, 1), "up": (Axis.DOWN, -1), "down": (Axis.DOWN, 1)}
_RESIZE_STEPS = {Axis.ACROSS: 3, Axis.DOWN: 1}


class Commands:
    def __init__(
        self,
        ctx: Context,
        workspace: Workspace,
        navigator: Navigator,
        sidebar: Sidebar,
        router: Router,
        *,
        directory: Path,
        leave: Callable[[], None],
    ) -> None:
        """`directory` is where the dashboard was opened."""
        self._ctx = ctx
        self._workspace = workspace
        self._navigator = navigator
        self._sidebar = sidebar
        self._router = router
        self._leave = leave
        self.lifecycle = LifecycleCommands(ctx, workspace, navigator, directory)
        self.returning = ReturningCommands(ctx, workspace, navigator)
        self.clipboard = ClipboardCommands(ctx, workspace, router, directory)
        self.worktree = WorktreeCommands(ctx, workspace)

    def handler(self, name: str) -> Callable[[], None]:
        family, _, member = name.partition("_")
        if family == "agent":
            return partial(self._agent_by_number, int(member))
        if family in ("focus", "resize"):
            return partial(self._focus if family == "focus" else self._resize, *_WAYS[member])
        owners = self, self.returning, self.lifecycle, self.clipboard, self.worktree
        owner = next(each for each in owners if hasattr(each, f"do_{name}"))
        handler: Callable[[], None] = getattr(owner, f"do_{name}")
        return handler

    def perform(self, name: str) -> None:
        self.handler(name)()

    def _moving(self, move: Callable[[], object]) -> None:
        origin = self._navigator.here()
        move()
        self._navigator.leaving(origin)

    # Agents.

    def do_jump(self) -> None:
        self._navigator.jump()

    def do_back(self) -> None:
        self._navigator.go_back()

    def do_next_agent(self) -> None:
        self._navigator.step(1, self._sidebar.matching)

    def do_previous_agent(self) -> None:
        self._navigator.step(-1, self._sidebar.matching)

    def _agent_by_number(self, number: int) -> None:
        if agent := next((each for each in self._ctx.roster.agents if each.number == number), None):
            self._navigator.switch_to(agent.key)
        else:
            self._ctx.inform(f"No agent has the number {number}.")

    def do_filter_agents(self) -> None:
        self._sidebar.begin_filter()

    # Panes.

    def do_split_right(self) -> None:
        self._moving(partial(self._workspace.split, Axis.ACROSS))

    def do_split_down(self) -> None:
        self._moving(partial(self._workspace.split, Axis.DOWN))

    def _focus(self, axis: Axis, step: int) -> None:
        self._moving(partial(self._workspace.move_focus, axis, step))

    def _resize(self, axis: Axis, step: int) -> None:
        self._workspace.resize(axis, step * _RESIZE_STEPS[axis])

    def do_next_pane(self) -> None:
        self._moving(partial(self._workspace.focus, self._workspace.beside(1).id))

    def do_swap_previous(self) -> None:
        self._workspace.swap(-1)

    def do_swap_next(self) -> None:
        self._workspace.swap(1)

    def do_zoom(self) -> None:
        self._workspace.apply(zoomed=not self._workspace.layout.zoomed)

    def do_close_pane(self) -> None:
        self._navigator.close_pane()

    def do_next_layout(self) -> None:
        self._workspace.next_preset()

    def do_grid(self) -> None:
        self._workspace.toggle_grid(self._sidebar.matching)

    # Views.

    def _toggle_tool(self, *views: PaneKind) -> None:
        """Opens it, goes to it, or closes it if the user is already there."""
        pane = self._workspace.find(*views)
        if not pane:
            self._moving(partial(self._workspace.open_tool, Content(views[0])))
        elif pane.id == self._workspace.layout.focus:
            self.do_close_pane()
        else:
            self._moving(partial(self._workspace.focus, pane.id))

    def do_inbox(self) -> None:
        here = self._workspace.focused
        if not isinstance(here, InboxPane):
            self._moving(lambda: self._navigator.open_inbox().choose_agent(here.content.agent or ""))
        elif here.passes_keys:
            here.take_keys_back()
        else:
            self.do_close_pane()

    def do_trace(self) -> None:
        self._toggle_tool(PaneKind.TRACE, PaneKind.ALL_TRACES)

    def _toggle_diffs(self, view: PaneKind) -> None:
        """A diff needs the whole screen."""
        self._toggle_tool(view)
        if self._workspace.focused_pane.content.view is view:
            self._workspace.apply(zoomed=True)

    def do_review(self) -> None:
        self._toggle_diffs(PaneKind.REVIEW)

    def do_compare(self) -> None:
        self._toggle_diffs(PaneKind.COMPARE)

    def do_feedback(self) -> None:
        from agentdeck.tui.dialogs.feedback import FeedbackDialog  # the first frame does not need it

        if agent := self._workspace.require_agent():
            self._ctx.open_dialog(FeedbackDialog(self._ctx, agent))

    def do_access(self) -> None:
        self._toggle_tool(PaneKind.ACCESS)

    def do_shell(self) -> None:
        if agent := self._workspace.require_agent():
            self.open_shell(agent, self._workspace.open_tool)

    def open_shell(self, agent: Agent, show: Callable[[Content], None]) -> None:
        """Keys typed before the shell is there are meant for it, not for the agent."""

        def opened(terminal: int) -> None:
            self._moving(partial(show, Content(PaneKind.SHELL, agent.key, terminal)))
            self._router.resume(hold)

        def failed(problem: str) -> None:
            self._ctx.complain(problem)
            self._router.resume(hold, discard=True)

        hold = self._router.hold(for_new_pane=True)
        self._ctx.jobs.run(partial(self._ctx.machine.open_shell, agent), opened, failed, may_abandon=True)

    def do_choose_view(self) -> None:
        self._ctx.open_dialog(menus.view_picker(self._ctx, self._workspace.show_here, self.open_shell))

    def do_sidebar(self) -> None:
        self._workspace.apply(sidebar=not self._sidebar.docked, zoomed=False)

    # The rest.

    def do_scrollback(self) -> None:
        if pane := self._workspace.require_terminal():
            pane.enter_copy_mode(casual=False)

    def do_theme(self) -> None:
        self._ctx.open_dialog(menus.theme_picker(self._ctx))

    def do_palette(self) -> None:
        self._ctx.open_dialog(menus.palette(self._ctx, self._router.perform, self._navigator.switch_to))

    def do_help(self) -> None:
        self._ctx.open_dialog(HelpDialog(self._ctx))

    def do_detach(self) -> None:
        self._router.hold(for_new_pane=True)  # what follows is for the shell that we return to
        self._leave()
