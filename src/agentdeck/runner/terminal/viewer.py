"""One pane that shows a terminal, as the runner sees it."""

import time

from agentdeck.api.protocol.terminal import Frame, History, View
from agentdeck.api.screen import Row
from agentdeck.link.peer import Peer
from agentdeck.terminal.emulator import Emulator, Mark

_SMALL_FRAME_ROWS = 4
_MAX_UNCONFIRMED_ROWS = 8  # so that most echoes need no confirmation
_MAX_ACKS_PASSED = 2
_SMALL_FRAME_GAP = 1 / 120
_LARGE_FRAME_GAP = 1 / 30
_HISTORY_PAGE_ROWS = 200


class Viewer:
    """Has little in flight, so a slow pane skips pictures and never holds up the program."""

    def __init__(self, peer: Peer, view: View, emulator: Emulator) -> None:
        self.peer = peer
        self.view = view
        self.stale = True
        self.owed_acks = 0
        self.expects_echo = False
        self.next_frame_at = 0.0
        self._emulator = emulator
        self._sent_rows: list[Row] = []
        self._sent_state: object = None
        self._unconfirmed_rows = 0
        self._history_top: Mark | None = None

    @property
    def awaiting_ack(self) -> bool:
        """Over a long link, an echo that waited for one would take two round trips."""
        return self.owed_acks > (_MAX_ACKS_PASSED if self.expects_echo else 0)

    def send_frame(self) -> None:
        self.stale = self.expects_echo = False
        rows, cursor = self._emulator.screen()
        size, modes = self._emulator.size, self._emulator.modes()
        sent = self._sent_rows
        if len(rows) == len(sent):
            changed = {y: row for y, row in enumerate(rows) if row is not sent[y] and row != sent[y]}
        else:
            changed = dict(enumerate(rows))
        state = size, cursor, modes
        if changed or state != self._sent_state:
            self._unconfirmed_rows += max(len(changed), 1)
            confirm = self._unconfirmed_rows > _MAX_UNCONFIRMED_ROWS
            if confirm:
                self._unconfirmed_rows = 0
                self.owed_acks += 1
            self.peer.send(Frame(*size, changed, cursor, modes, confirm, terminal=self.view.terminal))
        self._sent_rows, self._sent_state = rows, state
        gap = _SMALL_FRAME_GAP if len(changed) <= _SMALL_FRAME_ROWS else _LARGE_FRAME_GAP
        self.next_frame_at = time.monotonic() + gap

    def read_history(self, older: bool) -> History:
        if older and self._history_top:
            end = self._history_top.row
            top = max(0, end - _HISTORY_PAGE_ROWS)
            rows = self._emulator.scrollback(top, end)
        else:
            top = self._emulator.scrollback_rows
            rows = self._emulator.screen()[0]
        self.close()
        self._history_top = self._emulator.mark(top)
        return History(rows, more=top > 0, terminal=self.view.terminal)

    def close(self) -> None:
        if self._history_top:
            self._history_top.free()
            self._history_top = None
