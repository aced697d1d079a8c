"""Sends each key, paste and mouse event where it belongs, in the order that they came."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentdeck.tui.engine import events
from agentdeck.tui.engine.canvas import Canvas
from agentdeck.tui.engine.events import InputEvent, Key, Pointer
from agentdeck.tui.engine.parser import MAX_PASTE_BYTES
from agentdeck.tui.keys.actions import Action
from agentdeck.tui.panes.base import PaneWidget
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.state.layout import Axis, Divider

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_GUIDE_DELAY = 0.3
_REPEAT_SECONDS = 0.6
_WAIT_FOR_PANE, _WAIT_FOR_PASTE = 5.0, 1.5


class Router:
    def __init__(self, deck: "Dashboard") -> None:
        self._deck = deck
        self._prefix: Key | None = None
        self._guide_timer: asyncio.TimerHandle | None = None
        self._repeat_until = 0.0
        self._grabbed: Canvas | None = None
        self._dragged: tuple[Divider, int] | None = None  # and the cell of it that is held
        self._held: list[InputEvent] | None = None
        self._hold_timer: asyncio.TimerHandle | None = None
        self.guide_due = False
        self.key_count = 0

    @property
    def prefix_pending(self) -> bool:
        return self._prefix is not None

    def feed(self, found: Sequence[InputEvent]) -> None:
        """Plain typing goes to its program in one piece, and costs no redraw."""
        typed = bytearray()
        pane: TerminalPane | None = None
        for event in found:
            if self._held is not None:
                self._held.append(event)
                continue
            if isinstance(event, Key):
                self.key_count += bool(event.name)
                if event.name and not self._deck.window_focused:  # the report of its return was lost
                    self._deck.set_window_focus(True)
                    self._deck.update_soon()
                owner = self._deck.keyboard_owner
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

    def hold(self, *, for_new_pane: bool) -> None:
        """Keeps input back for a moment. What was typed for a pane that never comes goes to no other."""
        self._held = self._held or []
        self._hold_timer = asyncio.get_running_loop().call_later(
            _WAIT_FOR_PANE if for_new_pane else _WAIT_FOR_PASTE, self.resume, for_new_pane
        )

    def resume(self, discard: bool = False) -> None:
        held, self._held = self._held, None
        if self._hold_timer:
            self._hold_timer.cancel()
        if held and not discard:
            self.feed(held)

    def _claims(self, key: Key) -> bool:
        keymap = self._deck.settings.keymap
        return bool(
            self._prefix or key.name == keymap.prefix or keymap.chord(key.name) or self._repeated(key)
        )

    def _repeated(self, key: Key) -> Action | None:
        """Resizing goes on for a moment without the prefix."""
        action = self._deck.settings.keymap.after_prefix(key.name)
        repeats = action and action.name.startswith("resize_") and time.monotonic() < self._repeat_until
        return action if repeats else None

    def _handle(self, event: InputEvent) -> None:
        deck = self._deck
        match event:
            case Key():
                self._key(event)
            case events.Pasted(None):
                deck.complain(
                    f"That paste is over the limit of {MAX_PASTE_BYTES >> 20} MB, so none of it was sent."
                )
            case events.Pasted(bytes(data)):
                self._set_prefix(None)
                self.key_count += 1
                deck.keyboard_owner.paste(data)
            case Pointer():
                self._pointer(event)
                return
            case events.WindowFocus(gained):
                deck.set_window_focus(gained)
            case events.ColorReport(slot, rgb):
                deck.themes.color_reported(slot, rgb)
            case events.SchemeChanged():
                deck.ask_colors()
        deck.update_soon()

    def _key(self, key: Key) -> None:
        deck, keymap = self._deck, self._deck.settings.keymap
        if prefix := self._prefix:
            if not key.name:
                return  # a release, or a modifier on its way down
            self._set_prefix(None)
            if key.name == keymap.prefix:
                deck.keyboard_owner.press(prefix)  # as it was encoded for the program
            elif action := keymap.after_prefix(key.name):
                self.perform(action)
        elif key.name == keymap.prefix:
            self._set_prefix(key)
        elif action := keymap.chord(key.name) or self._repeated(key):
            self.perform(action)
        else:
            deck.keyboard_owner.press(key)

    def perform(self, action: Action) -> None:
        deck = self._deck
        if not action.group.everywhere:
            deck.keyboard_owner.perform(action.name)
            return
        deck.close_dialog()
        deck.sidebar.editor = None
        deck.commands.perform(action.name)
        self._repeat_until = time.monotonic() + _REPEAT_SECONDS if action.name.startswith("resize_") else 0

    def _set_prefix(self, key: Key | None) -> None:
        self._prefix, self.guide_due = key, False
        if self._guide_timer:
            self._guide_timer.cancel()
        if key:
            self._guide_timer = asyncio.get_running_loop().call_later(_GUIDE_DELAY, self._show_guide)

    def _show_guide(self) -> None:
        self.guide_due = True
        self._deck.update_soon()

    def _pointer(self, pointer: Pointer) -> None:
        deck = self._deck
        if pointer.pressed:
            self._set_prefix(None)
            self._grabbed, self._dragged = self._press(pointer)
            deck.update_soon()
        elif self._dragged and pointer.moved:
            divider, held = self._dragged
            deck.workspace.drag(
                divider, (pointer.x if divider.split.axis is Axis.ACROSS else pointer.y) + held
            )
            return
        target = self._grabbed
        if not target and (pointer.wheel or pointer.moved):
            target = deck.dialog or deck.painter.widget_at(pointer.x, pointer.y)
        if target:
            target.point(pointer._replace(x=pointer.x - target.box.x, y=pointer.y - target.box.y))
            if not isinstance(target, TerminalPane) and not pointer.moved:
                deck.update_soon()
        if pointer.released:
            self._grabbed = self._dragged = None

    def _press(self, pointer: Pointer) -> tuple[Canvas | None, tuple[Divider, int] | None]:
        """What a press takes hold of: a widget, or a divider."""
        deck, workspace = self._deck, self._deck.workspace
        target = deck.painter.widget_at(pointer.x, pointer.y)
        if deck.dialog and target not in (deck.dialog, deck.footer):
            deck.close_dialog()
            return None, None
        if not isinstance(target, PaneWidget):
            return target, None
        deck.sidebar.editor = None
        had_focus = target is workspace.focused
        if (pane_id := workspace.id_of(target)) is not None:
            origin = deck.navigator.here()
            workspace.focus(pane_id)
            deck.navigator.leaving(origin)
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
