"""The real dashboard, which on request also draws its screen the ordinary way, into a file.

Run it with that file's path and, for a control, the name of a fault. At the key F11 or F12 it waits until
nothing is left to draw (for F12, after some more output), draws every widget from scratch through Textual
alone, and marks that moment in its output with a NUL. What the screen and the caches hold stays as it is.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from textual.strip import Strip

from agentdeck.machine.local import LocalMachine
from agentdeck.tui import context
from agentdeck.tui.app import Dashboard
from agentdeck.tui.engine import rows
from agentdeck.tui.engine.display import Display
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.router import Router

FRAMES_BEFORE = {"f11": 0, "f12": 4}
counts = {"frames": 0, "fast": 0, "under_cover": 0}


def draw_over_covers():
    Display.covered_lines = lambda *_: set()


def lose_colours():
    codes = rows.row_codes
    rows.row_codes = lambda *arguments: codes(*arguments).replace(";38;2;", ";38;2;1")


def keep_stale_lines():
    def show_rows_at_once(self, *arguments):
        before = dict(self._strips)
        original(self, *arguments)
        self._strips.update(before)

    original, rows.RowCanvas.show_rows_at_once = rows.RowCanvas.show_rows_at_once, show_rows_at_once


def terminals(deck):
    return [pane for pane in deck.painter.widgets() if isinstance(pane, TerminalPane) and pane.on_screen]


def has_work_left(deck):
    screen, widgets = deck.screen, [widget.surface for widget in deck.painter.widgets()]
    return (
        deck.pacer.due
        or deck.router._held is not None
        or tuple(screen.outer_size) != tuple(os.get_terminal_size(1))
        or deck._resize_event
        or screen._dirty_widgets
        or not deck.ctx.display.is_laid_out(deck.painter.widgets())
        or any(node._repaint_required or node._layout_required for node in (screen, *widgets))
        or any(node.message_queue_size for node in (deck, screen, *widgets))
    )


def ordinary_lines(deck):
    widgets = [widget for widget in deck.painter.widgets() if widget.on_screen]
    kept = [(widget._strips, widget._lines) for widget in widgets]
    for widget in widgets:
        widget._strips = {}
        widget._lines = widget.draw(widget.box.width, widget.box.height)
    strips = deck.screen._compositor.render_strips()
    for widget, caches in zip(widgets, kept, strict=True):
        widget._strips, widget._lines = caches
    without_our_codes = (Strip([segment for segment in strip if not segment.control]) for strip in strips)
    return [strip.render(deck.console) for strip in without_our_codes]


def inspect(deck, frames_wanted):
    prints = any(pane.link.connected and not pane.is_shell for pane in terminals(deck))
    if (prints and counts["frames"] < frames_wanted) or has_work_left(deck):
        asyncio.get_running_loop().call_later(0.002, inspect, deck, frames_wanted)
        return
    cursor = deck.outer._cursor
    found = {"lines": ordinary_lines(deck), "cursor": [cursor.x, cursor.y, cursor.visible], **counts}
    Path(sys.argv[1]).write_text(json.dumps(found))
    deck.outer.put("\0")


def instrument():
    feed, frame_arrived, write_rows = Router.feed, TerminalPane.frame_arrived, Display.write_rows

    def feed_or_inspect(self, found):
        for event in found:
            if (frames := FRAMES_BEFORE.get(getattr(event, "name", None))) is None:
                feed(self, [event])
            else:
                inspect(dashboard, counts["frames"] + frames)

    def count_frame(self):
        counts["frames"] += 1
        frame_arrived(self)

    def count_rows(self, codes):
        counts["fast"] += bool(codes)
        counts["under_cover"] += bool(self._covers)
        write_rows(self, codes)

    Router.feed, TerminalPane.frame_arrived, Display.write_rows = feed_or_inspect, count_frame, count_rows


if __name__ == "__main__":
    instrument()
    for fault in sys.argv[2:]:
        globals()[fault]()
    context._LEAST_TOAST_SECONDS = 600  # a click closes it
    started = time.time()
    dashboard = Dashboard(LocalMachine(), Path.cwd(), now=lambda: started)
    dashboard.run()
    if dashboard.crash:
        raise dashboard.crash
