"""Sends each key, paste and mouse event where it belongs, in the order that they came."""

import asyncio
import time
from collections.abc import Callable, Sequence

from agentdeck.tui.context import Context, Widget
from agentdeck.tui.engine import events
from agentdeck.tui.engine.driver import ASK_COLORS
from agentdeck.tui.engine.events import InputEvent, Key, Pointer
from agentdeck.tui.engine.geometry import Axis
from agentdeck.tui.engine.parser import MAX_PASTE_BYTES
from agentdeck.tui.keys.actions import Action
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.painter import Painter
from agentdeck.tui.panes.base import PaneWidget
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.state.layout import Divider
from agentdeck.tui.workspace import Workspace

_GUIDE_DELAY = 0.3
_REPEAT_SECONDS = 0.6
_WAIT_FOR_PANE, _WAIT_FOR_PASTE = 5.0, 1.5


class Router:
    def __init__(
        self,
        ctx: Context,
        workspace: Workspace,
        navigator: Navigator,
        painter: Painter,
        *,
        run_command: Callable[[str], None],
        set_window_focus: Callable[[bool], None],
    ) -> None:
        self._ctx = ctx
        self._input = ctx.input
        self._workspace = workspace
        self._navigator = navigator
        self._painter = painter
        self._run_command = run_command
        self._set_window_focus = set_window_focus
        self._guide_timer: asyncio.TimerHandle | None = None
        self._repeat_until = 0.0
        self._grabbed: Widget | None = None
        self._dragged: tuple[Divider, int] | None = None  # and the cell of it that is held
        self._held: list[InputEvent] | None = None
        self._hold: asyncio.TimerHandle | None = None

    def feed(self, found: Sequence[InputEvent]) -> None:
        """Plain typing goes to its program in one piece, and costs no redraw."""
        typed = bytearray()
        pane: TerminalPane | None = None
        for event in found:
            if self._held is not None:
                self._held.append(event)
                continue
            if isinstance(event, Key):
                self._input.key_count += bool(event.name)
                if event.name and not self._input.window_focused:  # the report of its return was lost
                    self._set_window_focus(True)
                    self._ctx.update_soon()
                owner = self._ctx.keyboard_owner
                if isinstance(owner, TerminalPane) and owner.takes_raw_input and not self._claims(event):
                    pane = owner
                    typed += event.raw
                    continue
            if pane and typed:
                pane.type_bytes(bytes(typed))
                typed.clear()
            self._handle(event)
        if pane and typed:
            pane.type_bytes(bytes(typed))

    def hold(self, *, for_new_pane: bool) -> asyncio.TimerHandle:
        """Keeps input back for a moment. What was typed for a pane that never comes goes to no other."""
        self._held = self._held or []
        hold: asyncio.TimerHandle = asyncio.get_running_loop().call_later(
            _WAIT_FOR_PANE if for_new_pane else _WAIT_FOR_PASTE,
            lambda: self.resume(hold, discard=for_new_pane),
        )
        self._hold = hold
        return hold

    def resume(self, hold: asyncio.TimerHandle, *, discard: bool = False) -> None:
        """A job that ends after its hold has run out must not release the keys of a later one."""
        hold.cancel()
        if hold is self._hold:
            held, self._held = self._held, None
            if held and not discard:
                self.feed(held)

    def _claims(self, key: Key) -> bool:
        keymap = self._ctx.settings.keymap
        return bool(
            self._input.prefix or key.name == keymap.prefix or keymap.chord(key.name) or self._repeated(key)
        )

    def _repeated(self, key: Key) -> Action | None:
        """Resizing goes on for a moment without the prefix."""
        action = self._ctx.settings.keymap.after_prefix(key.name)
        repeats = action and action.name.startswith("resize_") and time.monotonic() < self._repeat_until
        return action if repeats else None

    def _handle(self, event: InputEvent) -> None:
        ctx = self._ctx
        match event:
            case Key():
                self._key(event)
            case events.Pasted(None):
                ctx.complain(
                    f"That paste is over the limit of {MAX_PASTE_BYTES >> 20} MB, so none of it was sent."
                )
            case events.Pasted(bytes(data)):
                self._set_prefix(None)
                self._input.key_count += 1
                ctx.keyboard_owner.paste(data)
            case Pointer():
                self._pointer(event)
                return
            case events.WindowFocus(gained):
                self._set_window_focus(gained)
            case events.ColorReport(slot, rgb):
                ctx.themes.color_reported(slot, rgb)
            case events.SchemeChanged():
                ctx.display.put(ASK_COLORS)
        ctx.update_soon()

    def _key(self, key: Key) -> None:
        ctx, keymap = self._ctx, self._ctx.settings.keymap
        if prefix := self._input.prefix:
            if not key.name:
                return  # a release, or a modifier on its way down
            self._set_prefix(None)
            if key.name == keymap.prefix:
                ctx.keyboard_owner.press(prefix)  # as it was encoded for the program
            elif action := keymap.after_prefix(key.name):
                self.perform(action)
        elif key.name == keymap.prefix:
            self._set_prefix(key)
        elif action := keymap.chord(key.name) or self._repeated(key):
            self.perform(action)
        else:
            ctx.keyboard_owner.press(key)

    def perform(self, action: Action) -> None:
        ctx = self._ctx
        if not action.group.everywhere:
            ctx.keyboard_owner.perform(action.name)
            return
        ctx.close_dialog()
        self._painter.sidebar.editor = None
        self._run_command(action.name)
        self._repeat_until = time.monotonic() + _REPEAT_SECONDS if action.name.startswith("resize_") else 0

    def _set_prefix(self, key: Key | None) -> None:
        self._input.prefix, self._input.guide_due = key, False
        if self._guide_timer:
            self._guide_timer.cancel()
        if key:
            self._guide_timer = asyncio.get_running_loop().call_later(_GUIDE_DELAY, self._show_guide)

    def _show_guide(self) -> None:
        self._input.guide_due = True
        self._ctx.update_soon()

    def _pointer(self, pointer: Pointer) -> None:
        ctx = self._ctx
        if pointer.pressed:
            self._set_prefix(None)
            self._grabbed, self._dragged = self._press(pointer)
            ctx.update_soon()
        elif self._dragged and pointer.moved:
            divider, held = self._dragged
            self._workspace.drag(
                divider, (pointer.x if divider.split.axis is Axis.ACROSS else pointer.y) + held
            )
            return
        target = self._grabbed
        if not target and (pointer.wheel or pointer.moved):
            target = ctx.dialog or self._painter.widget_at(pointer.x, pointer.y)
        if target:
            target.point(pointer._replace(x=pointer.x - target.box.x, y=pointer.y - target.box.y))
            if not isinstance(target, TerminalPane) and not pointer.moved:
                ctx.update_soon()
        if pointer.released:
            self._grabbed = self._dragged = None

    def _press(self, pointer: Pointer) -> tuple[Widget | None, tuple[Divider, int] | None]:
        """What a press takes hold of: a widget, or a divider."""
        ctx, workspace = self._ctx, self._workspace
        target = self._painter.widget_at(pointer.x, pointer.y)
        if ctx.dialog and target not in (ctx.dialog, self._painter.footer):
            ctx.close_dialog()
            return None, None
        if not isinstance(target, PaneWidget):
            return target, None
        self._painter.sidebar.editor = None
        had_focus = target is workspace.focused
        pane_id = workspace.id_of(target)
        if pane_id is not None:
            origin = self._navigator.here()
            workspace.focus(pane_id)
            self._navigator.leaving(origin)
        if divider := workspace.divider_at(pointer.x, pointer.y):
            return None, (
                divider,
                divider.position - (pointer.x if divider.split.axis is Axis.ACROSS else pointer.y),
            )
        x, y, width, height = target.box
        inside = x < pointer.x < x + width - 1 and y < pointer.y < y + height - 1
        # The click that brings the focus must not also press a button of the program's.
        swallowed = not had_focus and isinstance(target, TerminalPane) and target.link.modes.mouse
        return target if inside and not swallowed else None, None
