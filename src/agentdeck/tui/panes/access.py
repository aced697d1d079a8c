"""What one agent may do: its grants, which can be revoked here, its forwarded ports and its notices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.protocol.control import Revoke
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.api.screen import Pen
from agentdeck.tui.engine.canvas import ListKeys
from agentdeck.tui.engine.drawing import Line, fit, scrolled, tint, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.base import Labels, PaneWidget
from agentdeck.tui.state.layout import Content
from agentdeck.tui.theme import labels

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_SCOPES = {Scope.ONCE: "once", Scope.AGENT: "this agent", Scope.PROJECT: "project", Scope.ALWAYS: "always"}


class AccessPane(ListKeys, PaneWidget):
    GROUPS = (Group.ACCESS, Group.LISTS)

    def __init__(self, deck: "Dashboard", content: Content) -> None:
        super().__init__(deck, content)
        self._grants: Sequence[Grant] = ()
        self._selected = self._top = self._first_grant_line = 0

    def catch_up(self) -> None:
        grants = self.agent.status.grants if self.agent else ()
        if self._grants and self._grants[self._selected] in grants:
            self._selected = grants.index(self._grants[self._selected])
        self._grants = grants
        self.move_by(0)

    def top_labels(self) -> Labels:
        look, agent = self.look, self.agent
        if not agent:
            return [("Access", self.title_pen)], ()
        title = [("Access", self.title_pen), (" · ", look.muted), *labels.marked_name(agent, look, look.text)]
        return title, [(labels.counted(len(self._grants), "grant"), look.muted)]

    def footer_actions(self) -> Sequence[str]:
        return ("revoke", "down", "up") if self._grants else ()

    def _preamble(self, agent: Agent, width: int) -> list[Line]:
        look = self.look
        notices = list(agent.status.notices)
        if agent.record.sandbox is Backend.NONE:
            notices.insert(0, "This agent has no sandbox: it can do all that you can.")
        lines: list[Line] = []
        for notice in notices:
            for number, line in enumerate(wrap(notice, look.text, width - 4)):
                lines.append([("   " if number else " ! ", look.waiting), *line])
        for port in agent.status.ports:
            address = f"http://localhost:{port.host}"
            link = Pen(look.accent.foreground, underline=1, link=address)
            lines.append([(" → ", look.working), (f"port {port.inside} is at ", look.text), (address, link)])
        return [*lines, ()] if lines else []

    def body(self, width: int, height: int) -> Sequence[Line]:
        look = self.look
        lines = self._preamble(self.agent, width) if self.agent else []
        self._first_grant_line = len(lines)
        if not self._grants and not lines:
            return self.explain(
                ("No grants yet", look.strong), "What you allow or deny in the inbox is listed here."
            )
        for number, grant in enumerate(self._grants):
            verb = "reach" if grant.kind is AccessKind.NETWORK else grant.kind.value
            verdict = (f"✓ {verb:<6}", look.done) if grant.allowed else (f"✗ {verb:<6}", look.error)
            selected = number == self._selected and self.has_keyboard
            left = [
                ("▌" if selected else " ", look.accent),
                verdict,
                (labels.home_relative(grant.target), look.text),
            ]
            line = fit(left, width, [(f" {_SCOPES[grant.scope]} ", look.muted)])
            lines.append(tint(line, look.selection) if selected else line)
        wanted = self._first_grant_line + self._selected if self._grants else 0
        self._top = scrolled(self._top if self._selected else 0, wanted, height, len(lines))
        return lines[self._top :]

    def move_by(self, count: int) -> None:
        self._selected = max(0, min(self._selected + count, len(self._grants) - 1))

    def point(self, pointer: Pointer) -> None:
        if pointer.wheel:
            self.move_by(pointer.wheel)
        elif pointer.clicked:
            self.move_by(self._top + pointer.y - 1 - self._first_grant_line - self._selected)

    def do_revoke(self) -> None:
        if self.agent and self._grants:
            grant = self._grants[self._selected]
            self.deck.roster.send(self.agent.key, Revoke(grant.kind, grant.target))
