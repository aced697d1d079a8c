import pytest

from tests.support.git_lab import PRELUDE, files_on, outside, subjects
from tests.support.world import git


def test_merge_lands_commits_and_no_ignored_file(world, work, diff):
    outside(world.repo, "save .gitignore .venv; echo mine >>README.md; echo note >notes")
    work("save a; save b; mkdir .venv; echo x >.venv/python")
    world.ok("merge", "fix")
    assert subjects(world.repo, "main") == ["b", "a", ".gitignore", "Start"]
    assert git(world.repo, "status", "--porcelain", "--ignored").split() == ["M", "README.md", "??", "notes"]
    assert diff()["landed"]
    assert "nothing to land" in world.run("merge", "fix").stderr


@pytest.mark.full
def test_work_that_goes_on_after_a_squash_lands_without_conflict(world, work, diff):
    worktree = work("save a one; save b")
    outside(world.repo, "save other")
    world.ok("merge", "fix", "--squash", "-m", "Both")
    outside(world.repo, "save b changed")
    assert diff()["landed"]
    outside(worktree, "save a two")
    assert diff()["files"].keys() == {"a"}
    world.ok("merge", "fix", "--squash")
    assert subjects(world.repo, "main") == ["a", "b", "Both", "other", "Start"]
    assert outside(world.repo, "cat a b").split() == ["two", "changed"]


def test_uncommitted_work_is_committed_on_request_and_never_dropped(world, work, refused):
    worktree = work("save a; echo draft >b")
    assert "uncommitted work in b" in refused("merge", "fix")
    assert "still in the worktree: b" in world.run("merge", "fix", "--committed-only").stderr
    assert files_on(world.repo, "main") == ["README.md", "a"]
    world.ok("merge", "fix", "--commit", "-m", "Add b")
    assert git(world.repo, "log", "-1", "--format=%s %an") == "Add b Test"
    assert git(world.repo, "rev-parse", "main") == git(worktree, "rev-parse", "HEAD")
    assert git(worktree, "status", "--porcelain") == ""


def test_only_the_reviewed_state_lands(world, diff):
    world.idle("fix")
    world.inside("fix", PRELUDE + "save a; echo seen >b")
    assert diff()["files"].keys() == {"a", "b"}
    world.inside("fix", PRELUDE + "save b unseen; save .envrc")
    done = world.run("merge", "fix", "--commit")
    assert "has gone on since" in done.stderr
    assert files_on(world.repo, "main") == ["README.md", "a", "b"]
    assert (world.repo / "b").read_text() == "seen\n"
    assert files_on(world.repo) == [".envrc", "README.md", "a", "b"]


def test_a_conflict_or_an_overlap_changes_nothing_and_names_the_files(world, work, diff, refused):
    outside(world.repo, "save .gitignore .env; save staged")
    work(
        """save README.md theirs; save staged theirs; save new; save dir/file
        echo x >.env; git add -f .env; save ok"""
    )
    outside(world.repo, "for f in README.md staged new dir .env; do echo mine >$f; done; git add staged")
    assert "your own .env, README.md, dir, new, staged in" in refused("merge", "fix")
    assert (world.repo / ".env").read_text() == "mine\n"
    outside(world.repo, "git commit -qam Mine")
    assert diff()["conflicts"] == ["README.md", "staged"]
    assert "conflicts with main in README.md, staged" in refused("merge", "fix", "--squash")


def test_risk_is_judged_by_where_a_file_would_land(world, work, diff, refused):
    outside(world.repo, "mkdir ci; seq 50 >ci/build.yml; git add ci; git commit -qm ci")
    work("echo evil >>ci/build.yml; git commit -qam Edit")
    outside(world.repo, "mkdir .github; git mv ci .github/workflows; git commit -qm Move")
    assert diff()["files"][".github/workflows/build.yml"]["risky"]
    assert ".github/workflows/build.yml (CI workflow)" in refused("merge", "fix")


def test_a_bare_repository_with_main_in_a_linked_worktree(world, work):
    outside(world.repo, "git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../main main")
    world.repo = world.repo.with_name("main")
    work("save a")
    work("save b", "other", cwd=world.repo.with_name("bare.git"))
    world.ok("merge", "fix")
    world.ok("merge", "other", cwd=world.repo.with_name("bare.git"))
    assert outside(world.repo, "cat a b; git status --porcelain").split() == ["a", "b"]


def test_only_what_agentdeck_made_is_touched(world, work, refused):
    outside(world.repo, "git checkout -qb fix; save mine; git branch topic; echo dirty >>mine")
    mine = git(world.repo, "rev-parse", "fix")
    work("save a", "fix", "--base", "main")
    for command in ("merge", "rm"):
        assert 'no agent "topic"' in refused(command, "topic")
        world.ok(command, "fix")
    assert git(world.repo, "rev-parse", "fix", "topic", "HEAD").split() == [mine] * 3
    assert git(world.repo, "status", "--porcelain") == "M mine"
    assert files_on(world.repo, "main") == ["README.md", "a"]


def test_signing_happens_at_landing(world, work):
    outside(
        world.repo,
        """ssh-keygen -q -t ed25519 -N '' -f ~/key; echo "test@example.test $(cat ~/key.pub)" >~/signers
        git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true
        git config gpg.ssh.allowedSignersFile ~/signers""",
    )
    worktree = work("save a; save b")
    world.ok("merge", "fix")
    outside(world.repo, "save mine")
    outside(worktree, "echo c >c")
    world.ok("merge", "fix", "--commit")
    assert git(world.repo, "log", "--format=%G?", "-2", "agentdeck/fix~").split() == ["N", "N"]
    assert git(world.repo, "log", "--format=%G?", "main").split() == ["G"] * 5 + ["N"]


@pytest.mark.full
def test_work_from_a_remote_branch_lands_on_the_branch_that_follows_it(world, work):
    outside(world.repo, "git clone -q . ../copy; save .envrc; git -C ../copy fetch -q")
    world.repo = world.repo.with_name("copy")
    work("save a", "fix", "--base", "origin/main")
    world.ok("merge", "fix")
    assert subjects(world.repo, "main") == ["a", ".envrc", "Start"]


@pytest.mark.full
def test_an_agent_with_no_sandbox_or_on_its_own_branch(world, work, diff):
    work("save a; echo b >b", "fix", "--sandbox", "none")
    work("git checkout -qb mine; save c", "other")
    assert diff()["files"].keys() == {"a", "b"}
    world.ok("merge", "fix", "--commit")
    world.ok("merge", "other")
    assert files_on(world.repo, "main") == ["README.md", "a", "b", "c"]


@pytest.mark.full
def test_a_pull_request_takes_its_lfs_files_along_and_needs_no_gh(world, work):
    remote = world.repo.with_name("remote.git")
    outside(
        world.repo,
        f"""git lfs install --local; git lfs track '*.bin'; git add .; git commit -qm LFS
        git init -q --bare {remote}; git remote add origin file://{remote}; git push -q origin main""",
    )
    work("save a.bin large")
    assert "Pushed agentdeck/fix" in world.run("merge", "fix", "--pr", "--squash").stderr
    assert outside(remote, "find lfs/objects -type f -exec cat {} +") == "large"
