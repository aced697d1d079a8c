import subprocess

import pytest

from tests.support.git_lab import (
    PRELUDE,
    create,
    files_on,
    inside,
    outside,
    prune,
    sandbox_command,
    subjects,
)
from tests.support.waiting import DEADLINE
from tests.support.world import git


@pytest.fixture
def workspace(home, repo):
    return create(home, repo)


def assert_agreed(workspace):
    """Both sides are at one commit, and neither index differs from it."""
    assert inside(workspace, "git rev-parse HEAD") == git(workspace.worktree, "rev-parse", "HEAD")
    assert (
        inside(workspace, "git status --porcelain") == git(workspace.worktree, "status", "--porcelain") == ""
    )


def test_commits_reach_the_branch(repo, workspace):
    inside(workspace, "save a; save dir/b; git rm -q README.md; git commit -qm gone")
    assert workspace.sync() == []
    assert subjects(repo) == ["gone", "dir/b", "a", "Start"]
    assert subjects(repo, "main") == ["Start"]
    assert_agreed(workspace)
    git(repo, "fsck", "--strict")


def test_a_large_commit_arrives_as_a_pack(repo, workspace):
    inside(workspace, "for n in $(seq 150); do echo $n >f$n; done; git add .; git commit -qm many")
    assert workspace.sync() == []
    assert len(files_on(repo)) == 151
    assert len(list(repo.glob(".git/objects/pack/*.pack"))) == 1


def test_stash_and_rebase_on_a_main_that_moved(repo, workspace):
    inside(workspace, "save a")
    workspace.sync()
    outside(repo, "save upstream")
    assert workspace.sync() == []
    inside(
        workspace, "echo more >>a; git stash -q; git rebase -q main; git stash pop -q; git commit -qam more"
    )
    assert workspace.sync() == []
    assert subjects(repo) == ["more", "a", "upstream", "Start"]
    assert git(repo, "stash", "list") == ""
    assert_agreed(workspace)


def test_commits_made_in_turn_revert_nothing(repo, workspace):
    for turn in "12":
        inside(workspace, f"save agent{turn}")
        assert workspace.sync() == []
        outside(workspace.worktree, f"save user{turn}")
        assert workspace.sync() == []
    assert files_on(repo) == ["README.md", "agent1", "agent2", "user1", "user2"]
    assert subjects(repo) == ["user2", "agent2", "user1", "agent1", "Start"]
    assert_agreed(workspace)


def test_each_sides_staging_survives_the_others_commit(workspace):
    outside(workspace.worktree, "echo u >users; git add users")
    inside(workspace, "save a; echo a >agents; git add agents")
    workspace.sync()
    assert git(workspace.worktree, "diff", "--cached", "--name-only") == "users"
    git(workspace.worktree, "commit", "-qm", "users")
    workspace.sync()
    assert inside(workspace, "git diff --cached --name-only") == "agents"


def test_staging_that_a_commit_replaces_is_kept(repo, workspace):
    outside(workspace.worktree, "echo staged >README.md; git add README.md")
    inside(workspace, "save README.md committed")
    [notice] = workspace.sync()
    assert git(repo, "show", notice.split()[-1].rstrip(".") + ":README.md") == "staged"
    assert_agreed(workspace)


@pytest.mark.parametrize(
    "agent", ["save agents", "echo a >agents; git add agents; git commit -q --amend -m agents"]
)
def test_when_both_moved_both_are_kept(repo, workspace, agent):
    inside(workspace, agent)
    outside(workspace.worktree, "save users")
    [notice] = workspace.sync()
    assert "both committed" in notice
    assert files_on(repo) == ["README.md", "agents", "users"]
    assert {"agents", "users"} <= set(subjects(repo))
    assert_agreed(workspace)
    assert workspace.sync() == []


@pytest.mark.parametrize("last", ["user", "agent"])
def test_overlapping_commits_keep_the_later_file(repo, workspace, last):
    script = "echo {0} >>README.md; git add README.md; save {0}"
    for side in sorted(["user", "agent"], key=last.__eq__):
        if side == "user":
            outside(workspace.worktree, script.format(side))
        else:
            inside(workspace, script.format(side))
    [notice] = workspace.sync()
    assert "both changed README.md" in notice
    assert sorted(git(repo, "show", "agentdeck/fix:README.md").split()) == ["agent", "hello", "user"]
    assert files_on(repo) == ["README.md", "agent", "user"]
    assert_agreed(workspace)


@pytest.mark.parametrize("paths", ["", "-- {0}$n"], ids=["staged", "by path"])
def test_racing_commits_lose_nothing(repo, workspace, paths):
    # Either side may meet the other's lock, as with any two git commands, and tries again.
    race = """for n in $(seq 15); do
        echo $n >{0}$n
        until git add {0}$n && git commit -qm {0}$n PATHS; do sleep 0.02; done 2>/dev/null
        sleep 0.0$((n % 9))
    done""".replace("PATHS", paths)
    racers = [
        subprocess.Popen(sandbox_command(workspace, race.format("agent"))),
        subprocess.Popen(["bash", "-c", PRELUDE + race.format("user")], cwd=workspace.worktree),
    ]
    try:
        for _ in range(DEADLINE * 20):
            if all(racer.poll() is not None for racer in racers):
                break
            assert workspace.sync_once().failures == []
    finally:
        for racer in racers:
            racer.kill()
    assert [racer.wait() for racer in racers] == [0, 0]
    workspace.sync()
    made = {f"{side}{n}" for side in ("agent", "user") for n in range(1, 16)}
    assert made <= set(subjects(repo))
    assert set(files_on(repo)) == made | {"README.md"}
    assert_agreed(workspace)


def test_the_users_commit_waits_while_the_agent_is_off_the_branch(workspace):
    inside(workspace, "git checkout -q --detach")
    outside(workspace.worktree, "save users")
    assert workspace.sync() == []
    assert inside(workspace, "git log -1 --format=%s agentdeck/fix; git checkout -q agentdeck/fix") == "Start"
    workspace.sync()
    assert_agreed(workspace)


def test_the_agents_commit_waits_while_the_user_is_off_the_branch(repo, workspace):
    git(workspace.worktree, "checkout", "-qb", "mine")
    inside(workspace, "save a")
    [notice] = workspace.sync()
    assert "wait at refs/agentdeck/fix/" in notice
    assert subjects(repo, "mine") == subjects(repo) == ["Start"]
    git(workspace.worktree, "checkout", "-q", "agentdeck/fix")
    assert workspace.sync() == []
    assert_agreed(workspace)


def test_a_lock_delays_the_sync_and_is_left_alone(repo, workspace):
    lock = workspace.checkouts[0].admin / "index.lock"
    lock.touch()
    inside(workspace, "save a")
    assert workspace.sync_once().busy
    assert lock.exists()
    assert subjects(repo) == ["Start"]
    lock.write_text("agentdeck\n")  # as a sync that was killed leaves it
    assert workspace.sync() == []
    assert_agreed(workspace)


def test_a_branch_of_the_agents_own_is_imported_out_of_the_way(repo, workspace):
    inside(workspace, "git checkout -qb feature; save a")
    [notice] = workspace.sync()
    assert subjects(repo, notice.split()[-1].rstrip(".")) == ["a", "Start"]
    assert git(repo, "branch", "--format=%(refname:short)").split() == ["agentdeck/fix", "main"]


def test_the_view_follows_the_users_refs(home, repo, workspace):
    create(home, repo, "other")
    outside(repo, r"git branch topic; git tag -am v1 v1; git branch $'caf\xe9'")
    assert workspace.sync() == []
    outside(repo, r"git branch -m topic topic/one; git tag -d v1; git branch -D $'caf\xe9' >/dev/null")
    assert inside(workspace, "git for-each-ref | wc -l") == "5"
    assert workspace.sync() == []
    shown = inside(workspace, "git for-each-ref --format='%(refname:short)'")
    assert shown.split() == ["agentdeck/fix", "main", "topic/one"]


def test_the_view_keeps_what_the_agent_did_to_a_branch(repo, workspace):
    inside(workspace, "git checkout -q main; save private; git checkout -q agentdeck/fix")
    outside(repo, "save upstream")
    assert workspace.sync() == []
    assert inside(workspace, "git log -1 --format=%s main") == "private"


def test_what_the_agent_borrows_survives_the_users_gc(repo, workspace):
    outside(repo, "git checkout -qb doomed; save borrowed; git checkout -q main")
    workspace.sync()
    inside(
        workspace, "git checkout -q doomed; echo x >>borrowed; git stash -q; git checkout -q agentdeck/fix"
    )
    git(repo, "branch", "-qD", "doomed")
    workspace.sync()
    inside(workspace, "git gc -q")
    prune(repo)
    assert inside(workspace, "git fsck --no-dangling; git show stash^:borrowed") == "borrowed"


def test_a_locked_branch_leaves_the_index_as_it_was(repo, workspace):
    lock = repo / ".git/refs/heads/agentdeck/fix.lock"
    lock.touch()
    inside(workspace, "save a")
    assert workspace.sync_once().busy
    assert git(workspace.worktree, "diff", "--cached", "--name-only") == ""
    lock.unlink()
    assert workspace.sync() == []
    assert_agreed(workspace)


def delete_object(repo, revision):
    """As a `git gc --prune=now` does, if it looked before the import had moved its ref."""
    name = git(repo, "rev-parse", revision)
    (repo / ".git/objects" / name[:2] / name[2:]).unlink()


@pytest.mark.parametrize("pruned", ["agentdeck/fix", "agentdeck/fix~", "agentdeck/fix:a"])
def test_what_a_racing_gc_pruned_is_imported_again(repo, workspace, pruned):
    inside(workspace, "save a; save b")
    workspace.sync()
    delete_object(repo, pruned)
    assert subprocess.run(["git", "-C", repo, "fsck"], capture_output=True).returncode
    inside(workspace, "save c")
    assert workspace.sync() == []
    assert subjects(repo) == ["c", "b", "a", "Start"]
    git(repo, "fsck")
    prune(repo)
    assert_agreed(workspace)


def test_refs_to_commits_that_nobody_has_go_or_get_advice(repo, workspace):
    inside(workspace, "save a")
    workspace.sync()
    checkout = workspace.checkouts[0]
    for ref in (checkout.ref, checkout.synced_ref, checkout.namespace + "gone"):
        (repo / ".git" / ref).write_text("1" * 40 + "\n")
    outside(repo, workspace.sync()[0].partition("agent's: ")[2])
    assert workspace.sync() == []
    prune(repo)
    assert_agreed(workspace)


def test_many_new_refs_are_packed_around_the_agents_own(repo, workspace):
    inside(
        workspace,
        "git tag -a -m old old; git tag v1/own; git tag deep; git pack-refs --all; save a; git tag v2",
    )
    outside(
        repo, "seq -f 'create refs/tags/v%g HEAD' 2 300 | git update-ref --stdin; git tag v1; git tag deep/er"
    )
    assert workspace.sync_once().failures  # the two that have no room
    assert len(inside(workspace, "git tag").split()) == 302
    assert inside(workspace, "git rev-parse v2") == inside(workspace, "git rev-parse HEAD")
    assert inside(workspace, "git rev-parse v300 old^{}").split() == [git(repo, "rev-parse", "HEAD")] * 2
    assert len(list((workspace.checkouts[0].private / "refs/tags").glob("v*"))) < 3
    outside(repo, "git tag -d v1 deep/er v3; save later; git tag -f v4")
    assert workspace.sync() == []
    assert inside(workspace, "git tag -l v3; git log -1 --format=%s v4") == "later"
