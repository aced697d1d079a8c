"""`new --after`."""

import pytest

from tests.support import reporting_agent
from tests.support.waiting import eventually
from tests.support.world import git, make_repo

WORK = "save committed.txt 1; echo edited >README.md; echo new >new.txt"
LOOK = "cat committed.txt README.md new.txt; git status --short; echo last: $(git log -1 --format=%H)"


def at_work(world, *options):
    """Its turn lasts until it is sent a line."""
    world.new("first", reporting_agent.SCRIPT, *options)
    eventually(lambda: not world.agent("first")["guessed"])
    world.ok("send", "first", f"do {WORK}; echo half way; read", "--enter")
    world.see("first", "half way\n")


@pytest.mark.parametrize("sandbox", ["bwrap", pytest.param("none", marks=pytest.mark.full)])
def test_it_waits_for_the_turn_and_starts_from_all_of_the_work(world, sandbox):
    at_work(world, "--sandbox", sandbox)
    world.new("second", LOOK, "--after", "first", "--sandbox", sandbox)
    assert (world.agent("second")["state"], world.agent("second")["message"]) == ("starting", "after first")
    assert not (world.worktree("second") / "new.txt").exists()
    world.ok("send", "first", "", "--enter")
    tip = git(world.worktree("first"), "rev-parse", "HEAD")
    shown = world.finish("second")
    assert shown.endswith(f"1\nedited\nnew\n M README.md\n?? new.txt\nlast: {tip}\n")
    assert git(world.worktree("second"), "status", "--short") == "M README.md\n?? new.txt"
    assert git(world.repo, "rev-parse", "agentdeck/second") == tip
    assert "the work of first" in world.ok("checkpoints", "second")


@pytest.mark.full
def test_it_outlasts_a_stop_does_not_follow_a_failure_and_can_be_started_by_hand(world):
    world.configure('worktree.setup = "cat new.txt >saw.txt || true"')
    world.new("first", "echo new >new.txt; exit 3")
    world.finish("first")
    world.new("second", "cat saw.txt", "--after", "first")
    world.ok("stop", "second")
    world.ok("resume", "second")
    eventually(lambda: world.agent("second")["message"] == "after first, which exited with status 3")
    assert "not started" in world.run("send", "second", "hello", "--enter").stderr
    world.ok("send", "second", "start", "--enter", "--keys")
    assert world.finish("second").endswith("\nnew\n")


@pytest.mark.full
def test_it_says_so_if_the_other_is_removed(world):
    at_work(world)
    world.new("second", "ls", "--after", "first")
    world.ok("rm", "first")
    world.wait("second", "error")
    assert "first was removed" in world.agent("second")["message"]
    world.ok("send", "second", "skip", "--enter")
    assert world.finish("second").endswith("\nREADME.md\n")


@pytest.mark.full
def test_what_cannot_work_is_refused(world):
    world.idle("first")
    git(world.repo, "branch", "mine")
    for options, why in (
        (("--after", "frist"), "Did you mean first?"),
        (("--after", "first", "--base", "main"), "--base"),
        (("--after", "first", "--branch", "mine"), "needs a new branch"),
        (("--after", "first", "--sandbox", "none"), "no sandbox"),
    ):
        assert why in world.run("new", "second", *options, "--", "true").stderr
    assert "second" not in world.ok("ls")


@pytest.mark.full
def test_it_takes_over_every_repository_and_both_agents_land(world):
    library = make_repo(world.home / "src" / "library")
    world.new("first", f"echo 1 >one.txt; echo 1 >{library}/one.txt", "--with", library)
    world.new("second", f"cp one.txt two.txt; cp {library}/one.txt {library}/two.txt", "--after", "first")
    world.finish("second")
    for name in ("first", "second"):
        world.ok("diff", name)
        world.ok("merge", name, "--commit")
    assert [(repo / "two.txt").read_text() for repo in (world.repo, library)] == ["1\n", "1\n"]
