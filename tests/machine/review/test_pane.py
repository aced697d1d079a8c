"""The review pane, driven in tmux."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import reporting_agent
from tests.support.git_lab import files_on, outside, subjects
from tests.support.reporting_agent import turn
from tests.support.tmux import Tmux
from tests.support.waiting import eventually


@pytest.fixture
def open_dashboard(world):
    opened = []
    yield lambda: opened.append(Tmux.dashboard(world, size=(130, 40))) or opened[-1]
    for tmux in opened:
        tmux.close()
    log = world.home / ".local/state/agentdeck/dashboard.log"
    assert not log.exists(), log.read_text()


def test_review_comment_check_and_land(world, open_dashboard):
    world.configure('[worktree]\ncheck = "test -e a.py"')
    reporting_agent.start(world)
    turn(world, "save a.py 'total = 1'; echo 'use nix' >.envrc")
    tmux = open_dashboard()
    tmux.see("+2 ↑1", "⚑ risky: .envrc")
    tmux.command("g")
    tmux.see("2 files", "use nix", "runs on entering the directory")
    tmux.press("v")
    tmux.see("1 viewed", "total = 1")
    tmux.press("j", "c")
    tmux.type("Say of what\r")
    tmux.see("✎ Say of what", "send 1 comment")
    tmux.press("s", "t")
    tmux.see("✓ check: test -e a.py", "; nothing changed")
    world.see("fix", "heard: a.py:1")
    world.see("fix", "heard: Say of what")

    (world.worktree("fix") / ".envrc").write_text("use flake\n")
    tmux.see("0 viewed", "~ check: test -e a.py")
    tmux.press("m")
    tmux.type("squash\r")
    tmux.see("⚑ .envrc: runs on entering", "Gets committed: .envrc")
    (world.worktree("fix") / "unseen").write_text("later\n")
    tmux.see("3 files")
    tmux.type(": add the total\r")
    tmux.see("Squashed fix into main", "1 file ")
    assert subjects(world.repo, "main") == ["a.py: add the total", "Start"]
    assert files_on(world.repo, "main") == [".envrc", "README.md", "a.py"]


@pytest.mark.full
def test_a_conflict_a_rebase_a_roll_back_and_the_trash(world, open_dashboard):
    reporting_agent.start(world)
    turn(world, "save README.md theirs")
    outside(world.repo, "save README.md mine")
    tmux = open_dashboard()
    tmux.see("≠ base: README.md")
    tmux.command("g")
    tmux.see("Conflicts with main in README.md")
    tmux.press("m")
    tmux.see("Ask it to rebase on main")
    tmux.see_no("Merge into main")
    tmux.press("Escape")
    tmux.see_no("Ask it to rebase on main")
    tmux.press("r")
    world.see("fix", "heard: Commit your work, then rebase this branch on main")
    world.wait("fix", "done")

    tmux.press("T")
    tmux.type("start\r")
    tmux.see("checkpoint 0")
    tmux.press("u", "Enter")
    tmux.see("roll back to checkpoint 1")
    worktree = world.worktree("fix")
    assert (worktree / "README.md").read_text() == "hello\n"
    tmux.command("X")
    tmux.press("Enter")
    tmux.see("No agents yet")
    tmux.command("U")
    tmux.see("Trash, ", "Restore fix")
    tmux.press("Enter")
    eventually(worktree.exists, "the restore")


def test_the_trash_names_what_a_deletion_would_lose(world, work, open_dashboard):
    work("echo x >~/'.[bold]report'")
    world.ok("rm", "fix")
    tmux = open_dashboard()
    tmux.command("U")
    tmux.see("Restore fix", "Kept for: ~/.[bold]report.", "^d delete")
    tmux.press("C-d")
    tmux.see("Delete fix for good?", "You would lose", "~/.[bold]report")
    tmux.press("Enter")
    tmux.see("Deleted fix for good.")
    assert world.ok("trash", "--json") == "[]\n"


@pytest.mark.full
def test_a_huge_diff_of_an_ended_agent_opens_and_stays_live(world, work, open_dashboard):
    worktree = work(r"seq -f 'value_%g = 1' 50000 >big.py; printf '\033[2J[bold]x\n' >>big.py")
    tmux = open_dashboard()
    tmux.command("g")
    tmux.see("value_1 = 1", "1/50,002")
    tmux.press("G")
    tmux.see("value_50000 = 1", r"\x1b[2J[bold]x")
    (worktree / "new/dir").mkdir(parents=True)
    (worktree / "new/dir/file").write_text("x\n")
    tmux.see("2 files", "50,002/50,002")
    tmux.command("g")
    tmux.see("+50,002")


@pytest.mark.full
def test_the_sidebar_sees_a_squash_made_after_the_agent_ended(world, work, open_dashboard):
    work("save a")
    outside(world.repo, "git merge -q --squash agentdeck/fix; git commit -qm Squash")
    open_dashboard().see("✓ landed")


def peak_megabytes(pid):
    with suppress(OSError, IndexError):  # a child looks like the dashboard until it runs its program
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    return 0


@pytest.mark.parametrize("lines", [700_000, pytest.param(6_000_000, marks=pytest.mark.full)])
def test_a_large_text_is_folded_and_loads_within_bounds(world, work, open_dashboard, lines):
    work(f"seq {lines} >dump.csv")
    tmux = open_dashboard()
    tmux.command("g")
    tmux.see("This file is large", f"+{lines:,}")
    tmux.press("o")
    tmux.see(f"1/{lines + 1:,}")
    tmux.press("G")
    tmux.see(f"{lines} + {lines}")
    dashboards = [
        each for each in psutil.process_iter(["cmdline", "environ"]) if is_dashboard(world, each.info)
    ]
    assert 0 < max(peak_megabytes(each.pid) for each in dashboards) < 150


def is_dashboard(world, facts):
    return (facts["environ"] or {}).get("HOME") == str(world.home) and "agentdeck" in (facts["cmdline"] or ())


@pytest.mark.full
def test_the_dialog_tells_of_the_check_and_the_history_and_can_skip_hooks(world, work, open_dashboard):
    world.configure('[worktree]\ncheck = "false"')
    work("save creds CANARY; git rm -q creds; save a")
    world.run("evidence", "fix", "--check")
    world.write(world.repo / ".git/hooks/pre-commit", "#!/bin/sh\necho not today; exit 1", 0o755)
    tmux = open_dashboard()
    tmux.command("g")
    tmux.see("2 files")
    tmux.press("n")
    tmux.see("only in history", "CANARY")
    tmux.press("m", "Enter")
    tmux.see("Your check (false) failed", "⚑ creds: in its history")
    tmux.press("Escape")
    tmux.see_no("Your check (false) failed")
    tmux.press("m")
    tmux.type("squash\r")
    tmux.see("Squash into main?")
    tmux.see_no("These are risky")
    tmux.type(" of mine\r")
    tmux.see("not today", "land without your hooks")
    tmux.press("Enter")
    tmux.see("Your git hooks will not run")
    tmux.press("Enter")
    tmux.see("Squashed fix into main")
    assert subjects(world.repo, "main") == ["creds of mine", "Start"]
