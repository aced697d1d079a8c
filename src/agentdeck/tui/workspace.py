"""The panes: keeps their widgets in step with the layout, and changes the layout."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.tui.context import Context
from agentdeck.tui.engine.geometry import NOWHERE, Axis, Rect
from agentdeck.tui.panes.base import PaneWidget
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.state import layout as tree
from agentdeck.tui.state.jobs import ignore
from agentdeck.tui.state.layout import Content, Divider, Layout, Node, Pane, PaneKind, Split, save_layout

_TOOL_ROWS = 13
# Columns and rows, with the border. A pane that would open with less is zoomed.
_USABLE_SIZES = {PaneKind.SHELL: (72, 16), PaneKind.REVIEW: (80, 20)}
_PROMPT_SIZE = (40, 16)  # in less, agents hide some of their choices
_LEAST_TOOL_WIDTH = 44


class Workspace:
    def __init__(self, ctx: Context, layout: Layout, make_pane: Callable[[Content], PaneWidget]) -> None:
        self._ctx = ctx
        self._make_pane = make_pane
        self.layout = self._saved = layout
        self.area = Rect(0, 0, 80, 24)
        self.widgets: dict[int, PaneWidget] = {}
        self.kinds_shown: set[PaneKind] = set()
        self._recent: list[int] = []  # the focus, latest first
        self._preset = -1
        self._last_agent: Agent | None = None  # the current one, at the last `catch_up`

    @property
    def panes(self) -> list[Pane]:
        return tree.panes(self.layout.root)

    @property
    def zoomed(self) -> bool:
        return self.layout.zoomed

    @property
    def focused(self) -> PaneWidget:
        return self.widgets[self.layout.focus]

    @property
    def focused_pane(self) -> Pane:
        return self.by_recency()[0]

    def by_recency(self) -> list[Pane]:
        order = {pane_id: place for place, pane_id in enumerate(self._recent)}
        return sorted(self.panes, key=lambda pane: order.get(pane.id, len(order)))

    def find(self, *views: PaneKind) -> Pane | None:
        return next((pane for pane in self.by_recency() if pane.content.view in views), None)

    @property
    def current_agent(self) -> Agent | None:
        focused = self.widgets.get(self.layout.focus)
        agent = self._ctx.roster.get(focused.content.agent) if focused else None
        if agent:
            return agent  # the usual case, which needs no walk over all panes
        agents = (self._ctx.roster.get(pane.content.agent) for pane in self.by_recency())
        return next(filter(None, agents), None)

    def require_agent(self) -> Agent | None:
        agent = self.current_agent
        if not agent:
            self._ctx.complain("There is no agent here.")
        return agent

    def require_terminal(self) -> TerminalPane | None:
        if isinstance(self.focused, TerminalPane):
            return self.focused
        self._ctx.complain("This works in an agent's pane, or a shell's.")
        return None

    # Keeping in step.

    def apply(self, **changes: object) -> None:
        self.layout = layout = replace(self.layout, **changes)
        wanted = {pane.id: pane.content for pane in self.panes}
        self._recent = [
            layout.focus,
            *(other for other in self._recent if other != layout.focus and other in wanted),
        ]
        for pane_id, widget in list(self.widgets.items()):
            if wanted.get(pane_id) != widget.content:
                widget.release()
                self._ctx.display.remove(self.widgets.pop(pane_id))
        for pane_id, content in wanted.items():
            if pane_id not in self.widgets:
                self.widgets[pane_id] = self._make_pane(content)
                self._ctx.display.add(self.widgets[pane_id])
        self._place()
        self._ctx.update_soon()

    def _as_shown(self) -> Layout:
        return replace(self.layout, zoomed=True) if self.focused.needs_whole_area else self.layout

    def _place(self) -> None:
        rects = tree.arrange(self._as_shown(), self.area)
        for pane_id, widget in self.widgets.items():
            widget.place(rects.get(pane_id, NOWHERE))
        self.kinds_shown = {widget.content.view for widget in self.widgets.values() if widget.on_screen}
        for widget in self.widgets.values():
            widget.catch_up()

    def catch_up(self, area: Rect) -> None:
        """Also lets go of what has ended, and gives a lone empty pane the first agent."""
        self.area = area
        roster = self._ctx.roster
        for pane in self.panes:
            agent = roster.get(pane.content.agent)
            followed = pane.content.agent or (self._last_agent and self._last_agent.key)
            if pane.content.view is PaneKind.SHELL and (not agent or agent.status.state.ended):
                self._remove(pane.id)
            elif pane.content.view is PaneKind.REVIEW and followed and not roster.get(followed):
                self._remove(pane.id)  # it would turn into another agent's, with the same keys to land it
            elif pane.content.agent and not agent:
                self.apply(root=tree.put(self.layout.root, pane.id, Content(pane.content.view)))
        terminals = [pane for pane in self.panes if pane.content.view is PaneKind.TERMINAL]
        if len(terminals) == 1 and not terminals[0].content.agent and roster.agents:
            self.apply(root=tree.put(self.layout.root, terminals[0].id, Content(agent=roster.agents[0].key)))
        if not self.widgets:
            self.apply()
        self._last_agent = self.current_agent
        self._place()

    def save(self) -> None:
        if self.layout != self._saved:
            self._saved = self.layout
            save_layout(self.layout)

    def release(self) -> None:
        self.save()
        for widget in self.widgets.values():
            widget.release()

    # Changes.

    def _new_pane(self, content: Content) -> Pane:
        hidden = tree.panes(self.layout.before_grid) if self.layout.before_grid else []
        return Pane(max(pane.id for pane in self.panes + hidden) + 1, content)

    def focus(self, pane_id: int) -> None:
        if pane_id != self.layout.focus:
            self.apply(focus=pane_id, zoomed=False)

    def id_of(self, widget: PaneWidget) -> int | None:
        return next((pane_id for pane_id, other in self.widgets.items() if other is widget), None)

    def show_in(self, pane_id: int, content: Content) -> None:
        zoomed = self.layout.zoomed and pane_id == self.layout.focus
        self.apply(root=tree.put(self.layout.root, pane_id, content), focus=pane_id, zoomed=zoomed)

    def show_here(self, content: Content) -> None:
        self._end_shell(self.focused)
        self.show_in(self.layout.focus, content)
        self._zoom_if_cramped()

    def make_room_for_prompt(self) -> None:
        self._zoom_if_cramped(_PROMPT_SIZE)

    def _zoom_if_cramped(self, size: tuple[int, int] | None = None) -> None:
        width, height = size or _USABLE_SIZES.get(self.focused.content.view, (0, 0))
        box = self.focused.box
        if box.width < min(width, self.area.width) or box.height < min(height, self.area.height):
            self.apply(zoomed=True)

    def show_beside(self, content: Content) -> None:
        """In the terminal pane that was used last, unless it is in one already. The focus stays."""
        pane = self.find(PaneKind.TERMINAL)
        if pane and all(other.content != content for other in self.panes):
            self.apply(root=tree.put(self.layout.root, pane.id, content))

    def show_agent(self, key: str) -> None:
        """Where it already is, or else in the terminal pane that was used last."""
        content = Content(agent=key)
        showing = [pane for pane in self.by_recency() if pane.content == content]
        pane = showing[0] if showing else self.find(PaneKind.TERMINAL)
        if pane:
            self.show_in(pane.id, content)
        else:
            new = self._new_pane(content)
            self.apply(root=Split(Axis.DOWN, new, self.layout.root, 0.65), focus=new.id, zoomed=False)

    def open_tool(self, content: Content) -> None:
        """In a row below the agents, which other tools share while it is wide enough."""
        new, root = self._new_pane(content), self.layout.root
        tools = tree.panes(root.second) if isinstance(root, Split) and root.axis is Axis.DOWN else []
        if (
            not isinstance(root, Split)
            or not tools
            or any(pane.content.view is PaneKind.TERMINAL for pane in tools)
        ):
            _, rows = _USABLE_SIZES.get(content.view, (0, _TOOL_ROWS))
            share = min(max(rows / max(self.area.height, 1), 0.3), 0.5)
            root = Split(Axis.DOWN, root, new, 1 - share)
        elif self.area.width // (len(tools) + 1) >= _LEAST_TOOL_WIDTH:
            root = replace(root, second=Split(Axis.ACROSS, root.second, new, len(tools) / (len(tools) + 1)))
        elif spare := [pane for pane in tools if pane.content.view is not PaneKind.SHELL]:
            root = tree.map_panes(root, lambda pane: new if pane is spare[-1] else pane)
        else:
            root = replace(root, second=Split(Axis.ACROSS, root.second, new))
        self.apply(root=root, focus=new.id, zoomed=False)
        self._zoom_if_cramped()

    def split(self, axis: Axis) -> None:
        """The new pane shows the first agent that is not in view yet."""
        shown = {pane.content for pane in self.panes}
        waiting = (Content(agent=agent.key) for agent in self._ctx.roster.agents)
        new = self._new_pane(next((content for content in waiting if content not in shown), Content()))
        root = tree.split(self.layout.root, self.layout.focus, axis, new)
        if tree.fits(root, self.area):
            self.apply(root=root, focus=new.id, zoomed=False)
        else:
            self._ctx.complain("There is no room for another pane.")

    def close(self, widget: PaneWidget) -> None:
        pane_id = self.id_of(widget)
        if pane_id is not None:
            self._end_shell(widget)
            self._remove(pane_id)

    def _remove(self, pane_id: int) -> None:
        root = tree.remove(self.layout.root, pane_id) or Pane(pane_id)
        focus = next((pane.id for pane in self.by_recency() if pane.id != pane_id), pane_id)
        self.apply(root=root, focus=focus, zoomed=self.layout.zoomed and focus == self.layout.focus)

    def _end_shell(self, widget: PaneWidget) -> None:
        ctx, content = self._ctx, widget.content
        agent = ctx.roster.get(content.agent)
        if agent and content.view is PaneKind.SHELL:
            ctx.jobs.run(partial(ctx.machine.close_shell, agent, content.terminal), otherwise=ignore)

    def move_focus(self, axis: Axis, step: int) -> None:
        target = tree.neighbor(tree.tile(self.layout.root, self.area), self.layout.focus, axis, step)
        if target is not None:
            self.focus(target)

    def beside(self, step: int) -> Pane:
        panes = self.panes
        return panes[(panes.index(self.focused_pane) + step) % len(panes)]

    def swap(self, step: int) -> None:
        self.apply(root=tree.swap(self.layout.root, self.focused_pane, self.beside(step)), zoomed=False)

    def resize(self, axis: Axis, cells: int) -> None:
        self.apply(
            root=tree.resize(self.layout.root, self.area, self.layout.focus, axis, cells), zoomed=False
        )

    def divider_at(self, x: int, y: int) -> Divider | None:
        several = len(tree.arrange(self._as_shown(), self.area)) > 1
        return tree.divider_at(self.layout.root, self.area, x, y) if several else None

    def drag(self, divider: Divider, position: int) -> None:
        self.apply(root=tree.move_divider(self.layout.root, divider, position))

    def next_preset(self) -> None:
        options = tree.presets(self.panes) if len(self.panes) > 1 else []
        for _ in options:
            self._preset = (self._preset + 1) % len(options)
            root = options[self._preset]
            differs = tree.tile(root, self.area) != tree.tile(self.layout.root, self.area)
            if tree.fits(root, self.area) and differs:
                self.apply(root=root, zoomed=False)
                return

    def toggle_grid(self, agents: list[Agent]) -> None:
        current = self.current_agent
        if before := self.layout.before_grid:
            self.apply(root=before, focus=tree.panes(before)[0].id, before_grid=None, zoomed=False)
        elif agents:
            first_id = self._new_pane(Content()).id
            members = [
                Pane(pane_id, Content(agent=agent.key)) for pane_id, agent in enumerate(agents, first_id)
            ]
            root: Node = tree.grid(members)
            if not tree.fits(root, self.area):
                key = self._ctx.settings.keymap.show("filter_agents")
                self._ctx.complain(f"There is no room for {len(agents)} panes. Filter them first: {key}")
                return
            self.apply(root=root, focus=first_id, before_grid=self.layout.root, zoomed=False)
        if current and (before or current in agents):
            self.show_agent(current.key)
