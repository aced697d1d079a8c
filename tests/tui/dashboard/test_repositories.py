"""A second repository, from the request in the inbox to the landing."""

import pytest

from tests.support.git_lab import PRELUDE
from tests.support.waiting import eventually
from tests.support.world import make_repo
from tests.tui.dashboard.test_attention import read_it


@pytest.mark.full
def test_a_worktree_is_given_in_the_inbox_and_both_repositories_land(world, dashboard):
    lib = make_repo(world.home / "src/lib")
    world.new("fix", f"{PRELUDE}save cart; echo rate >../lib/tax; cd ../lib; save tax rate; read")
    terminal = dashboard(size=(120, 36))
    terminal.see("1 waiting")
    terminal.command("i")
    terminal.see("use a worktree of lib")
    read_it()
    terminal.send("w")
    terminal.see("now has its own worktree")
    terminal.command("g")
    terminal.see("../lib/tax", "cart", "↑2")
    assert not (lib / "tax").exists()
    terminal.send("m")
    terminal.see("Merge into main")
    terminal.send("\r")
    terminal.see("includes its work in ../lib")
    read_it()
    terminal.send("\r")
    eventually(lambda: (lib / "tax").exists() and (world.repo / "cart").exists())
