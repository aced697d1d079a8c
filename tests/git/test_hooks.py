"""The user's hooks run on an agent's work, and reach no further than the agent."""

import shutil

from agentdeck.git.hooks.run import ProposedCommit, run_hook
from tests.support.git_lab import create, files_on, inside, outside
from tests.support.world import git


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def last_commit(repo):
    """The agent's, as if it were about to be made."""
    return ProposedCommit(head=git(repo, "rev-parse", "main"), tree=git(repo, "rev-parse", "agentdeck/fix:"))


def test_a_hook_sees_the_proposed_commit_beside_the_ignored_files(home, repo):
    outside(repo, "save .gitignore deps")
    workspace = create(home, repo)
    inside(workspace, "save a proposed; echo later >a; echo later >b; echo installed >deps")
    workspace.sync()
    write_script(
        repo / ".git/hooks/pre-commit",
        r"git status --short; cat a deps; echo hook >a; printf '\033[2J'; exit 3",
    )
    result = run_hook(workspace.checkouts[0], "pre-commit", last_commit(repo))
    assert (result.status, result.output.split("\n")) == (3, ["A  a", "proposed", "installed", r"\x1b[2J"])
    assert outside(workspace.worktree, "cat a b") == "later\nlater"
    assert not list(home.glob(".local/state/agentdeck/scratch/*"))


def test_a_hook_gets_its_input_and_gives_back_the_message_and_what_it_staged(home, repo):
    workspace = create(home, repo)
    shutil.rmtree(workspace.worktree)
    write_script(
        repo / ".git/hooks/prepare-commit-msg", 'echo "$2 $(cat)" >>"$1"; echo new >new; git add new'
    )
    result = run_hook(
        workspace.checkouts[0], "prepare-commit-msg", last_commit(repo), ["it's"], stdin="in", message="Fix\n"
    )
    assert (result.status, result.message) == (0, "Fix\nit's in\n"), result.output
    assert files_on(repo, result.staged) == ["README.md", "new"]
    assert git(repo, "show", f"{result.staged}:new") == "new"
