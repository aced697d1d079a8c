"""Dialogs that ask one thing."""

from collections.abc import Callable, Sequence

from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import Dialog, ReadingDialog
from agentdeck.tui.engine.drawing import Line, tint, wrap
from agentdeck.tui.engine.line_editor import LineEditor

_MAX_QUOTE_LINES = 10


class Confirmation(Dialog):
    WIDTH = 64

    def __init__(
        self, ctx: Context, heading: str, text: str, verb: str, then: Callable[[], None], quote: str = ""
    ) -> None:
        super().__init__(ctx, heading)
        self._text, self._verb, self._then, self._quote = text, verb, then, quote

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept", self._verb), self.hint("cancel")]

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles = self.styles
        lines: list[Line] = [[(" ", styles.text), *line] for line in wrap(self._text, styles.text, width - 2)]
        parts = self._quote[: width * _MAX_QUOTE_LINES].splitlines()
        quoted = [line for part in parts for line in wrap(part, styles.waiting, width - 4)]
        room = max(min(_MAX_QUOTE_LINES, height - len(lines)), 1)
        if len(quoted) > room:
            quoted[room - 1 :] = [[("… and more", styles.muted)]]
        return [*lines, *([(" │ ", styles.border), *line] for line in quoted)]

    def do_accept(self) -> None:
        self.ctx.close_dialog()
        self._then()


class Consent(ReadingDialog):
    """Asks to allow a list of things. Unlike a `Confirmation`, it shows all of them first."""

    def __init__(
        self, ctx: Context, heading: str, text: str, items: Sequence[str], then: Callable[[], None]
    ) -> None:
        super().__init__(ctx, heading)
        self._text, self._items, self._then = text, items, then

    def key_hints(self) -> Sequence[Line]:
        return [self.accept_hint("allow"), self.hint("cancel")]

    def text(self, width: int) -> Sequence[Line]:
        styles = self.styles
        quoted = (line for item in self._items for line in wrap(item, styles.waiting, width - 2))
        return [*wrap(self._text, styles.text, width), *([("│ ", styles.border), *line] for line in quoted)]

    def do_accept(self) -> None:
        if self.has_unread:
            self.read_on()
        else:
            self.ctx.close_dialog()
            self._then()


class TextQuestion(Dialog):
    def __init__(self, ctx: Context, heading: str, text: str, then: Callable[[str], None]) -> None:
        super().__init__(ctx, heading)
        self._text, self._then = text, then
        self.editor = self._answer = LineEditor()

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept"), self.hint("cancel")]

    def body(self, width: int, height: int) -> Sequence[Line]:
        space = " ", self.styles.text
        lines: list[Line] = [
            [space, *line] for line in wrap(self._text, self.styles.muted, width - 2)[: height - 1]
        ]
        entry = self.field(self._answer, 2, len(lines) + 1, width - 2)
        return [*lines, [space, *tint(entry, self.styles.selection)]]

    def do_accept(self) -> None:
        self.ctx.close_dialog()
        if self._answer.text.strip():
            self._then(self._answer.text.strip())
