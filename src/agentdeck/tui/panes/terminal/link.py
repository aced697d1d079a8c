"""A pane's connection to one terminal of a runner, and its copy of that screen."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.api.protocol import terminal as messages
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.control import Failure
from agentdeck.api.screen import Cursor, Modes, Row
from agentdeck.link.stream import Stream

# A pane that is costly to draw gets fewer frames, rather than the time that other panes need.
_REST_PER_SECOND_OF_DRAWING = 3


class LinkListener(Protocol):
    def frame_arrived(self) -> None: ...
    def clipboard_offered(self, text: str) -> None: ...
    def input_refused(self, reason: str) -> None: ...
    def terminal_gone(self) -> None: ...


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

    @property
    def connected(self) -> bool:
        return self._stream is not None

    def view(self, view: messages.View) -> None:
        """Connects if need be. That waits for no answer, so keys typed right after it keep their order."""
        if not self._stream:
            with suppress(UserError, OSError):
                self._stream = Stream(self._machine.connect(self._key), self._received, lambda _: self._end())
        if view != self._view and self._stream:
            self._view = view
            self.send(view, lambda reply: self._end() if isinstance(reply, Failure) else None)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = self._view = None
        self.cursor, self.modes = Cursor(), Modes()

    def send(
        self, message: messages.TerminalMessage, on_reply: Callable[[Message], None] | None = None
    ) -> None:
        if self._stream:
            message.terminal = self._terminal
            self._stream.send(message, on_reply)

    def paste(self, data: bytes) -> None:
        def replied(reply: Message) -> None:
            if isinstance(reply, Failure):
                self._listener.input_refused(reply.reason)

        self.send(messages.Paste(data), replied)

    def read_history(self, on_page: Callable[[Sequence[Row], bool, bool], bool], older: bool = False) -> None:
        """Calls `on_page(rows, older, more)`, from the screen upwards, for as long as it returns true."""

        def replied(reply: Message) -> None:
            if isinstance(reply, messages.History) and on_page(reply.rows, older, reply.more) and reply.more:
                self.read_history(on_page, older=True)

        self.send(messages.ReadHistory(older), replied)

    def _received(self, message: Message) -> None:
        if isinstance(message, messages.Frame):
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
