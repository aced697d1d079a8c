"""The compare pane, in a real terminal, on agents that are at work."""

import json

import pytest

from tests.support.waiting import eventually


@pytest.mark.full
def test_the_pane_follows_their_work_checks_all_and_keeps_one(world, dashboard):
    world.configure('worktree.check = "grep -q right price.txt"')
    for name, text in {"first": "wrong", "second": "right", "third": "wrong"}.items():
        world.new(
            name, f"echo {text} > price.txt; echo I am {name}; sleep infinity", "--prompt", "Fix the price"
        )
    world.idle("bystander")
    terminal = dashboard(size=(140, 40))
    terminal.see("╭ Fix the price")
    terminal.command("C")
    terminal.see("Compare Fix the price", "3 agents", "+ wrong", "+ right")
    (world.worktree("third") / "price.txt").write_text("later\n")
    terminal.see("+ later")
    terminal.send("t")
    terminal.until(lambda: terminal.screen().count("✗ check") == 2 and "✓ check" in terminal.screen())
    terminal.send("ld")
    terminal.see("the others against second", "- right")

    terminal.send("K")
    terminal.see("Keep only second?", "first (", "third (")
    terminal.send("\r")
    terminal.see("I am second")
    eventually(lambda: len(json.loads(world.ok("trash", "--json"))) == 2)
    assert [agent["name"] for agent in json.loads(world.ok("ls", "--json"))] == ["second", "bystander"]
