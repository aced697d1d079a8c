"""The dashboard with an agent on another machine, over a real sshd."""

import random
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress

import pytest

from agentdeck.api.errors import UserError
from agentdeck.api.requests import Scope
from agentdeck.client.fleet import Fleet
from agentdeck.link.pacing import LATE_SECONDS
from agentdeck.machine.local import LocalMachine
from agentdeck.tui.panes.inbox import DOUBLE_PRESS_SECONDS
from tests.support.tmux import Tmux
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, is_running

pytestmark = pytest.mark.full


def test_a_day_with_another_machine(world, other, dashboard):
    told = world.home / "told"
    script = f"echo $AGENTDECK_MACHINE $AGENTDECK_NAME $AGENTDECK_REQUEST >{told}"
    world.configure(f"[notify]\ncommand = ['sh', '-c', '{script}']")
    note, picture = other.world.write("docs/note", "the plan\n"), world.write("shot.png", "a picture\n")
    with other.logged_in():
        other.world.new("a", "python3 -m http.server 8123 2>/dev/null & exec bash --norc")
        other.world.new("b", f"read; cat {note}; cat")
    deck = dashboard()
    deck.see("● up", "a@big", ":8123→:6")
    deck.until(lambda: re.search(r"\d% [1-9]\d*M", deck.screen()), "the load")
    port = world.agent("a")["ports"][0]["host"]
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/README.md", timeout=DEADLINE).read() == b"hello\n"

    deck.send("cat ")
    deck.command("v")
    deck.see("Paste a file")
    deck.send(f"{picture}\r")
    deck.see("/run/agentdeck/pasted")
    deck.send("\r")
    deck.see("a picture")
    deck.command("t")
    deck.see("Trace · a@big", "http.server")
    deck.command("x")

    world.ok("send", "b", "", "--enter")
    request = world.request()
    eventually(lambda: told.exists() and told.read_text() == f"big b {request['id']}\n")
    deck.command("a")
    deck.see("b@big wants to read")
    # A key that comes too soon is refused, and so is one that is held down.
    deck.until(lambda: "allowed" in deck.screen() or deck.send("y") or time.sleep(2 * DOUBLE_PRESS_SECONDS))
    world.see("b", "the plan")

    world.ok("allow", "a", "--read", "~/docs")
    assert [each["target"] for each in world.agent("a")["grants"]] == [str(note.parent)]
    world.ok("machine", "rm", "big")
    deck.see_no("@big")
    world.ok("machine", "add", "big", "--ssh", "big")
    deck.see("● up")


def test_keys_in_a_stalled_link_are_never_replayed_and_a_shell_outlives_a_cut(world, other, dashboard):
    with other.logged_in():
        other.world.new("a", "echo READY; cat >typed")
        typed = other.world.worktree("a") / "typed"
    deck = dashboard()
    deck.see("READY")
    deck.send("before\r")
    eventually(lambda: typed.read_text() == "before\n")
    other.flowing.clear()
    deck.send("held\r")
    deck.see("big is slow: keys are dropped", "was ", "may not have reached big")
    deck.send("meanwhile\r")
    deck.see("what you typed was dropped")
    other.flowing.set()
    deck.see("● up")
    eventually(lambda: deck.send("after\r") or "after" in typed.read_text())
    assert set(typed.read_text().split()) == {"before", "after"}

    deck.command("s")
    deck.see("Shell · a@big", "$")
    deck.send("kept=yes; echo $((6 * 7))\r")
    deck.see("42")
    other.is_down = True
    other.cut()
    deck.see("✗ down")
    other.is_down = False
    deck.see("● up")
    eventually(lambda: deck.send("echo is $kept\r") or "is yes" in deck.screen())


def test_an_answer_that_is_cut_off_happens_once_or_not_at_all(world, other):
    chance, notes = random.Random(1), [other.world.write(f"d{n}/note", f"note {n}\n") for n in range(6)]
    with other.logged_in():
        other.world.new("a", f"cat {' '.join(map(str, notes))}")
    fleet = Fleet(LocalMachine())
    for note in notes:

        def waiting(note=note):
            found = [each for each in fleet.list_agents().agents if not each.stale]
            asked = [each for agent in found for each in agent.status.requests if each.target == str(note)]
            return found and (found[0], asked)

        agent, (request,) = eventually(lambda: (found := waiting()) and found[1] and found)
        cut = threading.Timer(chance.uniform(0, 0.01), other.cut)
        cut.start()
        with suppress(UserError):
            fleet.answer(agent, request.id, allow=True, scope=Scope.AGENT)
        cut.join()
        agent, still = eventually(waiting)
        assert bool(still) != any(grant.target == str(note) for grant in agent.status.grants)
        if still:
            world.run("approve", request.id)
        assert world.run("deny", request.id).returncode == 1
    assert world.finish("a").split("\n")[:6] == [f"note {n}" for n in range(6)]


def test_a_server_whose_client_has_gone_ends_though_it_was_waiting(world, other):
    pid = other.home / "pid"
    other.program.write_text(other.program.read_text().replace("exec", f"echo $$ >{pid}; exec"))
    with other.logged_in():
        other.world.idle("a")
    command = [sys.executable, "-I", "-m", "agentdeck", "trace", "a@big", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        with other.logged_in():
            other.world.inside("a", "/bin/true")
        assert client.stdout.readline() and is_running(int(pid.read_text()))
        other.cut()
    eventually(lambda: not is_running(int(pid.read_text())))


def test_the_shell_command_drops_keys_that_a_stalled_link_held(world, other):
    with other.logged_in():
        other.world.idle("a")
        typed = other.world.worktree("a") / "typed"
    with Tmux([*AGENTDECK, "shell", "a", "--", "sh", "-c", "echo READY; cat >typed"], world.repo) as tmux:
        tmux.see("READY")
        other.flowing.clear()
        tmux.type("held\r")
        tmux.type("behind\r")
        time.sleep(LATE_SECONDS + 1)  # the stall
        other.flowing.set()
        tmux.see("so it was dropped")
        eventually(lambda: tmux.type("after\r") or "after" in typed.read_text())
    assert set(typed.read_text().split()) == {"after"}
