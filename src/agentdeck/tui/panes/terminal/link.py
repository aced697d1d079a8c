"""A pane's connection to one terminal of a runner, and its copy of that screen."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.api.protocol import terminal as messages
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure
from agentdeck.api.relative import machine_of
from agentdeck.api.screen import Cursor, Modes, Row
from agentdeck.api.vetting import vetted
from agentdeck.link.stream import Stream

# A pane that is costly to draw gets fewer frames, rather than the time that other panes need.
_REST_PER_SECOND_OF_DRAWING = 3
_RETRY_SECONDS = 0.5
_MAX_HISTORY_BYTES = 64 << 20  # a runner's has an end; what another machine sends need not
_ROW_BYTES = 100  # in memory, even if it is empty

_OnReply = Callable[[Message], None]


class LinkListener(Protocol):
    def frame_arrived(self) -> None: ...
    def clipboard_offered(self, text: str) -> None: ...
    def input_refused(self, reason: str) -> None: ...
    def terminal_gone(self) -> None: ...
    def link_changed(self) -> None:
        """It was interrupted, or can be tried again, or is back."""


class TerminalLink:
    def __init__(self, machine: Machine, key: str, terminal: int, listener: LinkListener) -> None:
        self._machine = machine
        self._key = key
        self._terminal = terminal
        self._listener = listener
        self._stream: Stream | None = None
        self._view: messages.View | None = None
        self.rows: list[Row] = []
        self.cursor = Cursor()
        self.modes = Modes()
        # From when the way to another machine fails, until the screen is current. No key goes meanwhile.
        self.is_interrupted = False
        self._where = machine_of(key)
        self._retry: asyncio.TimerHandle | None = None
        self._awaits_echo = False

    @property
    def connected(self) -> bool:
        return self._stream is not None

    def view(self, view: messages.View) -> None:
        """Connects if need be. That waits for no answer, so keys typed right after it keep their order."""
        if not self._stream and not self._retry:
            try:
                connected = self._machine.connect(self._key, for_typing=True)
                self._stream = Stream(connected, self._received, self._lost)
            except (UserError, OSError):
                if self._where:
                    self._lost(None)
        if view != self._view and self._stream:
            self._view = view
            self.send(view, lambda reply: self._end() if isinstance(reply, Failure) else None)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = self._view = None
        self.cursor, self.modes = Cursor(), Modes()

    def interrupt(self) -> None:
        if self._awaits_echo:
            self._listener.input_refused(f"What you typed last may not have reached {self._where}.")
        self.close()
        self.is_interrupted, self._awaits_echo = True, False

    def type_input(self, message: messages.TerminalMessage, on_reply: _OnReply | None = None) -> None:
        if not self.is_interrupted:
            self._awaits_echo |= self.connected and not isinstance(message, messages.Mouse)
            self.send(message, on_reply)
        elif not isinstance(message, messages.Mouse):
            self._listener.input_refused(f"{self._where} does not answer, so what you typed was dropped.")

    def send(self, message: messages.TerminalMessage, on_reply: _OnReply | None = None) -> None:
        if self._stream:
            message.terminal = self._terminal
            self._stream.send(message, on_reply)

    def paste(self, data: bytes) -> None:
        def replied(reply: Message) -> None:
            if isinstance(reply, Failure):
                self._listener.input_refused(reply.reason)

        self.type_input(messages.Paste(data), replied)

    def read_history(self, on_page: Callable[[Sequence[Row], bool, bool], bool]) -> None:
        """Calls `on_page(rows, older, more)`, from the screen upwards, for as long as it returns true."""

        def replied(older: bool, size: int, reply: Message) -> None:
            if not isinstance(reply, messages.History):
                return
            if self._where:
                size += len(msgspec.msgpack.encode(vetted(reply))) + _ROW_BYTES * len(reply.rows)
            more = reply.more and size < _MAX_HISTORY_BYTES
            if on_page(reply.rows, older, more) and more:
                self.send(messages.ReadHistory(older=True), partial(replied, True, size))

        self.send(messages.ReadHistory(), partial(replied, False, 0))

    def _received(self, message: Message) -> None:
        """Raises UserError, which ends the stream."""
        if isinstance(message, messages.Frame):
            if self._where:
                vetted(message)
            if self.is_interrupted:
                self.is_interrupted = False
                self._listener.link_changed()
            self._awaits_echo = False
            if len(self.rows) != message.rows:
                self.rows = [Row()] * message.rows
            for y, row in message.changed.items():
                self.rows[y] = row
            self.cursor, self.modes = message.cursor, message.modes
            started = time.monotonic()
            self._listener.frame_arrived()
            if message.confirm:
                rest = (time.monotonic() - started) * _REST_PER_SECOND_OF_DRAWING
                asyncio.get_running_loop().call_later(rest, self.send, messages.FrameShown())
        elif isinstance(message, messages.ClipboardOffer):
            self._listener.clipboard_offered(message.text)
        elif isinstance(message, messages.TerminalClosed):
            self._end()

    def _end(self) -> None:
        self.close()
        self._listener.terminal_gone()

    def _lost(self, reason: str | None) -> None:
        """On another machine, the terminal is probably still there."""

        def retry() -> None:
            self._retry = None
            self._listener.link_changed()

        if not self._where:
            self._end()
            return
        self.interrupt()
        self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, retry)
        self._listener.link_changed()
