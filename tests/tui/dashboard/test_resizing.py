import sys

from tests.support.outer_terminal import PlainTerminal

# Textual skips a timer that is overdue when it begins, as on a busy machine. Here that befalls each one.
LATE_TIMERS = """
import runpy
from textual.timer import Timer
run = Timer._run
async def run_unless_once(timer):
    if timer._repeat != 0:
        await run(timer)
Timer._run = run_unless_once
runpy.run_module("agentdeck", run_name="__main__")
"""


def test_the_dashboard_follows_the_terminals_size_when_a_timer_is_skipped(world):
    world.idle("a")
    with PlainTerminal([sys.executable, "-I", "-c", LATE_TIMERS], world.repo, size=(80, 24)) as terminal:
        terminal.see("help")
        for columns, lines in ((100, 30), (120, 40)):
            terminal.resize(columns, lines)
            terminal.until(lambda bar=lines - 1: "help" in "".join(terminal.screen().split("\n")[bar:]))
