"""Grants an agent something before it asks."""

from collections.abc import Sequence
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.requests import AccessKind, Scope
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.engine.drawing import Line, tint, wrap
from agentdeck.tui.engine.events import Key
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import pill
from agentdeck.tui.theme import labels

_EXAMPLES = {
    AccessKind.READ: "~/src/billing",
    AccessKind.WRITE: "~/src/billing",
    AccessKind.NETWORK: "localhost:5432",
    AccessKind.CREDENTIAL: "read from git.example.test",
}
_KINDS = list(_EXAMPLES)
_SCOPES = [Scope.AGENT, Scope.PROJECT, Scope.ALWAYS]
_KIND_ROW, _TARGET_ROW, _SCOPE_ROW = range(3)
_STEPS = {"left": -1, "right": 1, "space": 1}
_MARGIN = 7


class GrantDialog(Dialog):
    WIDTH = 64

    def __init__(self, ctx: Context, agent: Agent) -> None:
        super().__init__(ctx, f"Add a grant for {agent.label}")
        self._agent = agent
        self._target = LineEditor()
        self._kind, self._scope = AccessKind.READ, Scope.AGENT
        self._problem = ""
        self._sending = False
        self._go_to(_TARGET_ROW)

    def _go_to(self, row: int) -> None:
        self._row = row % 3
        self.editor = self._target if self._row == _TARGET_ROW else None

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("next_item"), self.hint("accept", "allow"), self.hint("cancel")]

    def _options(self, row: int, words: Sequence[str], chosen: int) -> Line:
        styles = self.styles
        pen = pill(styles.accent) if row == self._row else styles.strong
        line = [(f" {word} ", pen if place == chosen else styles.muted) for place, word in enumerate(words)]
        return [*line, (" ←→", styles.accent)] if row == self._row else line

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        entry = self.field(self._target, _MARGIN + 1, 2, width - _MARGIN - 1, _EXAMPLES[self._kind])
        rows = {
            "May": self._options(_KIND_ROW, list(map(labels.access_verb, _KINDS)), _KINDS.index(self._kind)),
            "What": tint(entry, styles.selection),
            "For": self._options(_SCOPE_ROW, ("this agent", "project", "always"), _SCOPES.index(self._scope)),
        }
        lines: list[Line] = [[(f" {name}".ljust(_MARGIN), styles.muted), *row] for name, row in rows.items()]
        if self._problem:
            lines += [[(" ", styles.text), *line] for line in wrap(self._problem, styles.error, width - 2)]
        return lines

    def stray_key(self, key: Key) -> None:
        step = _STEPS.get(key.name, 0)
        if self._row == _KIND_ROW:
            self._kind = _KINDS[(_KINDS.index(self._kind) + step) % len(_KINDS)]
        else:
            self._scope = _SCOPES[(_SCOPES.index(self._scope) + step) % len(_SCOPES)]

    def do_next_item(self) -> None:
        self._go_to(self._row + 1)

    def do_previous_item(self) -> None:
        self._go_to(self._row - 1)

    def do_accept(self) -> None:
        text = self._target.text.strip()
        if not text:
            self._problem = f"Say what it is for, such as {_EXAMPLES[self._kind]}."
            self._go_to(_TARGET_ROW)
        elif self._kind.is_file and not text.startswith(("/", "~")):
            self._problem = "Write the whole path, beginning with / or ~."
        elif not self._sending:
            self._sending = True
            grant = partial(self._grant, self._kind, text, self._scope)
            self.ctx.jobs.run(grant, self._granted, self._refused, lane=self._agent.key)

    def _grant(self, kind: AccessKind, text: str, scope: Scope) -> None:
        machine = self.ctx.machine
        machine.allow(self._agent, kind, machine.resolve_target(self._agent, kind, text), scope)

    def _granted(self, _: None) -> None:
        if self.ctx.dialog is self:
            self.ctx.close_dialog()

    def _refused(self, problem: str) -> None:
        self._problem, self._sending = problem, False
        if self.ctx.dialog is not self:
            self.ctx.complain(problem)
