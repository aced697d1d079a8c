"""The outer terminal's screen: the canvases on it, its cursor, and sequences that draw nothing."""

import base64
import os
from collections.abc import Collection, Iterable, Sequence

from agentdeck.api.errors import UserError
from agentdeck.api.screen import Cursor, Modes
from agentdeck.api.text import printable
from agentdeck.config.schema import Notify
from agentdeck.tui.engine.application import Application
from agentdeck.tui.engine.canvas import Canvas
from agentdeck.tui.engine.geometry import NOWHERE, Rect


class Display:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._covers: dict[Canvas, Rect] = {}  # what floats over the panes, topmost first

    @property
    def area(self) -> Rect:
        return Rect(0, 0, *self._app.size)

    def add(self, canvas: Canvas) -> None:
        """Keys and news still arrive while the application closes, and Textual refuses new widgets then."""
        if self._app.screen.is_attached:
            self._app.screen.mount(canvas.surface)

    def remove(self, canvas: Canvas) -> None:
        canvas.place(NOWHERE)
        canvas.surface.remove()
        canvas.renew_surface()

    def set_floating(self, canvases: Iterable[Canvas]) -> None:
        """Topmost first. Neither the cursor nor a row written at once may show through these."""
        self._covers = {canvas: canvas.box for canvas in canvases if canvas.on_screen}

    def is_laid_out(self, canvases: Collection[Canvas]) -> bool:
        """Whether Textual has each of them where it belongs, and nothing else."""
        screen = self._app.screen
        theirs = {widget: tuple(region) for widget, (region, _) in screen._compositor.visible_widgets.items()}
        theirs.pop(screen, None)
        return theirs == {canvas.surface: canvas.box for canvas in canvases if canvas.on_screen}

    def show_now(self, canvases: Collection[Canvas]) -> None:
        """Ahead of Textual's frame timer. If something has moved, that frame is needed to lay it out."""
        if self.is_laid_out(canvases):
            screen = self._app.screen
            screen._compositor.update_widgets({canvas.surface for canvas in canvases})
            self._app._display(screen, screen._compositor.render_update())

    def end_update(self, owner: Canvas, modes: Modes) -> None:
        """The real cursor becomes the caret of `owner`, and keys are encoded as `modes` says."""
        outer = self._app.outer
        if not outer:
            return
        outer.mirror(modes)
        caret = owner.caret or Cursor()
        x, y = owner.box.x + caret.x, owner.box.y + caret.y
        visible = caret.visible
        if visible and self._covers:
            topmost = next((each for each in (*self._covers, owner) if each.box.contains(x, y)), None)
            visible = topmost is owner
        outer.end_update(Cursor(x, y, visible, caret.shape))

    def put(self, sequence: str) -> None:
        if self._app.outer:
            self._app.outer.put(sequence)

    async def lend(self, command: Sequence[str]) -> int:
        """Gives the terminal to a program until it ends, and returns its exit code."""
        if not self._app.outer:
            raise UserError("There is no terminal to run it in.")
        return await self._app.outer.lend(command)

    # The fast path: a terminal's rows go around Textual.

    @property
    def is_real(self) -> bool:
        return self._app.outer is not None

    def covered_lines(self, box: Rect) -> set[int]:
        return {
            y
            for cover in self._covers.values()
            if cover.x < box.x + box.width and box.x < cover.x + cover.width
            for y in range(cover.y, cover.y + cover.height)
        }

    def write_rows(self, codes: Sequence[str]) -> None:
        """They go out with the next `end_update`."""
        outer = self._app.outer
        if outer and codes:
            outer.begin_update()
            outer.write("".join(codes))


def copy_sequence(text: str) -> str:
    return f"\x1b]52;c;{base64.b64encode(text.encode(errors='replace')).decode()}\x07"


def alert_sequence(settings: Notify, title: str, body: str) -> str:
    """Asks the outer terminal for the user's attention."""
    title, body = (printable(text).replace(";", ",") for text in (title, body))
    sequence = ""
    if settings.terminal:
        if os.environ.get("KITTY_WINDOW_ID") or os.environ.get("LC_TERMINAL") == "iTerm2":
            sequence = f"\x1b]9;{title} {body}\x1b\\"
        else:
            sequence = f"\x1b]777;notify;{title};{body}\x1b\\"
        if os.environ.get("TMUX"):
            sequence = "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    if settings.bell:
        sequence += "\a"
    return sequence
