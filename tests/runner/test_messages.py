"""A message never answers an agent's own prompt, and it arrives or `send` fails."""

import json

import pytest

from agentdeck.runner.terminal.messenger import is_one_key
from tests.profiles.test_agents import ASKING, asked, start, surely
from tests.support.model_server import GREETING
from tests.support.waiting import eventually

# An input box with the habits of real ones. Its argument is how many Enters it takes for new lines.
BOX = r"""
import os, re, sys, tty
tty.setraw(0)
def report(state, after=b""): os.write(1, after + b"\x1b]7501;state=%s\x1b\\" % state)
os.write(1, b"\x1b[?2004h> ")
report(b"idle")
draft, swallow, asking = b"", int(sys.argv[1]), False
while data := os.read(0, 65536):
    for pasted, key in re.findall(rb"\x1b\[200~(.*?)\x1b\[201~|(.)", data, re.DOTALL):
        if asking:
            if key in (b"\r", b"n"):
                os.write(1, b"approved\r\n> " if key == b"\r" else b"denied\r\n> ")
                asking = False
                report(b"done")
        elif key != b"\r":
            if pasted == b"too late":
                draft, asking = draft + pasted, True
                report(b"blocked:kind=permission", after=pasted)
            elif b"invisible" not in pasted:
                draft += pasted or key
                os.write(1, pasted or key)
        elif swallow:
            swallow -= 1
            os.write(1, b"\r\n")
        else:
            report(b"working")
            os.write(1, b"\r\nheard: %s\r\n> " % draft)
            asking, draft = draft == b"ask", b""
            report(b"blocked:kind=permission" if asking else b"done")
"""


def box(world, swallow=0, name="a"):
    world.ok("new", name, "--", "python3", world.write("bin/box.py", BOX), swallow)
    eventually(lambda: not world.agent(name)["guessed"], "its first report")


def test_what_counts_as_a_single_key():
    assert all(is_one_key(key, enter=False) for key in ("1", "é", "\r", "\x1b", "\x1b[A", "\x1bOB", "\x03"))
    assert is_one_key("", enter=True)
    assert not any(is_one_key(*each) for each in (("n", True), ("no", False), ("\x1b[A\r", False)))


@pytest.mark.full
def test_at_its_own_prompt_a_message_is_refused_or_queued(world):
    box(world)
    world.ok("send", "a", "ask", "--enter")
    world.wait("a", "waiting")
    refused = world.run("send", "a", "Do not do that", "--enter")
    assert refused.returncode == 1 and "--queue" in refused.stderr and "--keys" in refused.stderr
    world.ok("send", "a", "Try another way", "--queue")
    world.ok("send", "a", "n")
    world.see("a", "heard: Try another way")
    assert "denied" in world.screen("a") and "approved" not in world.screen("a")

    world.ok("send", "a", "ask", "--enter")
    world.wait("a", "waiting")
    world.ok("send", "a", "Stop", "--enter", "--keys")  # the control
    world.see("a", "approved")


def test_enter_is_held_back_from_a_prompt_that_opens_after_the_text_is_typed(world):
    box(world)
    assert "opened a prompt" in world.run("send", "a", "too late", "--enter").stderr
    assert world.run("send", "a", "n", "--enter").returncode == 1
    assert "approved" not in world.screen("a")
    world.ok("send", "a", "\r")  # the control
    world.see("a", "approved")


@pytest.mark.full
def test_a_queued_message_does_not_join_what_the_user_is_writing(world):
    for name in ("a", "control"):
        box(world, name=name)
    world.ok("send", "a", "half a thought")
    world.ok("send", "control", "hello", "--enter")
    for name in ("a", "control"):
        world.ok("send", name, "Follow up", "--queue")
    world.see("control", "heard: Follow up")
    world.ok("send", "a", "\r")
    world.see("a", "heard: half a thought\n")
    world.see("a", "heard: Follow up")


@pytest.mark.full
def test_enter_is_pressed_again_while_the_message_stays_in_the_box(world):
    box(world, swallow=1)
    world.ok("send", "a", "Now add a test", "--enter")
    assert world.screen("a").count("heard: Now add a test") == 1


@pytest.mark.full
@pytest.mark.parametrize("text, why", [("Add a test", "has not taken it"), ("invisible", "does not show")])
def test_send_fails_if_the_message_does_not_arrive(world, text, why):
    box(world, swallow=99)
    failed = world.run("send", "a", text, "--enter")
    assert failed.returncode == 1 and why in failed.stderr


@pytest.mark.full
def test_follow_ups_reach_a_program_that_reports_nothing_in_order_and_after_a_resume(world):
    world.new("a", 'while read -r line; do echo "$line" >>heard; done')
    world.ok("stop", "a")
    for text in ("first", "second"):
        assert "resumed" in world.run("send", "a", text, "--queue").stderr
    world.ok("resume", "a")
    heard = world.worktree("a") / "heard"
    eventually(lambda: heard.exists() and heard.read_text() == "first\nsecond\n")


@pytest.mark.full
@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_real_agents_get_each_message_and_approve_nothing(world, model, agent):
    def arrives(text):
        eventually(lambda: json.dumps(text)[1:-1] in json.dumps(model.requests), lambda: world.screen("a"))

    start(world, agent, "hello")
    surely(world, "done")
    for text in ("Please add a test for the refund, too", "word " * 300 + "end", "line\n" * 30 + "last"):
        world.ok("send", "a", text, "--enter")
        arrives(text)
    eventually(lambda: world.agent("a")["last_answer"] == GREETING, lambda: str(world.agent("a")))
    if agent in ASKING:
        surely(world, "done")
        world.ok("send", "a", "run: touch made.txt", "--enter")
        asked(world, "touch made.txt")
        assert "--queue" in world.run("send", "a", "No, leave that", "--enter").stderr
        world.ok("send", "a", "Do something else", "--queue")
        world.ok("send", "a", "\x1b")
        arrives("Do something else")
        assert not (world.worktree("a") / "made.txt").exists()
