"""The narrow moments that random kills seldom hit, each brought about on purpose."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

from agentdeck.git.locks import clear_stale_locks
from agentdeck.system import paths
from agentdeck.system.linux import procfs
from tests.support.git_lab import PRELUDE, outside, subjects
from tests.support.killing import git_locks, kill, litter, locks_left, until_none
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, pids_running

DIE_HOLDING_LOCKS = """import os, pathlib, sys
from agentdeck.git.command import Git
from agentdeck.git.sync.advance import update_refs_after
from agentdeck.system.linux.procfs import children

def die():
    for pid in (*children(os.getpid()), os.getpid()):
        os.kill(pid, 9)

git = Git(pathlib.Path(".git").resolve())
with git.claiming("index.lock"):
    update_refs_after(git, ["delete refs/heads/spare"], die)
"""


def waiting_for(hold):
    return f"touch {hold}.reached; while [ -e {hold} ]; do sleep 0.05; done"


def stall_checkouts(world):
    """Git waits as it comes to write the file `m`, for as long as the returned file exists."""
    hold = world.write("hold", "")
    git(world.repo, "config", "filter.stall.smudge", f"{waiting_for(hold)}; cat")
    world.write(world.repo / ".git/info/attributes", "m filter=stall\n")
    return hold


def kill_while_stalled(world, hold, *arguments, family=True):
    began = time.time()
    with subprocess.Popen([*AGENTDECK, *arguments], cwd=world.repo) as process:
        try:
            eventually(hold.with_suffix(".reached").exists)
        finally:
            kill(process.pid, family=family)
    if family:
        locks_left(world, began)


def test_only_the_locks_of_our_own_killed_git_are_cleared(world):
    git(world.repo, "branch", "spare")
    paths.state_dir().mkdir(parents=True)
    (earlier := world.repo / ".git/HEAD.lock").touch()
    os.utime(earlier, (time.time() - 60,) * 2)
    (unclaimed := world.repo / ".git/refs/heads/other.lock").touch()
    assert (
        subprocess.run([sys.executable, "-c", DIE_HOLDING_LOCKS], cwd=world.repo).returncode
        == -signal.SIGKILL
    )
    assert len(git_locks(world)) > 2

    def cleared():
        clear_stale_locks()
        return set(git_locks(world)) == {str(earlier), str(unclaimed)}

    eventually(cleared, lambda: git_locks(world))


@pytest.mark.full
def test_a_claimed_lock_stays_while_the_users_commit_has_it(world):
    git(world.repo, "branch", "spare")
    paths.state_dir().mkdir(parents=True)
    subprocess.run([sys.executable, "-c", DIE_HOLDING_LOCKS], cwd=world.repo)
    (world.repo / "README.md").write_text("edited\n")
    editor = ("-c", "core.editor=read subject; echo $subject >")
    with subprocess.Popen(["git", *editor, "commit", "-qa"], cwd=world.repo, stdin=subprocess.PIPE) as commit:
        eventually((world.repo / ".git/COMMIT_EDITMSG").read_text)
        eventually((lock := world.repo / ".git/index.lock").exists)
        clear_stale_locks()
        assert lock.exists()
        commit.communicate(b"Edit\n", DEADLINE)
    assert subjects(world.repo, "main") == ["Edit", "Start"]


@pytest.mark.full
@pytest.mark.parametrize("edited", [False, True])
def test_a_landing_killed_between_two_files(world, edited):
    outside(
        world.repo, "save a old; save b old; save c; save gone; save m old; save z old; echo mine >>README.md"
    )
    changes = "git rm -q c gone; ln -s a link; git add link; save c/d; for f in a b m z; do save $f new; done"
    world.new("fix", PRELUDE + changes)
    world.wait("fix", "exited")
    hold = stall_checkouts(world)
    kill_while_stalled(world, hold, "merge", "fix", "--squash")
    hold.unlink()
    assert [(world.repo / name).read_text() for name in "az"] == ["new\n", "old\n"]
    (world.repo / "b").write_text("ne")  # as if the kill had come in the middle of this one
    if edited:
        (world.repo / "a").write_text("the user's\n")
        assert "your own a in" in world.run("merge", "fix", "--squash").stderr
        assert git(world.repo, "status", "--porcelain") == "M README.md\n M a"
        assert (world.repo / "a").read_text() == "the user's\n"
    else:
        world.ok("merge", "fix", "--squash")
        assert git(world.repo, "status", "--porcelain") == "M README.md"
        assert git(world.repo, "diff", "main", "agentdeck/fix") == ""
    until_none(litter, world)


@pytest.mark.full
@pytest.mark.parametrize("family", [False, True])
def test_a_new_killed_between_two_files(world, family):
    outside(world.repo, "save a; save m; save z")
    hold, new = stall_checkouts(world), ("new", "fix", "--", "cat", "z")
    kill_while_stalled(world, hold, *new, family=family)
    world.wait("fix", "stopped")
    (world.worktree("fix") / "note").write_text("by hand\n")
    for command in ("resume", "diff", "merge"):
        assert "Repeat its `agentdeck new`" in world.run(command, "fix").stderr
    with subprocess.Popen([*AGENTDECK, *new], cwd=world.repo) as again:
        hold.unlink()  # a git that outlived the kill goes on only now
        assert again.wait(DEADLINE) == 0
    assert world.finish("fix").strip() == "z"
    until_none(litter, world)

    assert "`agentdeck restore fix --older`" in world.run("restore", "fix").stderr
    world.ok("rm", "fix")
    world.ok("restore", "fix", "--older")
    assert (world.worktree("fix") / "note").read_text() == "by hand\n"


@pytest.mark.full
def test_resume_frees_what_the_agents_own_git_held(world):
    world.new(
        "fix", f"{PRELUDE}[ -e a ] && save b && exit; touch a $(git rev-parse --git-dir)/{{index,HEAD}}.lock"
    )
    world.wait("fix", "exited")
    assert len(git_locks(world)) == 2
    world.ok("resume", "fix")
    world.wait("fix", "exited")
    assert subjects(world.repo) == ["b", "Start"]


@pytest.mark.full
def test_a_push_killed_after_it_arrived(world):
    origin = world.repo.with_name("origin.git")
    outside(world.repo, f"git clone -q --bare . {origin}; git remote add origin {origin}")
    hold = world.write("hold", "")
    world.write(origin / "hooks/post-receive", f"#!/bin/sh\n{waiting_for(hold)}", 0o755)
    git(origin, "config", "core.hooksPath", origin / "hooks")
    world.new("fix", f"{PRELUDE}save a")
    world.wait("fix", "exited")
    kill_while_stalled(world, hold, "merge", "fix", "--pr", "--squash", "-m", "First")
    hold.unlink()
    assert subjects(origin) == ["First", "Start"]
    world.write(world.repo / ".git/refs/remotes/origin/agentdeck/fix.lock", "")  # as a moment later
    world.ok("merge", "fix", "--pr", "--squash", "-m", "Second")
    assert subjects(origin) == ["Second", "Start"] and not git_locks(world)


@pytest.mark.full
@pytest.mark.parametrize("world", ["basic"], indirect=True)
@pytest.mark.parametrize("then", ["resume", "rm"])
def test_a_container_whose_start_was_killed_with_all_that_attends_it(world, then):
    hold, monitor = world.home / "hold", world.home / "monitor"
    stall = f'case "$*" in *" create "*) echo $PPID >{monitor}; {waiting_for(hold)};; esac'
    runc = shutil.which("runc", path="/usr/sbin:/usr/bin")
    world.idle(
        "fix", "--runtime", world.write("stalling/runc", f'#!/bin/sh\n{stall}\nexec {runc} "$@"', 0o755)
    )
    world.ok("stop", "fix")
    hold.with_suffix(".reached").unlink()
    hold.touch()
    with subprocess.Popen([*AGENTDECK, "resume", "fix"], cwd=world.repo):
        eventually(hold.with_suffix(".reached").exists)
        podmans_monitor = int(monitor.read_text())
        name = re.search(r"agentdeck-fix-\w{8}", procfs.read(podmans_monitor, "cmdline").decode())[0]
        (remover,) = set(pids_running(name)) & set(pids_running("remover"))
        for pid in (procfs.identity(remover).parent, podmans_monitor):
            kill(pid, family=True)
    hold.unlink()
    assert world.store.containers() == [name]
    world.ok(then, "fix")
    assert name not in world.store.containers()


@pytest.mark.parametrize("command", [("run", "--", "true"), ("new", "a", "--", "true")])
def test_the_next_start_clears_a_directory_that_was_killed_while_it_was_made_or_deleted(world, command):
    agents = paths.state_dir() / "agents"
    remnant, with_work = agents / "shop-1.run-1", agents / "shop-1.damaged"
    (remnant / "sandbox").mkdir(parents=True)
    (with_work / "git").mkdir(parents=True)
    world.ok(*command)
    assert not remnant.exists() and with_work.exists()
