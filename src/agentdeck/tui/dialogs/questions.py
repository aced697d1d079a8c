"""Dialogs that ask one thing."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.engine.drawing import Line, tint, wrap
from agentdeck.tui.engine.line_editor import LineEditor

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_MAX_QUOTE_LINES = 10


class Confirmation(Dialog):
    WIDTH = 64

    def __init__(
        self, deck: "Dashboard", heading: str, text: str, verb: str, then: Callable[[], None], quote: str = ""
    ) -> None:
        super().__init__(deck, heading)
        self._text, self._verb, self._then, self._quote = text, verb, then, quote

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept", self._verb), self.hint("cancel")]

    def body(self, width: int, height: int) -> Sequence[Line]:
        look = self.look
        lines: list[Line] = [[(" ", look.text), *line] for line in wrap(self._text, look.text, width - 2)]
        parts = self._quote[: width * _MAX_QUOTE_LINES].splitlines()
        quoted = [line for part in parts for line in wrap(part, look.waiting, width - 4)]
        room = max(min(_MAX_QUOTE_LINES, height - len(lines)), 1)
        if len(quoted) > room:
            quoted[room - 1 :] = [[("… and more", look.muted)]]
        return [*lines, *([(" │ ", look.border), *line] for line in quoted)]

    def do_accept(self) -> None:
        self.deck.close_dialog()
        self._then()


class TextQuestion(Dialog):
    def __init__(self, deck: "Dashboard", heading: str, text: str, then: Callable[[str], None]) -> None:
        super().__init__(deck, heading)
        self._text, self._then = text, then
        self.editor = self._answer = LineEditor()

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept"), self.hint("cancel")]

    def body(self, width: int, height: int) -> Sequence[Line]:
        space = " ", self.look.text
        lines: list[Line] = [
            [space, *line] for line in wrap(self._text, self.look.muted, width - 2)[: height - 1]
        ]
        entry = self.field(self._answer, 2, len(lines) + 1, width - 2)
        return [*lines, [space, *tint(entry, self.look.selection)]]

    def do_accept(self) -> None:
        self.deck.close_dialog()
        if self._answer.text.strip():
            self._then(self._answer.text.strip())
