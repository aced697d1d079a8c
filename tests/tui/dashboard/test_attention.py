"""The inbox, the jump and notifications."""

import re
import time

from agentdeck.api.protocol.control import Answer
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.tui.panes.inbox import READING_SECONDS
from tests.support import outer_terminal
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, make_repo

REPORT = r"report() { printf '\e]7501;%s\a' $1; }; "
CURL = "curl -s -o /dev/null -w 'http %{http_code}\\n' http://"

# A dashboard whose inbox has a clock that stands still, but for the time to read that passes at each F12.
WITH_STILL_CLOCK = """
import types, agentdeck.cli.main
from agentdeck.tui import router
from agentdeck.tui.panes import inbox
from agentdeck.tui.state import roster
now, take_key = [1000], router.Router._key
inbox.time = roster.time = types.SimpleNamespace(monotonic=lambda: sum(now))
router.Router._key = lambda self, key: (
    now.append(inbox.READING_SECONDS + 0.1) if key.name == "f12" else take_key(self, key)
)
agentdeck.cli.main.main()
"""
AFTER_READING = "\x1b[24~"


def targets(world):
    return [(request["name"], request["target"]) for request in world.inbox()]


def read_it():
    """As a person does before answering. Here the time itself is what the dashboard asks for."""
    time.sleep(READING_SECONDS + 0.1)


def test_the_jump_visits_the_longest_wait_first_then_unseen_turns_and_the_way_back(world, dashboard):
    world.new("base", "read; echo base got $REPLY; read")
    world.new("finished", REPORT + "report state=done; read")
    other = make_repo(world.home / "src/other")
    world.ok("new", "early", "--", "bash", "-c", f"{CURL}one.example.test; read", cwd=other)
    world.request()
    world.new("late", REPORT + "report state=blocked:kind=question; read; report state=working; read")
    terminal = dashboard("base")
    terminal.see("2 waiting")
    terminal.command("a")
    terminal.see("╭─ early", "other/early wants to reach", "by bash › curl")
    terminal.command("a")
    terminal.see("╭─ late")
    terminal.send("\r")
    terminal.see("1 waiting")
    terminal.command("an")
    terminal.see("http 403", "Nothing is waiting")
    terminal.see_no("1 waiting")
    assert world.agent("finished")["state"] == "done"
    terminal.command("a")
    terminal.see("╭─ finished")
    terminal.until(lambda: world.agent("finished")["state"] == "idle")
    terminal.command(";hello\r")
    terminal.see("base got hello")
    terminal.see_no("Inbox")


def test_a_key_meant_for_one_request_never_answers_the_next(world, dashboard, monkeypatch):
    monkeypatch.setattr(outer_terminal, "AGENTDECK", [*AGENTDECK[:2], "-c", WITH_STILL_CLOCK])
    world.new(
        "a", f"{CURL}one.example.test & read; {CURL}two.example.test & read; {CURL}three.example.test; read"
    )
    first = world.request()
    for _ in range(2):
        count = len(world.inbox())
        world.ok("send", "a", "", "--enter")
        eventually(lambda count=count: len(world.inbox()) > count)
    terminal = dashboard()
    terminal.command("a")
    terminal.see("Inbox 3")
    with Connection(connect(AgentDir.for_key(list_agents()[0][0].key))) as elsewhere:
        elsewhere.call(Answer(first["id"], allow=False))
    terminal.see("Inbox 2")
    terminal.send("n")
    terminal.see("too soon")
    assert len(world.inbox()) == 2
    terminal.send(f"{AFTER_READING}nn")
    terminal.see("Inbox 1", "too soon")
    terminal.send(f"{AFTER_READING}j")
    terminal.see_no("too soon")
    terminal.send("then")  # typed for an agent, by mistake
    terminal.see("Inbox 1", "too soon")
    eventually(lambda: targets(world) == [("a", "three.example.test:80")], lambda: targets(world))
    terminal.send(f"{AFTER_READING}n")
    terminal.see("Nothing is waiting")


def test_equal_requests_and_a_burst_are_answered_together_and_a_grant_is_revoked(world, dashboard):
    notes = [world.write(f"lib/part{number}/notes", f"note {number}\n") for number in range(4)]
    for name in ("a", "b"):
        world.new(name, f"cat {notes[0]}; read; for n in 1 2 3; do cat ~/lib/part$n/notes & done; read")
    terminal = dashboard("a", size=(150, 44))
    terminal.see("2 waiting")
    terminal.command("a")
    terminal.see("all 2 agents that ask this")
    read_it()
    terminal.send("Y")
    world.see("a", "note 0")
    world.see("b", "note 0")
    world.ok("send", "a", "", "--enter")
    terminal.see("all 3 of this agent")
    read_it()
    terminal.send("b")
    terminal.see("note 1", "note 2", "note 3")
    terminal.command("l")
    terminal.see("4 grants")
    terminal.send("r")
    terminal.see("3 grants")


def test_a_file_request_can_be_widened_to_its_directory(world, dashboard):
    world.write("lib/one", "first\n")
    world.write("lib/two", "second\n")
    world.new("a", "cat ~/lib/one ~/lib/two; read")
    terminal = dashboard()
    terminal.see("1 waiting")
    terminal.command("a")
    terminal.see("~/lib/one", "directory")
    terminal.send("\ty")
    terminal.see("first", "second")


def test_one_notification_for_a_turn_also_while_detached_and_none_for_the_pane_in_view(world, dashboard):
    told = world.write("told", "")
    script = f"echo $AGENTDECK_NAME $AGENTDECK_MESSAGE >> {told}"
    world.configure(f"[notify]\nterminal = true\ncommand = ['sh', '-c', '{script}']")
    subtasks = "for n in {1..10}; do report state=working:id=t$n; report state=done:id=t$n; sleep 0.07; done"
    turns = f"while read; do report state=working; {subtasks}; report state=done; echo ended $REPLY; done"
    for name in ("shown", "hidden"):
        world.new(name, REPORT + turns)

    def take_turn(name, label):
        world.ok("send", name, label, "--enter")
        world.see(name, f"ended {label}")

    take_turn("shown", "detached")
    eventually(lambda: told.read_text() == "shown finished its turn\n")
    terminal = dashboard("shown")
    take_turn("shown", "in view")
    take_turn("hidden", "out of view")
    terminal.until(lambda: b"]777;" in terminal.received and "hidden" in told.read_text())
    assert told.read_text() == "shown finished its turn\nhidden finished its turn\n"
    assert re.findall(rb"\x1b]777;(.*?)\x1b", terminal.received) == [
        b"notify;agentdeck: hidden;finished its turn"
    ]
    assert len(re.findall(rb"\x1b\\\a", terminal.received)) == 1


def test_the_sidebar_shows_cpu_and_memory_and_is_filtered(world, dashboard):
    world.new("calm", "read")
    world.new("busy", """python3 -c 'ballast = b"x" * (300 << 20)\nwhile True: pass'""")
    terminal = dashboard()
    terminal.until(lambda: re.search(r"agentdeck/busy +[1-9]\d*% 3\d\dM", terminal.screen()))
    terminal.command("/bus\r")
    terminal.see("╭─ busy", "1/2")
    terminal.see_no("calm")
