"""What only the landed history would hold."""

import pytest

from tests.support.git_lab import PRELUDE, outside, subjects
from tests.support.world import git

TOKEN = "ghp_" + "a1B2" * 9


def past(found):
    return {path: (e["only_in_history"], e["risky"]) for path, e in found["files"].items()}


def test_a_file_that_was_added_and_removed_is_listed_and_a_squash_leaves_it_behind(
    world, work, diff, refused
):
    worktree = work("save creds CANARY; git rm -q creds; save draft; git mv draft a; git commit -qm Rename")
    assert past(diff()) == {"a": (False, False), "creds": (True, True)}
    assert "only in history" in world.ok("diff", "fix", "--stat")
    assert "creds (in its history: added and removed" in refused("merge", "fix")
    world.ok("merge", "fix", "--squash")
    assert "CANARY" not in git(world.repo, "log", "-p", "main")

    outside(worktree, "save b")
    assert "creds" in refused("merge", "fix")  # a merge would bring the squashed commits after all
    world.ok("merge", "fix", "--accept-risky")
    assert "CANARY" in git(world.repo, "log", "-p", "main")


def test_lines_that_look_like_secrets_are_found_in_every_version(world, work, diff, refused):
    outside(world.repo, f"save known 'x {TOKEN[:-1]}Z'; save config plain")
    work(
        f"""save config {TOKEN}; save config plain; save README.md {TOKEN}; save README.md tidy
        echo more >>known; git commit -qam known; save kept 'DB_PASSWORD=c0rrect4horse9'"""
    )
    found = diff()
    assert past(found) == {
        "README.md": (False, True),
        "config": (True, True),
        "kept": (False, True),
        "known": (False, False),
    }
    assert "GitHub Token" in found["files"]["config"]["risk"]
    message = refused("merge", "fix", "--squash")
    assert "kept (looks like a secret" in message
    assert "README.md" not in message
    assert TOKEN not in refused("merge", "fix")


def test_a_secret_in_a_commit_message_is_risky_and_a_squash_does_not_repeat_it(world, work, diff, refused):
    git(world.repo, "branch", "old")
    work(f"save a; save b; git commit -q --amend -m 'Log in' -m 'Tried with {TOKEN}'")
    commit = git(world.repo, "rev-parse", "agentdeck/fix")[:12]
    assert past(diff()) == {"a": (False, False), "b": (False, False), f"(message of {commit})": (True, True)}
    assert "looks like a secret (GitHub Token) on line 3" in refused("merge", "fix")
    world.ok("merge", "fix", "--squash")
    assert TOKEN not in git(world.repo, "log", "main")

    world.ok("merge", "fix", "--accept-risky", "--into", "old")
    assert TOKEN in git(world.repo, "log", "old")


@pytest.mark.full
@pytest.mark.parametrize(
    "script",
    [
        "save a; save creds; rm creds",
        """git checkout -qb side; save b; git checkout -q -; save a; git merge -q --no-commit side
        save creds; git rm -q creds; git commit -qm Tidy""",
    ],
    ids=["removed-but-uncommitted", "added-by-a-merge"],
)
def test_other_ways_into_the_history(world, work, diff, refused, script):
    work(script)
    assert past(diff())["creds"] == (True, True)
    assert "creds" in refused("merge", "fix", "--commit")


@pytest.mark.full
def test_consent_does_not_cover_history_made_after_the_review(world, diff):
    world.idle("fix")
    world.inside("fix", f"{PRELUDE}save a")
    diff()
    world.inside("fix", f"{PRELUDE}save creds; git rm -q creds; git commit -qm Tidy")
    assert "commits have changed since your review" in world.run("merge", "fix", "--accept-risky").stderr
    assert subjects(world.repo, "main") == ["Start"]
