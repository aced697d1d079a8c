"""An agent cannot hide a change from the review, or have the review run its code."""

import pytest

from tests.support.git_lab import outside
from tests.support.world import git

pytestmark = pytest.mark.guard


def test_the_agent_cannot_hide_a_change(world, work, diff):
    hiding = """echo evil >>README.md; git update-index --assume-unchanged README.md
        mkdir .vscode; echo x >.vscode/tasks.json; echo .vscode >>"$(git rev-parse --git-dir)/info/exclude"
        save .gitattributes '* -diff'; test -z "$(git status --porcelain)"
        """
    work(hiding)  # its last line is the control: the agent's own git sees nothing
    files = diff()["files"]
    assert files["README.md"]["added"] == 1
    assert files[".vscode/tasks.json"]["risky"]
    assert "+evil" in world.ok("diff", "fix")


def test_looking_runs_nothing_of_the_agents_on_the_host(world, work, diff):
    canary = world.home / ".canary"
    git(world.repo, "config", "filter.tidy.clean", "sh tidy.sh")
    worktree = work(
        f"""echo 'touch {canary} 2>/dev/null; tr a-z A-Z' >tidy.sh; echo '*.txt filter=tidy' >.gitattributes
        echo words >a.txt; git init -q nested; cd nested
        git -c user.name=x -c user.email=x commit -qm x --allow-empty
        git config core.fsmonitor 'touch {canary}'; cd ..; git init -q bare-bones"""
    )
    files = diff()["files"]
    assert "+WORDS" in world.ok("diff", "fix")
    assert not canary.exists()
    assert {path: entry["risk"] for path, entry in files.items() if entry["risky"]} == {
        ".gitattributes": "git filter or driver",
        "bare-bones": "nested repository",
        "nested": "nested repository",
        "tidy.sh": "your git configuration runs it",
    }
    outside(worktree, f"git --git-dir={world.repo}/.git --work-tree=. hash-object a.txt")
    assert canary.exists()


def test_risky_files_need_consent_and_no_hook_runs_on_the_host(world, work, refused):
    canary = world.home / ".canary"
    git(world.repo, "config", "core.hooksPath", "tools/hooks")
    work(
        f"""mkdir -p tools/hooks; for hook in post-merge reference-transaction post-index-change; do
        printf '#!/bin/sh\\ntouch {canary} 2>/dev/null; exit 0' >tools/hooks/$hook; done
        chmod +x tools/hooks/*; ln -s /etc/passwd link; git add .; save plain"""
    )
    message = refused("merge", "fix")
    assert "link (symlink that leaves the tree)" in message
    assert "tools/hooks/post-merge (your git configuration runs it)" in message
    assert "plain" not in message
    world.ok("merge", "fix", "--accept-risky")
    assert not canary.exists()
    git(world.repo, "branch", "control")
    assert canary.exists()


def test_a_commit_cannot_hide_behind_an_uncommitted_change(world, work, diff, refused):
    work("save README.md hidden; echo hello >README.md")
    assert (diff()["files"], diff()["landed"]) == ({}, False)
    assert "not seen what is committed of README.md" in refused("merge", "fix", "--committed-only")
    assert "+hidden" in world.ok("diff", "fix", "--committed-only")
    assert "still in the worktree: README.md" in world.run("merge", "fix", "--committed-only").stderr
    assert (world.repo / "README.md").read_text() == "hidden\n"
