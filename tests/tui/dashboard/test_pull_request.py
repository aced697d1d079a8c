import pytest

from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.review_notes import read_notes
from tests.support.forge_servers import let_time_pass
from tests.support.git_lab import subjects
from tests.support.waiting import eventually
from tests.support.world import git


@pytest.mark.full
@pytest.mark.parametrize("forge", ["gh"], indirect=True)
def test_a_pull_request_is_opened_watched_and_answered(world, work, forge, dashboard):
    work("save a; save b")
    terminal = dashboard("fix")
    terminal.see("fix")
    terminal.command("g")
    terminal.see("0 viewed")
    terminal.send("m")
    terminal.see("Merge into main", "Push to origin/agentdeck/fix")
    terminal.send("open\r")
    terminal.see("Title, then the description")
    terminal.send("\x05 and b\r")
    terminal.see("Pull request: ")
    terminal.command("x")
    terminal.see("#1 open")
    (pull,) = forge.pulls
    assert (pull.title, pull.body) == ("a and b", "* a\n\n* b")

    pull.checks, pull.log = "failed", "\n".join(f"line {number}" for number in range(30))
    pull.comments = [("eve", "Spam", False), ("ann", "Rename it", False)]
    let_time_pass()
    terminal.see("#1 ✗ checks")
    terminal.command("f")
    terminal.see("line 0", "read on")
    terminal.send("\r")
    terminal.see("Rename it", "send 3")
    directory = AgentDir.for_key(list_agents().agents[0].key)
    assert not read_notes(directory).outbox
    terminal.send("\tx\r")
    (message,) = eventually(lambda: read_notes(directory).outbox, "the message")
    assert ("line 29" in message, "Rename it" in message, "Spam" in message) == (True, True, False)


@pytest.mark.full
def test_the_menu_has_only_what_can_work_and_picks_a_target(world, work, dashboard):
    git(world.repo, "branch", "release")
    work("save a", "fix", "--base", git(world.repo, "rev-parse", "HEAD"))
    terminal = dashboard("fix")
    terminal.see("fix")
    terminal.command("g")
    terminal.see("0 viewed")
    terminal.send("m")
    terminal.see("Pick another target", "1/1")
    terminal.send("\rrelease\r")
    terminal.see("now the change for release")
    terminal.send("m")
    terminal.see("Squash into release", "3/3")
    terminal.send("squash\r")
    terminal.see("Commit message")
    terminal.send("\x05dded\r")
    terminal.see("Squashed fix into release")
    assert (subjects(world.repo, "release"), subjects(world.repo, "main")) == (["added", "Start"], ["Start"])
