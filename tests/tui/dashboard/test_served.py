"""The dashboard through `agentdeck serve --stdio`, with the state directory hidden from it."""

import re
import time

import pytest

from agentdeck.tui.panes.inbox import READING_SECONDS
from tests.support.outer_terminal import PlainTerminal
from tests.support.served import Served
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git

ESCAPE = "\x1b[27u"
SIZE = (150, 44)


@pytest.fixture
def served(world):
    with Served(world) as served:
        yield served


def leave(terminal):
    terminal.command("d")
    assert terminal.process.wait(DEADLINE) == 0


def test_a_running_agent_is_answered_typed_to_and_traced(world, served):
    note, picture = world.write("docs/note", "the plan\n"), world.write("picture.png", "its pixels\n")
    world.new("a", f"cat {note}; while read -r path; do cat $path; done")
    world.request()
    with PlainTerminal([*served.blind, *AGENTDECK], world.repo, SIZE) as unserved:
        unserved.see("No agents yet")
        leave(unserved)

    with PlainTerminal(served.client, world.repo, SIZE) as terminal:
        terminal.see("1 waiting")
        terminal.until(lambda: re.search(r"\d% [1-9]\d*M", terminal.screen()), "its CPU and memory")
        terminal.command("a")
        terminal.see("wants to read", "y allow")
        time.sleep(READING_SECONDS)  # the time itself is what the inbox asks for
        terminal.send("y")
        terminal.see("the plan", "Nothing is waiting")
        terminal.command("x")
        terminal.command("v")
        terminal.see("Paste a file")
        terminal.send(f"{picture}\r")
        terminal.see("/run/agentdeck/pasted/")
        terminal.send("\r")
        terminal.see("its pixels")

        terminal.command("secho $((6 * 7))0\r")
        terminal.see("Shell · a", "420")
        terminal.command("x")
        terminal.command("t")
        terminal.see("Trace · a", "cat /run/agentdeck/pasted/")
        terminal.send("\r")
        terminal.see("Trace entry", "mnt ns")
        terminal.send(ESCAPE)
        terminal.command("l")
        terminal.see("1 grant")
        terminal.send("r")
        terminal.see("0 grants")
        leave(terminal)


def test_a_task_from_the_form_to_the_trash(world, served):
    world.configure('default_agent = "shell"\n[worktree]\ncheck = "test -e plan.txt"\n')
    with PlainTerminal(served.client, world.repo, SIZE) as terminal:
        terminal.see("No agents yet")
        terminal.command("cecho one >plan.txt; git add .; git commit -qm Plan; echo SAV''ED\tjob")
        terminal.see("agentdeck/job")
        terminal.send("\r")
        terminal.see("SAVED", "+1 ↑1")
        world.ok("stop", "job")
        eventually(lambda: not world.agent("job")["runner_pid"])

        terminal.command("g")
        terminal.see("1 file", "+ one")
        (world.worktree("job") / "plan.txt").write_text("two\n")  # no runner is there to notice
        terminal.see("+ two")
        terminal.send("vjcFirst\r")
        terminal.see("1 viewed", "✎ First")
        terminal.send("sS")  # typed at once, and done in order
        terminal.until(lambda: terminal.clipboard, "the comment to come back")
        assert "First" in terminal.clipboard[0]
        terminal.send("t")
        terminal.see("✓ check: test -e plan.txt")
        terminal.send("Tstart\r")
        terminal.see("checkpoint 0")
        terminal.send(ESCAPE)
        terminal.see("against main", "+ two")
        terminal.send("m\r\r")
        terminal.see("Merged job into main")
        assert git(world.repo, "show", "main:plan.txt") == "two"

        worktree = world.worktree("job")
        terminal.command("X\r")
        terminal.see("No agents yet")
        terminal.command("U")
        terminal.see("Restore job")
        assert not worktree.exists()
        terminal.send("\r")
        eventually(worktree.exists, "the restore")
        leave(terminal)


def test_a_lost_connection_is_said_and_the_agent_goes_on(world, served):
    world.new("a", "echo READY; read")
    with PlainTerminal(served.client, world.repo, SIZE) as terminal:
        terminal.see("READY")
        served.servers[0].kill()
        terminal.see("▲ The connection to the machine was lost")
        terminal.command("K\r")
        terminal.see("│ The connection to the machine was lost.")
        leave(terminal)
    assert world.agent("a")["runner_pid"]
