"""What every pane, dialog and bar is built on: a narrow context, and the base class that holds it.

The context has what any of them may need: the machine and its agents, the settings, background jobs, and a
few ways to address the user. It does not lead to the dashboard, the layout or the commands. A widget that
needs more is given it when it is made.

Textual delivers keys through queues, so that keys typed ahead can overtake a change of focus. Here the router
calls `Widget.press` directly.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

from agentdeck.api.machine import Machines
from agentdeck.api.screen import Cursor, Modes
from agentdeck.tui.clipboard import copy_with_tool
from agentdeck.tui.engine.canvas import Canvas
from agentdeck.tui.engine.display import Display, copy_sequence
from agentdeck.tui.engine.drawing import Span, fit
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.geometry import NOWHERE, Rect
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.keys.actions import ACTIONS, Group
from agentdeck.tui.state.jobs import Jobs, StartTask
from agentdeck.tui.state.roster import Roster
from agentdeck.tui.state.settings import Settings
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles, Themes

WHEEL_LINES = 3
_LEAST_TOAST_SECONDS = 2
_MAX_TOAST_CHARACTERS = 1000
_CHARACTERS_READ_PER_SECOND = 20


@dataclass
class InputState:
    """The router keeps this."""

    prefix: Key | None = None  # while it waits for the key that follows
    guide_due: bool = False  # it has waited for long enough to show what can follow
    key_count: int = 0  # by this, slow work can tell whether the user has gone on typing
    window_focused: bool = True


class ToastText(NamedTuple):
    text: str
    failure: bool


class Context:
    def __init__(
        self,
        machine: Machines,
        display: Display,
        roster: Roster,
        *,
        now: Callable[[], float],
        focused: Callable[[], "Widget"],
        update_soon: Callable[[], None],
        start_task: StartTask,
    ) -> None:
        """`focused` gives the widget that has the keyboard while no dialog is open."""
        self.machine = machine  # its methods block, so they are called through `jobs`
        self.display = display
        self.roster = roster
        self.now = now
        self.update_soon = update_soon
        self.settings = Settings()
        self.themes = Themes(self.settings.theme)
        self.jobs = Jobs(start_task, self.complain, update_soon)
        self.input = InputState()
        self.dialog: Widget | None = None
        self.toast: ToastText | None = None
        self._focused = focused
        self._toast_timer: asyncio.TimerHandle | None = None

    @property
    def styles(self) -> Styles:
        return self.themes.styles

    # The keyboard.

    @property
    def keyboard_owner(self) -> "Widget":
        return self.dialog or self._focused()

    def open_dialog(self, dialog: "Widget") -> None:
        self.close_dialog()
        if self.toast and not self.toast.failure:  # it would cover what the dialog asks
            self.dismiss_toast()
        self.dialog = dialog
        self.display.add(dialog)
        self.update_soon()

    def close_dialog(self) -> None:
        if self.dialog:
            self.dialog.closing()
            self.display.remove(self.dialog)
            self.dialog = None
            self.update_soon()

    def settle_cursor(self) -> None:
        """Ends an update: the real cursor and the key encoding become those of whatever has the keyboard."""
        if self.display.is_real:
            owner = self.keyboard_owner
            self.display.end_update(owner, Modes() if self.input.prefix else owner.wanted_modes)

    # Addressing the user.

    def inform(self, text: str) -> None:
        self._show_toast(text, failure=False)

    def complain(self, text: str) -> None:
        self._show_toast(text, failure=True)

    def dismiss_toast(self) -> None:
        self.toast = None
        self.update_soon()

    def _show_toast(self, text: str, failure: bool) -> None:
        text = text[:_MAX_TOAST_CHARACTERS]
        self.toast = ToastText(text, failure) if text else None
        if self._toast_timer:
            self._toast_timer.cancel()
        seconds = _LEAST_TOAST_SECONDS * (3 if failure else 1) + len(text) / _CHARACTERS_READ_PER_SECOND
        self._toast_timer = asyncio.get_running_loop().call_later(seconds, self.dismiss_toast)
        self.update_soon()

    def copy(self, text: str) -> None:
        """To the user's clipboard."""
        if text:
            self.display.put(copy_sequence(text))
            self.jobs.run(partial(copy_with_tool, text))
            self.inform(f"Copied {labels.counted(len(text), 'character')}.")


class Widget(Canvas):
    GROUPS: ClassVar[tuple[Group, ...]] = ()  # of the keys that work here

    def __init__(self, ctx: Context) -> None:
        super().__init__()
        self.ctx = ctx
        self.editor: LineEditor | None = None  # while there is one, text goes to it

    # Drawing.

    @property
    def styles(self) -> Styles:
        return self.ctx.themes.styles

    def wanted_box(self, area: Rect) -> Rect:
        """Where in `area` it belongs, if it is one that floats."""
        return NOWHERE

    def hint(self, action: str, label: str | None = None, *, with_prefix: bool = True) -> list[Span]:
        """A key and what it does; nothing if the user has unbound it."""
        key = self.ctx.settings.keymap.show(action, with_prefix=with_prefix)
        return self.fixed_hint(key, ACTIONS[action].label if label is None else label) if key else []

    def fixed_hint(self, key: str, label: str) -> list[Span]:
        """For a key that is not in the keymap."""
        return [(key, bold(self.styles.accent)), (f" {label}", self.styles.muted)]

    def field(self, editor: LineEditor, x: int, y: int, width: int, placeholder: str = "") -> list[Span]:
        """Draws an editor whose text begins at `x`, `y`, and puts the cursor there if it is in use."""
        text, column = editor.view(width)
        if editor is self.editor:
            self.caret = Cursor(x + column, y, True)
        return fit([(text, self.styles.text) if text else (placeholder, self.styles.muted)], width)

    # Input.

    @property
    def has_keyboard(self) -> bool:
        return self.ctx.keyboard_owner is self

    @property
    def wanted_modes(self) -> Modes:
        """How the outer terminal should encode keys while this has the keyboard."""
        return Modes()

    @property
    def key_groups(self) -> tuple[Group, ...]:
        return (Group.DIALOGS,) if self.editor else self.GROUPS

    def footer_actions(self) -> Sequence[str]:
        return ("accept", "cancel") if self.editor else ()

    def press(self, key: Key) -> None:
        action = self.ctx.settings.keymap.within(self.key_groups, key.name)
        if self.editor and (key.text or not action):
            self.editor.press(key)
            self.edited()
        elif not action:
            self.stray_key(key)
        else:
            self.perform(action.name)

    def handler_owner(self) -> object:
        return self

    def perform(self, action: str) -> None:
        if handler := getattr(self.handler_owner(), f"do_{action}", None):
            handler()

    def paste(self, data: bytes) -> None:
        if self.editor:
            self.editor.insert(data.decode(errors="replace"))
            self.edited()

    def edited(self) -> None:
        """The editor's text may have changed."""

    def closing(self) -> None:
        """It is a dialog, and is being closed, by whatever means."""

    def stray_key(self, key: Key) -> None:
        """A key that means nothing here."""

    def point(self, pointer: Pointer) -> None:
        """A mouse event, placed within `box`."""


class ListKeys:
    """The keys of `Group.LISTS`, for a widget that can move a selection."""

    box: Rect

    def move_by(self, count: int) -> None:
        raise NotImplementedError

    def do_up(self) -> None:
        self.move_by(-1)

    def do_down(self) -> None:
        self.move_by(1)

    def do_page_up(self) -> None:
        self.move_by(-max(self.box.height - 3, 1))

    def do_page_down(self) -> None:
        self.move_by(max(self.box.height - 3, 1))

    def do_top(self) -> None:
        self.move_by(-(1 << 30))

    def do_bottom(self) -> None:
        self.move_by(1 << 30)
