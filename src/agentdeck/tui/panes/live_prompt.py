"""An agent's own prompt, as the inbox shows it: the end of its terminal, live.

Nothing is read out of the screen or put into other words. The terminal is made as wide as the inbox, so the
agent lays its prompt out for that, and far taller, so the agent has no reason to cut a long command short.
"""

from itertools import groupby, islice

from agentdeck.api.protocol.terminal import AGENT_TERMINAL, Keys, View
from agentdeck.api.screen import Row
from agentdeck.tui.context import Context
from agentdeck.tui.engine.drawing import Line
from agentdeck.tui.panes.terminal.link import TerminalLink

_ROWS = 100


class LivePrompt:
    def __init__(self, ctx: Context, key: str) -> None:
        self._ctx = ctx
        self.key = key
        self.link = TerminalLink(ctx.machine, key, AGENT_TERMINAL, self)
        self.is_shown = False
        self.lines_above = 0
        self._lines_below = 0
        self._gone = False

    def view(self, width: int) -> None:
        if not self._gone:
            in_view = self._ctx.input.window_focused
            self.link.view(View(width, _ROWS, in_view, in_view, self._ctx.styles.pane_colors))

    def lines(self, height: int) -> list[Line]:
        """The last that fit, unless it is scrolled. Rows that only fill the screen count as one."""
        rows: list[Row] = []
        for text, alike in groupby(self.link.rows, lambda row: row.text.rstrip()):
            is_filler = not text.strip(" │┃")
            rows += islice(alike, 1 if is_filler else None)
        while rows and not rows[-1].text.strip():
            rows.pop()
        self._lines_below = max(min(self._lines_below, len(rows) - height), 0)
        end = len(rows) - self._lines_below
        self.lines_above = max(end - height, 0)
        self.is_shown = bool(rows)
        return [[(run.text, run.pen) for run in row.runs] for row in rows[self.lines_above : end]]

    def scroll(self, count: int) -> None:
        self._lines_below = max(self._lines_below - count, 0)

    def type_bytes(self, data: bytes) -> None:
        self._lines_below = 0
        self.link.send(Keys(data))

    # What the link reports.

    def frame_arrived(self) -> None:
        self._ctx.update_soon()

    def clipboard_offered(self, text: str) -> None:
        """Only the agent's own pane offers that."""

    def input_refused(self, reason: str) -> None:
        self._ctx.complain(reason)

    def terminal_gone(self) -> None:
        self._gone = True
        self._ctx.update_soon()
