"""Dialogs in which the user writes several lines, here or in their own editor."""

from collections.abc import Callable, Sequence
from functools import partial

from agentdeck.api.errors import UserError
from agentdeck.api.screen import Cursor, Modes
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.engine.drawing import Line, fit, tint, wrap
from agentdeck.tui.engine.events import Key
from agentdeck.tui.engine.text_editor import TextEditor
from agentdeck.tui.external_editor import edit_text
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.state.history import add_to_history, load_history

_DISTINCT_KEYS = Modes(kitty_keyboard=1)  # without it, shift+enter arrives as enter
_LEAST_ROWS = 3


class WritingDialog(Dialog):
    """The keys of `Group.WRITING` work while `editor` is a TextEditor."""

    def __init__(self, ctx: Context, heading: str, history: str | None = None) -> None:
        """`history` names the kind of text, if earlier ones are to be offered."""
        super().__init__(ctx, heading)
        self._history = history
        self.earlier = load_history(history) if history else []

    @property
    def writing(self) -> TextEditor | None:
        return self.editor if isinstance(self.editor, TextEditor) else None

    def remember(self, text: str) -> None:
        if self._history:
            self.ctx.jobs.run(partial(add_to_history, self._history, text), lane="history")

    # Drawing.

    def text_field(
        self, editor: TextEditor, x: int, y: int, width: int, height: int, placeholder: str = ""
    ) -> list[Line]:
        """Like `field`, with `height` rows."""
        styles = self.styles
        rows, column, row = editor.rows(width, height)
        if editor is self.editor:
            self.caret = Cursor(x + column, y + row, True)
        spans = [(text, styles.text) for text in rows] if editor.text else [(placeholder, styles.muted)]
        return [fit(spans[number : number + 1], width) for number in range(height)]

    def writing_hints(self) -> list[Line]:
        earlier = self.hint("earlier_texts") if self.earlier else ()
        return [self.hint("new_line"), self.hint("external_editor"), earlier] if self.writing else []

    # Input.

    @property
    def wanted_modes(self) -> Modes:
        return _DISTINCT_KEYS if self.writing else Modes()

    @property
    def key_groups(self) -> tuple[Group, ...]:
        return (Group.WRITING, Group.DIALOGS) if self.writing else super().key_groups

    def press(self, key: Key) -> None:
        """The arrows go through the history or the text, and from its edge to another field."""
        editor, by = self.writing, {"up": -1, "down": 1}.get(key.name)
        if editor and by and (editor.recall(self.earlier, -by) or editor.move_rows(by)):
            self.edited()
        else:
            super().press(key)

    def do_new_line(self) -> None:
        self.paste(b"\n")

    def do_external_editor(self) -> None:
        async def edit(editor: TextEditor) -> None:
            try:
                editor.replace(await edit_text(self.ctx.display, editor.text))
            except (UserError, OSError) as error:
                self.ctx.complain(str(error))
            self.edited()
            self.ctx.update_soon()

        if self.writing:
            self.ctx.jobs.start_task(edit(self.writing))

    def do_earlier_texts(self) -> None:
        if not self.earlier:
            self.ctx.inform("There are no earlier texts yet.")
            return
        items = [Item(" ".join(text.split()), "", partial(self._come_back, text)) for text in self.earlier]
        self.ctx.open_dialog(_HistoryPicker(self.ctx, items, partial(self._come_back, "")))

    def _come_back(self, text: str) -> None:
        """What was picked goes in at the cursor, so nothing that the user wrote is lost."""
        self.ctx.open_dialog(self)
        self.paste(text.encode(errors="replace"))


class _HistoryPicker(Picker):
    def __init__(self, ctx: Context, items: Sequence[Item], go_back: Callable[[], None]) -> None:
        super().__init__(ctx, "Earlier texts", items)
        self._go_back = go_back

    def do_cancel(self) -> None:
        self._go_back()


class TextDialog(WritingDialog):
    """Asks for one text of any length."""

    WIDTH = 92

    def __init__(
        self,
        ctx: Context,
        heading: str,
        then: Callable[[str], None],
        *,
        note: str = "",
        verb: str = "accept",
        history: str | None = None,
    ) -> None:
        super().__init__(ctx, heading, history)
        self._then, self._note, self._verb = then, note, verb
        self.editor = self._text = TextEditor()

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept", self._verb), *self.writing_hints(), self.hint("cancel")]

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles, space = self.styles, (" ", self.styles.text)
        note = wrap(self._note, styles.muted, width - 2)[: max(height - 1, 0)] if self._note else []
        rows = max(min(max(self._text.height_at(width - 2), _LEAST_ROWS), height - len(note)), 1)
        entry = self.text_field(self._text, 2, len(note) + 1, width - 2, rows)
        return [[space, *line] for line in (*note, *(tint(row, styles.selection) for row in entry))]

    def do_accept(self) -> None:
        if not (text := self._text.text.strip()):
            self.ctx.inform("There is no text yet.")
            return
        self.ctx.close_dialog()
        self._then(text)

    def closing(self) -> None:
        self.remember(self._text.text.strip())  # also if it is not used: a stray click must not cost it
