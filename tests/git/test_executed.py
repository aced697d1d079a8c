"""Files that the user's git runs or reads are risky, however it comes to them."""

import pytest

from agentdeck.git.review.reviewer import Reviewer
from tests.support.git_lab import create, outside
from tests.support.world import git, make_repo

HOOK = ".git/hooks/pre-push"


@pytest.mark.parametrize(
    "setup",
    [
        f"ln -s ../../tools/x.sh {HOOK}",
        f"ln -s $PWD/tools ~/link; ln -s ~/link/x.sh {HOOK}",
        "rm -r .git/hooks; ln -s ../tools .git/hooks",
        "git config core.hooksPath $PWD/tools",
        f"""echo 'exec "$(git rev-parse --show-toplevel)/tools/x.sh" docs/' >{HOOK}; chmod +x {HOOK}""",
        "git config include.path ../tools/x.sh",
        "git config -f ~/work include.path $PWD/tools/x.sh; git config includeIf.onbranch:b.path '~/work'",
        "git config alias.ship '!sh tools/x.sh docs/'",
        "git config hook.lint.command ./tools/x.sh",
        "git worktree add -q ../second; git config include.path ~/second/tools/x.sh",
    ],
)
def test_what_git_reaches_is_risky_and_nothing_else(home, setup):
    repo = make_repo(home / "repo")
    outside(repo, f"save tools/x.sh '# empty'; save docs/guide.md; {setup}")
    workspace = create(home, repo, private=False)
    outside(workspace.worktree, "echo '# more' | tee -a tools/x.sh docs/guide.md README.md")
    review = Reviewer(workspace).review()
    assert len(review.files) == 3
    assert [(change.path, change.risk) for change in review.risky()] == [
        ("tools/x.sh", "your git configuration runs it")
    ]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        (". ./tools/common", "tools/common"),
        ('source "$(git rev-parse --show-toplevel)/tools/common"', "tools/common"),
        ("if sh -e tools/common; then :; fi", "tools/common"),
        ("/usr/bin/python3 lint", "lint"),
        ("[ ! -f .hookrc ] || . ./.hookrc", ".hookrc"),
        ("[ ! -f tools/local.sh ] || . tools/local.sh", "tools/local.sh"),
        ("sh tools/outer", "tools/common"),
    ],
)
@pytest.mark.parametrize("caller", ["hook", "alias"])
def test_what_a_hook_sources_or_interprets_is_risky_whatever_its_name(home, caller, line, path):
    repo = make_repo(home / "repo")
    outside(repo, "save tools/common :; save lint; save tools/outer '. tools/common'; save docs/guide")
    if caller == "hook":
        (repo / HOOK).write_text(f"#!/bin/sh\n{line}\ngrep -q x . docs/guide README.md\n")
        (repo / HOOK).chmod(0o755)
    else:
        git(repo, "config", "alias.ship", f"!{line}")
    workspace = create(home, repo, private=False)
    outside(workspace.worktree, f"echo '# more' | tee -a {path} docs/guide README.md")
    assert [change.path for change in Reviewer(workspace).review().risky()] == [path]
