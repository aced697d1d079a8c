"""Going to agents, and coming back."""

from collections.abc import Sequence
from typing import NamedTuple

from agentdeck.api import attention
from agentdeck.api.agent import Agent
from agentdeck.api.requests import AccessKind
from agentdeck.tui.context import Context
from agentdeck.tui.panes.inbox import InboxPane
from agentdeck.tui.state.layout import Content, Pane, PaneKind
from agentdeck.tui.workspace import Workspace


class Place(NamedTuple):
    focus: int
    terminal: Pane | None  # the terminal pane last used, and what it showed
    zoomed: bool


class Navigator:
    def __init__(self, ctx: Context, workspace: Workspace) -> None:
        self._ctx = ctx
        self._workspace = workspace
        self._back: Place | None = None
        self._landing: Place | None = None  # where the last jump led
        self._jumped_to: str | None = None
        self._borrowed_inbox: InboxPane | None = None  # one that a jump opened; it closes on the way back
        self._before_inbox: Content | None = None  # what the terminal pane showed when the user left it

    @property
    def can_go_back(self) -> bool:
        return self._back is not None

    @property
    def current_agent(self) -> Agent | None:
        return self._workspace.current_agent

    def here(self) -> Place:
        layout = self._workspace.layout
        return Place(layout.focus, self._workspace.find(PaneKind.TERMINAL), layout.zoomed)

    def leaving(self, place: Place) -> None:
        """Call after a move, with where it began."""
        if place[:2] != self.here()[:2]:
            self._back = place

    def go_to(self, key: str) -> None:
        origin = self.here()
        self._workspace.show_agent(key)
        if origin == self._landing:
            self._landing = self.here()  # still on the trip that the jump began
        else:
            self.leaving(origin)

    def step(self, step: int, among: Sequence[Agent]) -> None:
        keys = [agent.key for agent in among]
        current = self._workspace.current_agent
        if keys:
            place = keys.index(current.key) + step if current and current.key in keys else 0
            self.switch_to(keys[place % len(keys)])

    def switch_to(self, key: str) -> None:
        self._landing = None
        self.go_to(key)

    def open_inbox(self) -> InboxPane:
        terminal = self._workspace.find(PaneKind.TERMINAL)
        self._before_inbox = terminal.content if terminal else None
        if pane := self._workspace.find(PaneKind.INBOX):
            self._workspace.focus(pane.id)
        else:
            self._workspace.open_tool(Content(PaneKind.INBOX))
        inbox = self._workspace.focused
        assert isinstance(inbox, InboxPane)
        return inbox

    def follow_inbox(self) -> None:
        """While the user is in the inbox, the agent that asks is beside it."""
        inbox = self._workspace.focused
        if not isinstance(inbox, InboxPane):
            self._before_inbox = None
        elif key := inbox.asker():
            on_trip = self.here() == self._landing
            self._workspace.show_beside(Content(agent=key))
            if on_trip:
                self._landing = self.here()

    def close_pane(self) -> None:
        """After a look into the inbox, typing goes on with the agent that it went to before."""
        workspace = self._workspace
        if isinstance(workspace.focused, InboxPane) and self._before_inbox:
            workspace.show_beside(self._before_inbox)
        workspace.close(workspace.focused)

    def jump(self) -> None:
        """Jumps in a row count as one trip, so the way back leads to where the first began."""
        origin = self.here()
        on_trip = origin == self._landing
        agent = attention.next_to_visit(self._ctx.roster.agents, self._jumped_to if on_trip else None)
        if not agent:
            self._ctx.inform("Nobody is waiting.")
            return
        self._workspace.show_agent(agent.key)
        oldest = next((request for request in agent.status.requests if request.held), None)
        if oldest and oldest.kind is not AccessKind.AGENT:
            had_inbox = self._workspace.find(PaneKind.INBOX)
            inbox = self.open_inbox()
            inbox.choose_agent(agent.key)
            self._before_inbox = None
            if not had_inbox:
                self._borrowed_inbox = inbox
        elif oldest:
            self._workspace.make_room_for_prompt()
        if not on_trip:
            self.leaving(origin)
        self._landing, self._jumped_to = self.here(), agent.key

    def go_back(self) -> None:
        place = self._back
        if not place:
            return
        workspace, origin = self._workspace, self.here()
        if self._borrowed_inbox and workspace.id_of(self._borrowed_inbox) != place.focus:
            workspace.close(self._borrowed_inbox)
        self._borrowed_inbox = self._landing = None
        terminals = {pane.id for pane in workspace.panes if pane.content.view is PaneKind.TERMINAL}
        if place.terminal and place.terminal.id in terminals:
            workspace.show_in(place.terminal.id, place.terminal.content)
        elif place.terminal and place.terminal.content.agent:
            workspace.show_agent(place.terminal.content.agent)
        if place.focus in workspace.widgets:
            workspace.apply(focus=place.focus, zoomed=place.zoomed)
        self._back = origin
