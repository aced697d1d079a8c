"""An agent's own prompt, as the inbox shows it: the end of its terminal, live.

Nothing is read out of the screen or put into other words. The terminal is made as wide as the inbox, so the
agent lays its prompt out for that, and far taller, so the agent has no reason to cut a long command short.
"""

import re
from itertools import groupby, islice

from agentdeck.api.protocol.terminal import AGENT_TERMINAL, Keys, View
from agentdeck.api.screen import Row, rows_as_text
from agentdeck.tui.context import Context
from agentdeck.tui.engine.drawing import Line
from agentdeck.tui.panes.terminal.link import TerminalLink

_ROWS = 100
_SECOND_CHOICE = re.compile(r"^\W*2[.)] ", re.MULTILINE)
_PROMPT_LINES = 20


class LivePrompt:
    def __init__(self, ctx: Context, key: str) -> None:
        self._ctx = ctx
        self.key = key
        self.link = TerminalLink(ctx.machine, key, AGENT_TERMINAL, self)
        self.is_shown = False
        self._lines_below = 0
        self._gone = False

    def view(self, width: int) -> None:
        if not self._gone:
            in_view = self._ctx.input.window_focused
            self.link.view(View(width, _ROWS, in_view, in_view, self._ctx.styles.pane_colors))

    def _rows(self) -> list[Row]:
        """Those that only fill the screen count as one."""
        rows: list[Row] = []
        for text, alike in groupby(self.link.rows, lambda row: row.text.rstrip()):
            rows += islice(alike, None if text.strip(" │┃") else 1)
        while rows and not rows[-1].text.strip():
            rows.pop()
        return rows

    @property
    def has_numbered_choices(self) -> bool:
        return bool(_SECOND_CHOICE.search(rows_as_text(self._rows()[-_PROMPT_LINES:], unwrap=False)))

    def framed(self, height: int, scroll_key: Line) -> list[Line]:
        """The last rows that fit, unless it is scrolled. The frame keeps them from passing for a request."""
        styles, rows, room = self._ctx.styles, self._rows(), max(height - 1, 1)
        self._lines_below = max(min(self._lines_below, len(rows) - room), 0)
        end = len(rows) - self._lines_below
        start = max(end - room, 0)
        self.is_shown = bool(self.link.rows) and not self.link.is_interrupted
        above = [(f" ↑ {start} more  ", styles.muted), *scroll_key] if start else []
        shown = (
            [("│", styles.border), *((run.text, run.pen) for run in row.runs)] for row in rows[start:end]
        )
        return [[("┌", styles.border), *above], *shown]

    def scroll(self, count: int) -> None:
        self._lines_below = max(self._lines_below - count, 0)

    def type_bytes(self, data: bytes) -> None:
        self._lines_below = 0
        self.link.type_input(Keys(data))

    # What the link reports.

    def frame_arrived(self) -> None:
        self._ctx.update_soon()

    def clipboard_offered(self, text: str) -> None:
        """Only the agent's own pane offers that."""

    def input_refused(self, reason: str) -> None:
        self._ctx.complain(reason)

    def link_changed(self) -> None:
        self._ctx.update_soon()

    def terminal_gone(self) -> None:
        self._gone = True
        self._ctx.update_soon()
