"""The set-up card, in a real terminal."""

import json

import pytest

from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import git


@pytest.fixture
def project(world):
    world.write(world.repo / ".gitignore", ".env\n")
    world.write(world.repo / "go.mod", "module example.test/shop\n")
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "More")
    world.write(world.repo / ".env", "TOKEN=canary-0123456789\n")
    world.configure('default_agent = "shell"')


def answers(world):
    entries = json.loads(world.ok("set-up", "--json"))
    return [entry["on"] for entry in entries if entry["answered"]]


def test_the_form_answers_it_before_the_agent_starts(world, project):
    with Tmux.dashboard(world, size=(80, 24)) as tmux:
        tmux.command("c")
        tmux.type("cat .env")
        tmux.see("[ ] read  .env", "[x] host  proxy.golang.org:443")
        tmux.press("BTab", "BTab", "Space")
        tmux.see("[x] read  .env")
        tmux.press("Enter")
        tmux.see("TOKEN=")
        assert world.cards() == [] and answers(world) == [True, True]


@pytest.mark.full
def test_the_inbox_answers_it_and_the_answer_can_be_changed(world, project):
    world.idle("a")
    with Tmux.dashboard(world, size=(80, 24)) as tmux:
        tmux.see("◇ set-up")
        tmux.command("i")
        tmux.see("asks for the set-up of")

        def accepted():
            tmux.press("y")  # it does not count until there has been time to read
            return answers(world)

        assert eventually(accepted) == [False, True]
        tmux.see_no("◇ set-up")
        tmux.command("S")
        tmux.see("Set-up of")
        tmux.press("Space", "Down", "Space", "Enter")
        eventually(lambda: answers(world) == [True, False])
