"""What goes wrong in the dashboard reaches its log, and never the screen."""

import os
import termios

import pytest

from agentdeck.api.screen import Modes
from agentdeck.system import log_file
from tests.support.outer_terminal import PlainTerminal
from tests.support.world import AGENTDECK

LOG = ".local/state/agentdeck/dashboard.log"
# The zoom key does the planted thing instead.
PLANT = """
import ctypes, logging, os, resource, subprocess, sys, threading, warnings
import agentdeck.tui.commands.general as commands
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def fail(*_): raise ZeroDivisionError("PLANTED")
def zoom(self):
    ctx = self._ctx
    deck = ctx.display._app
    {}
commands.Commands.do_zoom = zoom
import runpy; runpy.run_module("agentdeck", run_name="__main__")
"""
CRASHES = {
    "in a key": "fail()",
    "in a fatal signal": "ctypes.string_at(0)",
    "in drawing": "deck.painter.header.make_strip = fail; deck.painter.header.repaint([0])",
    "in a background job": "ctx.jobs.run(fail)",
    "in a timer": "deck.set_timer(0.01, fail)",
}
NOISES = {
    "logged": "logging.getLogger('agentdeck').warning('%s')",
    "warned": "warnings.warn('%s')",
    "printed": "print('%s')",
    "written": "os.write(2, b'%s')",
    "child": "subprocess.run('echo %s >&2', shell=True)",
    "thread": "t = threading.Thread(target=lambda: {}['%s']); t.start(); t.join()",
    "loop": "deck._loop.call_exception_handler({'message': '%s'})",
}


def planted(world, statement, *arguments):
    command = [*AGENTDECK[:2], "-c", PLANT.format(statement), *arguments]
    script = '"$@"; echo status $?; exec sleep 600'
    return PlainTerminal(["bash", "-c", script, "-", *command], world.repo, (200, 30))


def set_off(terminal):
    terminal.see("╭")
    terminal.command("z")


@pytest.mark.parametrize(
    "crash", [pytest.param(name, marks=[pytest.mark.full] * (n > 1)) for n, name in enumerate(CRASHES)]
)
def test_a_crash_restores_the_terminal_and_says_where_the_log_is(world, crash):
    with planted(world, CRASHES[crash]) as terminal:
        set_off(terminal)
        terminal.see(f"crashed, but the agents go on; the details are in {world.home / LOG}.")
        terminal.until(lambda: b"status 1" in terminal.received)  # maybe before the screen is back
        assert terminal.modes() == Modes() and terminal.cursor().visible
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
        assert b'File "' not in terminal.received and terminal.screen().count("crashed") == 1
    report = (world.home / LOG).read_text()
    assert ("Segmentation fault" if "signal" in crash else "ZeroDivisionError: PLANTED") in report


@pytest.mark.full
@pytest.mark.parametrize("crash", ["in a key", "in a fatal signal"])
def test_a_log_that_cannot_be_written_is_not_promised(world, crash):
    (world.home / LOG).mkdir(parents=True)
    with planted(world, CRASHES[crash]) as terminal:
        set_off(terminal)
        terminal.see("the details could not be written to")


@pytest.mark.full
def test_a_crash_after_an_upgrade_says_so(world):
    with planted(world, "commands.__file__ = '/gone'; fail()") as terminal:
        set_off(terminal)
        terminal.see("was upgraded")


@pytest.mark.full
def test_the_log_of_a_crashed_demo_outlives_the_demo(world):
    with planted(world, "fail()", "demo") as terminal:
        set_off(terminal)
        terminal.see(f"the details are in {world.home / LOG}.", "status 1")
    assert "PLANTED" in (world.home / LOG).read_text()


def test_a_key_that_opens_a_pane_while_it_closes_is_no_crash(world):
    with planted(world, "deck.exit(); self.do_inbox(); self.do_help()") as terminal:
        set_off(terminal)
        terminal.see("status")
        assert "status 0" in terminal.screen()


@pytest.mark.full
def test_leaving_waits_aloud_for_what_must_finish_and_not_for_the_rest(world):
    os.mkfifo(gate := world.home / "gate")
    jobs = f"ctx.jobs.run(lambda: open('{gate}').read(), label='Landing')"
    jobs += "; ctx.jobs.run(threading.Event().wait, label='Checking', may_abandon=True)"
    with planted(world, jobs) as terminal:
        set_off(terminal)
        terminal.see("Checking")
        terminal.command("d")
        terminal.see("Landing…")
        assert "status" not in terminal.screen()
        gate.write_text("")
        terminal.see("status 0")


def test_warnings_go_to_the_log_which_stays_small(world):
    flood = f"[os.write(2, b'NOISE' * 200) for _ in range({log_file.MAX_BYTES // 100})]"
    noises = [statement % f"NOISE {name}" for name, statement in NOISES.items()]
    with planted(world, "; ".join([flood, *noises, "ctx.inform('All said')"])) as terminal:
        set_off(terminal)
        terminal.see("All said")
        terminal.command("d")
        terminal.see("status 0")
        assert b"NOISE" not in terminal.received
    logs = sorted((world.home / LOG).parent.glob("dashboard.log*"), reverse=True)
    kept = "".join(log.read_text() for log in logs)
    assert [name for name in NOISES if f"NOISE {name}" not in kept] == []
    assert len(logs) == 2 and len(kept) < 2.2 * log_file.MAX_BYTES
