"""The new-task form and resuming, in a real terminal. The agents are stand-ins that print their arguments."""

import json
import os
import signal

import pytest

from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import git, make_repo

STAND_IN = """#!/bin/sh
[ "$1" = --version ] && exec echo "2.1.300 (stand-in)"
echo "started $(basename "$0")"; printf '<%s>\\n' "$@"; exec sleep infinity
"""


@pytest.fixture
def tmux(world):
    for name in ("claude", "codex"):
        world.write(f"bin/{name}", STAND_IN, 0o755)
    world.configure("".join(f'[agents.{name}]\ncommand = ["~/bin/{name}"]\n' for name in ("claude", "codex")))
    with Tmux.dashboard(world, size=(150, 44)) as tmux:
        yield tmux


def open_form(tmux, task):
    tmux.command("c")
    tmux.type(task)
    tmux.see("New task", "branch")


def test_choices_are_previewed_and_remembered_but_never_sandbox_only_without_a_sandbox(world, tmux):
    open_form(tmux, "Fix the café login")
    tmux.see("fix-cafe-login", "Claude Code 2.1.300!", "outside its own sandbox", "api.anthropic.com:443")
    tmux.press("Tab", "Tab", "Tab", "Tab", "Left", "Tab")
    tmux.type("opus")
    tmux.press("Tab", "Right")
    tmux.see("--dangerously-skip-permissions", "--effort")
    tmux.press("Enter")
    chosen = "<--dangerously-skip-permissions>\n<--model>\n<opus>\n<--effort>\n<low>\n"
    tmux.see("started claude")
    world.see("fix-cafe-login", f"{chosen}<-->\n<Fix the café login>")

    open_form(tmux, "Unconfined")
    tmux.see("sandbox only", "--dangerously-skip-permissions")
    tmux.press("Tab", "Tab", "Tab", "Left")
    tmux.see("With no sandbox")
    tmux.see_no("sandbox only")
    tmux.press("Enter")
    tmux.see("<Unconfined>")
    assert "dangerously" not in world.screen("unconfined") and "<opus>" in world.screen("unconfined")

    open_form(tmux, "Again")
    tmux.press("Enter")
    tmux.see("<Again>")
    assert chosen in world.screen("again") and world.agent("again")["sandbox"] == "bwrap"


def test_one_task_goes_to_several_agents_which_one_key_resumes(world, tmux):
    open_form(tmux, "Compare")
    tmux.press("Tab", "Tab", "Space", "Right")
    tmux.see("compare-claude, compare-codex", "The task goes to Claude Code, Codex.")
    tmux.press("Enter")
    tmux.see("2 agents", "started claude")
    for name in ("compare-claude", "compare-codex"):
        world.see(name, "<Compare>")
        os.kill(world.agent(name)["runner_pid"], signal.SIGTERM)
        world.wait(name, "stopped")
    tmux.see("stopped by a signal", "r resume", "■ compare-claude", "■ compare-codex")
    tmux.command("R")
    tmux.see("Resume 2 agents?")
    tmux.press("Enter")
    tmux.see("had no conversation yet")
    eventually(lambda: all(world.agent(f"compare-{each}")["runner_pid"] for each in ("claude", "codex")))
    world.ok("stop", "compare-claude")
    tmux.see("r resume")
    tmux.command("r")
    tmux.see_no("r resume")
    eventually(lambda: world.agent("compare-claude")["runner_pid"])


def test_a_task_of_several_lines_from_the_keyboard_the_editor_and_the_history(world, dashboard, monkeypatch):
    world.write("bin/claude", STAND_IN, 0o755)
    world.configure('[agents.claude]\ncommand = ["~/bin/claude"]\n')
    editor = 'trap "" INT; echo "editing $(head -1 "$2")"; read -r line && echo "$line\r" >> "$2"'
    monkeypatch.setenv("EDITOR", f"{world.write('bin/edit', f'#!/bin/sh{chr(10)}{editor}', 0o755)} --wait")
    terminal = dashboard()
    terminal.command("cone\ntwo\x1b[13;2uthree\x07")
    terminal.see("editing one")
    terminal.send("\x04")
    terminal.see("ended with 1, so the text is as it was", "three")
    terminal.send("\x07")
    terminal.until(lambda: terminal.screen().count("editing one") == 2)
    terminal.send("\x03four\n")  # ctrl+c is the editor's, and does not end the dashboard
    terminal.see("New task", "four")
    terminal.send("\r")
    terminal.see("started claude")
    world.see("one-two-three", "<one\ntwo\nthree\nfour>")

    terminal.command("cAgain: \x12thr")
    terminal.see("Earlier texts", "one two three four")
    terminal.send("\r")
    terminal.see("New task", "again-one-two")


@pytest.mark.full
def test_the_form_follows_the_agent_completes_and_says_what_enter_did(world, dashboard):
    world.write("bin/claude", STAND_IN, 0o755)
    world.configure('[agents.claude]\ncommand = ["~/bin/claude"]\n')
    other = make_repo(world.home / "src/warehouse")
    git(world.repo, "branch", "release/autumn")
    world.ok("new", "stock", "--", "sleep", "infinity", cwd=other)
    terminal = dashboard(size=(80, 24))
    terminal.command("cPrices")
    terminal.see("New task in warehouse", "~/src/warehouse", "writes", "reads", "reaches")

    terminal.click(*terminal.find("Repository"))
    terminal.send("\x15~/sr\tsh\t\r")
    terminal.see("New task in shop", "~/src/shop", "Press enter again to start")
    terminal.click(*terminal.find("Base"))
    terminal.send("nothing\r")
    terminal.see("Could not start. 'nothing' is not a branch")
    terminal.click(*terminal.find("Base"))
    terminal.send("\x15autu\t")
    terminal.see_no("Could not start")
    terminal.send("\r")
    terminal.see("started claude")
    assert world.agent("prices")["repo"] == str(world.repo)
    assert json.loads(world.ok("diff", "prices", "--json"))["base"] == "release/autumn"


@pytest.mark.full
def test_the_form_starts_on_a_branch_with_another_repository_and_after_an_agent(world, dashboard):
    world.write("bin/claude", STAND_IN, 0o755)
    world.configure('[agents.claude]\ncommand = ["~/bin/claude"]\n')
    make_repo(world.home / "src/library")
    git(world.repo, "branch", "team/prices")
    terminal = dashboard(size=(80, 24))
    terminal.command("cPrices")
    terminal.see("reaches")
    terminal.click(*terminal.find("Branch"))
    terminal.send("tea\t\t\t../li\t\r")
    terminal.see("started claude")
    assert world.agent("prices")["branch"] == "team/prices"
    assert "In ../library" in world.run("diff", "prices").stderr

    terminal.command("cTests")
    terminal.see("reaches")
    terminal.click(*terminal.find("After"))
    terminal.send("pr\t\r")
    eventually(lambda: "tests" in world.ok("ls"))
    eventually(lambda: world.agent("tests")["message"] == "after prices", lambda: world.ok("ls"))
