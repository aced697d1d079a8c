"""The user's hooks have their say on what a landing commits and pushes."""

import pytest

from tests.support.git_lab import files_on, outside, subjects
from tests.support.world import git


def hook(world, event, script):
    world.write(world.repo / ".git/hooks" / event, f"#!/bin/sh\n{script}\n", 0o755)


@pytest.mark.guard
def test_pre_commit_runs_confined_and_can_stop_the_landing(world, work, refused):
    canary = world.home / ".canary"
    work("echo CANARY >key")
    hook(world, "pre-commit", f"touch {canary}; ! git diff --cached | grep CANARY")
    message = refused("merge", "fix", "--commit")
    assert "your pre-commit hook refused" in message
    assert "+CANARY" in message
    assert not canary.exists()
    world.ok("merge", "fix", "--commit", "--no-verify")
    assert "key" in files_on(world.repo, "main")
    git(world.repo, "commit", "--allow-empty", "-m", "Control")
    assert canary.exists()


def test_pre_push_can_stop_a_pull_request(world, work, refused):
    remote = world.repo.with_name("remote.git")
    outside(world.repo, f"git clone -q --bare . {remote}; git remote add origin {remote}")
    work("save a")
    hook(world, "pre-push", 'read ref commit rest; echo "$1 gets $(git log -1 --format=%s $commit)"; exit 1')
    assert "origin gets a" in refused("merge", "fix", "--pr")
    assert "agentdeck" not in git(remote, "branch")
    world.ok("merge", "fix", "--pr", "--no-verify")
    assert subjects(remote) == ["a", "Start"]


@pytest.mark.full
def test_a_squash_and_a_merge_commit_meet_the_hooks_that_git_would_run(world, work, refused):
    work("save a")
    outside(world.repo, "save mine")
    hook(world, "pre-merge-commit", "git diff --cached --name-only; exit 1")
    assert "pre-merge-commit hook refused, with status 1.\na\n" in refused("merge", "fix")
    hook(world, "pre-commit", "echo formatted >a; git add a")
    assert "wants to change a" in refused("merge", "fix", "--squash")
    hook(world, "pre-commit", "true")
    hook(world, "commit-msg", 'grep -q ^feat "$1" && printf "\\nChecked: yes\\n" >>"$1"')
    assert "commit-msg hook refused" in refused("merge", "fix", "--squash")
    world.ok("merge", "fix", "--squash", "-m", "feat: a")
    assert git(world.repo, "log", "-1", "--format=%B") == "feat: a\n\nChecked: yes"
