"""No sandbox reads an object that the user's branches, remote branches and tags do not reach."""

import shutil

import pytest

from agentdeck.api.mounts import Bind
from agentdeck.git.objects.history import history_dir
from agentdeck.git.worktree.private import lent_inside
from tests.support.git_lab import attempt, create, inside, outside, prune
from tests.support.world import git

pytestmark = pytest.mark.guard

EVERYTHING = "git cat-file --batch-all-objects --batch"
LEFTOVERS = {
    "stashed": "echo CANARY >.env; git stash -qu",
    "stashed and popped": "echo CANARY >.env; git stash -qu; git stash pop -q",
    "unstaged": "echo CANARY >key; git add key; git reset -q",
    "still staged": "echo CANARY >key; git add key",
    "packed": "echo CANARY >.env; git stash -qu; git gc -q",
    "in a note": "git notes add -m CANARY",
}


def read_with_the_repositorys_objects(workspace, script):
    checkout = workspace.checkouts[0]
    top = lent_inside(checkout)
    binds = [bind for bind in workspace.binds() if bind.target != top]
    return attempt(workspace, script, [*binds, Bind(checkout.common_dir, top)]).stdout


@pytest.mark.parametrize("script", LEFTOVERS.values(), ids=LEFTOVERS)
def test_leftovers_are_out_of_reach(home, repo, script):
    outside(repo, script)
    workspace = create(home, repo)
    assert "CANARY" not in inside(workspace, EVERYTHING)
    assert "CANARY" in read_with_the_repositorys_objects(workspace, EVERYTHING)


def test_later_commits_arrive_without_later_leftovers(home, repo):
    workspace = create(home, repo)
    outside(repo, "echo CANARY >.env; git stash -qu; save a shared; git tag -am annotated v1")
    assert workspace.sync() == []
    everything = inside(workspace, EVERYTHING)
    assert ["shared" in everything, "annotated" in everything, "CANARY" in everything] == [True, True, False]


@pytest.mark.parametrize(
    ("slip", "remedy"),
    [
        ("save key CANARY", "git reset -q --hard HEAD~; save other"),
        (
            "git checkout -qb side; save key CANARY; git checkout -q main",
            "git branch -qD side; git gc -q --prune=now",
        ),
        ("git tag -am CANARY v1", "git tag -d v1"),
    ],
)
def test_a_new_agent_does_not_get_what_was_taken_back(home, repo, slip, remedy):
    outside(repo, slip)
    first = create(home, repo, "first")
    outside(repo, remedy)
    assert "CANARY" not in inside(create(home, repo, "second"), f"git fsck; {EVERYTHING}")
    assert "CANARY" in inside(first, f"git fsck; {EVERYTHING}")


def test_another_agents_commits_are_read_only_by_one_that_starts_from_them(home, repo):
    first = create(home, repo, "first")
    inside(first, "save a CANARY")
    first.sync()
    assert "CANARY" in inside(create(home, repo, "heir", base="agentdeck/first"), EVERYTHING)
    assert "CANARY" not in inside(create(home, repo, "second"), EVERYTHING)


def test_a_stashed_large_file_is_out_of_reach(home, repo):
    outside(
        repo,
        """git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; git add .gitattributes
        save model.bin weights; echo CANARY >dump.bin; git stash -qu""",
    )
    workspace, search = create(home, repo), "cat /run/agentdeck/borrowed/*/lfs/objects/*/*/*"
    assert inside(workspace, search) == "weights"
    assert "CANARY" in read_with_the_repositorys_objects(workspace, search)


def test_a_hook_that_runs_the_agents_code_reads_what_is_staged_and_no_stash(world):
    outside(world.repo, "echo CANARY >.env; git stash -qu")
    hook = world.repo / ".git/hooks/pre-commit"
    hook.write_text(f"#!/bin/sh\n{EVERYTHING} >seen\n")
    hook.chmod(0o755)
    world.new("a", "true")
    world.finish("a")
    outside(world.worktree("a"), "save note by-the-user")
    seen = (world.worktree("a") / "seen").read_bytes()
    assert [b"by-the-user" in seen, b"CANARY" in seen] == [True, False]
    outside(world.repo, "save other")
    assert b"CANARY" in (world.repo / "seen").read_bytes()


def test_an_agent_keeps_its_objects_when_the_shared_copy_and_the_originals_go(home, repo):
    outside(repo, "git checkout -qb doomed; save borrowed; git checkout -q main")
    workspace = create(home, repo)
    inside(workspace, "git tag mine doomed")
    shutil.rmtree(history_dir(workspace.checkouts[0]))
    git(repo, "branch", "-qD", "doomed")
    prune(repo)
    inside(workspace, "git merge -q mine; save more")
    assert workspace.sync() == []
    assert git(repo, "show", "agentdeck/fix:borrowed") == "borrowed"
    git(repo, "fsck")
