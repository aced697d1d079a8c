"""Going to an agent by its number, and from there to its worktree, its ports and its review."""

import pytest

from tests.support.waiting import eventually


def test_a_number_lasts_and_a_removed_agents_review_closes(world, dashboard):
    world.new("first", "read")
    world.new("second", "read")
    terminal = dashboard("first", size=(80, 24))
    terminal.command("g")
    terminal.see("Review · first", "zoom")
    world.ok("rm", "first")
    terminal.see("╭─ second")
    assert "Review" not in terminal.screen() and terminal.screen().startswith(" 2")
    assert world.agent("second")["number"] == 2
    terminal.command("1")
    terminal.see("No agent has the number 1")


@pytest.mark.full
def test_the_editor_the_path_and_a_port(world, dashboard, monkeypatch):
    opened = world.write("opened", "")
    monkeypatch.setenv("EDITOR", str(world.write("bin/edit", '#!/bin/sh\necho "editing $1"; read x', 0o755)))
    monkeypatch.setenv("BROWSER", f"missing:sh -c 'echo $0 >>{opened}' %s")
    world.new("a", "read; exec python3 -m http.server 8123")
    worktree = str(world.worktree("a"))
    terminal = dashboard(size=(160, 30))
    terminal.command("Y")
    terminal.until(lambda: terminal.clipboard == [worktree])
    terminal.command("e")
    terminal.see(f"editing {worktree}")
    terminal.send("\r")
    terminal.see("╭─ a")
    terminal.command("O")
    terminal.see("a listens on no port")
    terminal.send("\r")
    terminal.see(":8123→")
    terminal.command("O")
    address = f"http://localhost:{world.agent('a')['ports'][0]['host']}"
    eventually(lambda: opened.read_text() == f"{address}\n")
    terminal.see(f"Opened {address}")


@pytest.mark.full
def test_a_shell_that_would_be_cramped_is_zoomed(world, dashboard):
    world.new("a", "read")
    terminal = dashboard(size=(120, 36))
    terminal.command("s")
    terminal.see("╭─ a", "Shell")
    terminal.send("stty size\r")
    terminal.see("14 86")
    terminal.command("s")
    terminal.see("zoom ")
    terminal.see_no("╭─ a")
    terminal.send("stty size\r")
    terminal.see("32 118")
