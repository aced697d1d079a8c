"""What one agent may do: its grants, which can be revoked here, its forwarded ports and its notices."""

from collections.abc import Sequence
from functools import partial

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.requests import Grant, Scope
from agentdeck.api.screen import Pen
from agentdeck.tui.browser import address_of
from agentdeck.tui.context import Context, ListKeys
from agentdeck.tui.engine.drawing import Line, fit, scrolled, tint, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.state.layout import Content
from agentdeck.tui.theme import labels

_SCOPES = {Scope.ONCE: "once", Scope.AGENT: "this agent", Scope.PROJECT: "project", Scope.ALWAYS: "always"}


class AccessPane(ListKeys, PaneWidget):
    GROUPS = (Group.ACCESS, Group.LISTS)

    def __init__(self, ctx: Context, host: PaneHost, content: Content) -> None:
        super().__init__(ctx, host, content)
        self._grants: Sequence[Grant] = ()
        self._selected = self._top = self._first_grant_line = 0

    def catch_up(self) -> None:
        grants = self.agent.status.grants if self.agent else ()
        if self._grants and self._grants[self._selected] in grants:
            self._selected = grants.index(self._grants[self._selected])
        self._grants = grants
        self.move_by(0)

    def top_labels(self) -> Labels:
        styles, agent = self.styles, self.agent
        if not agent:
            return [("Access", self.title_pen)], ()
        title = [
            ("Access", self.title_pen),
            (" · ", styles.muted),
            *labels.marked_name(agent, styles, styles.text),
        ]
        return title, [(labels.counted(len(self._grants), "grant"), styles.muted)]

    def footer_actions(self) -> Sequence[str]:
        return ("add_grant", "revoke", "down", "up") if self._grants else ("add_grant",)

    def _preamble(self, agent: Agent, width: int) -> list[Line]:
        styles = self.styles
        notices = list(agent.status.notices)
        if agent.record.sandbox is Backend.NONE:
            notices.insert(0, "This agent has no sandbox: it can do all that you can.")
        lines: list[Line] = []
        for notice in notices:
            for number, line in enumerate(wrap(notice, styles.text, width - 4)):
                lines.append([("   " if number else " ! ", styles.waiting), *line])
        for port in agent.status.ports:
            address = address_of(port)
            link = Pen(styles.accent.foreground, underline=1, link=address)
            lines.append(
                [(" → ", styles.working), (f"port {port.inside} is at ", styles.text), (address, link)]
            )
        return [*lines, ()] if lines else []

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        lines = self._preamble(self.agent, width) if self.agent else []
        self._first_grant_line = len(lines)
        if not self._grants and not lines:
            return self.explain(
                ("No grants yet", styles.strong),
                "What you allow or deny in the inbox is listed here.",
                [self.hint("add_grant")],
            )
        for number, grant in enumerate(self._grants):
            verb = "list" if grant.listing else labels.access_verb(grant.kind)
            verdict = (f"✓ {verb:<6}", styles.done) if grant.allowed else (f"✗ {verb:<6}", styles.error)
            selected = number == self._selected and self.has_keyboard
            left = [
                ("▌" if selected else " ", styles.accent),
                verdict,
                (labels.home_relative(grant.target), styles.text),
            ]
            line = fit(left, width, [(f" {_SCOPES[grant.scope]} ", styles.muted)])
            lines.append(tint(line, styles.selection) if selected else line)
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

    def do_add_grant(self) -> None:
        from agentdeck.tui.dialogs.grant import GrantDialog

        if self.agent:
            self.ctx.open_dialog(GrantDialog(self.ctx, self.agent))

    def do_revoke(self) -> None:
        if self.agent and self._grants:
            grant = self._grants[self._selected]
            revoke = partial(self.ctx.machine.revoke, self.agent, grant.kind, grant.target)
            self.ctx.jobs.run(revoke, lane=self.agent.key)
