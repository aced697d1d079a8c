import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from agentdeck.api.errors import UserError
from agentdeck.git.command import Git
from agentdeck.git.worktree.workspace import Workspace
from tests.support.git_lab import create, footprint, inside, outside, prune, state_of, subjects
from tests.support.world import git, make_repo

FILES = "find . -printf '%p %y %m %l\\n' -type f ! -name .git -exec cksum {} + | sort"
AGENTS_VIEW = """git status --porcelain --ignored; git log --format='%H %s' HEAD side; git stash list -p
    git diff --cached; git reflog; git fsck --no-dangling"""


@pytest.fixture
def bin(home):
    return home / "trash/fix"


def busy_workspace(home, repo):
    """Work in every place that git keeps any, some of it on a branch that the user then deletes."""
    outside(repo, "git checkout -qb doomed; save borrowed; git checkout -q main")
    workspace = create(home, repo)
    inside(
        workspace,
        """git checkout -q doomed; echo x >>borrowed; git stash -q; git checkout -qb side; save side-work
        git checkout -q agentdeck/fix; save .gitignore ignored; echo y >>README.md; git stash -q
        save unmerged; echo s >staged; git add staged; echo t >staged; echo i >ignored; ln -s nowhere link
        git init -q nested; mkdir locked; touch locked/file; chmod 500 locked""",
    )
    outside(workspace.worktree, "echo by-user >users; git add users; rm users")
    git(repo, "branch", "-qD", "doomed")
    return workspace


def test_everything_comes_back_after_a_gc(home, repo, bin):
    before = footprint(repo)
    workspace = busy_workspace(home, repo)
    files, view = outside(workspace.worktree, FILES), inside(workspace, AGENTS_VIEW)

    workspace.move_to_trash(bin)
    assert not workspace.worktree.exists()
    assert footprint(repo)[1:3] == before[1:3]
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert len(git(repo, "for-each-ref", "refs/agentdeck").splitlines()) == 3
    prune(repo)
    assert workspace.sync() == []

    Workspace.open(state_of(home)).restore_from_trash(bin)
    assert outside(workspace.worktree, FILES) == files
    assert inside(workspace, AGENTS_VIEW) == view
    assert subjects(repo) == ["unmerged", ".gitignore", "Start"]
    assert git(workspace.worktree, "show", ":users") == "by-user"
    assert git(workspace.worktree, "config", "core.hooksPath") == f"{repo}/.git/agentdeck.hooks"
    git(repo, "fsck")
    inside(workspace, "save after")
    assert workspace.sync() == []
    assert subjects(repo)[0] == "after"


def test_without_a_sandbox(home, repo, bin):
    workspace = create(home, repo, private=False)
    outside(
        workspace.worktree, "save a; git checkout -q --detach; save detached; echo s >staged; git add staged"
    )
    workspace.move_to_trash(bin)
    prune(repo)
    workspace.restore_from_trash(bin)
    assert subjects(workspace.worktree, "HEAD") == ["detached", "a", "Start"]
    assert git(workspace.worktree, "show", ":staged") == "s"


def test_submodules(home, repo, bin):
    outside(
        repo,
        f"git -c protocol.file.allow=always submodule -q add {make_repo(home / 'lib')}; git commit -qm lib",
    )
    workspace = create(home, repo)
    inside(workspace, "(cd lib; save a; echo b >>a; git stash -q); git commit -qam bump")
    workspace.move_to_trash(bin)
    assert git(repo / "lib", "branch", "--list", "agentdeck/*") == ""
    prune(repo / "lib")
    workspace.restore_from_trash(bin)
    assert inside(workspace, "cd lib; git stash pop -q; cat a").split() == ["a", "b"]
    assert subjects(workspace.worktree / "lib", "HEAD") == ["a", "Start"]


def test_the_name_is_free_and_restore_waits_for_it(home, repo, bin):
    old = create(home, repo)
    inside(old, "save old")
    old.move_to_trash(bin)
    state_of(home).rename(home / "old-state")
    old = Workspace.open(home / "old-state")

    new = create(home, repo)
    inside(new, "save new")
    new.sync()
    before = footprint(repo)
    old.move_to_trash(bin)
    with pytest.raises(UserError, match="agentdeck/fix exists already"):
        old.restore_from_trash(bin)
    assert footprint(repo) == before

    new.move_to_trash(home / "trash/second")
    new.worktree.mkdir()
    before = footprint(repo)
    with pytest.raises(UserError, match="worktrees/fix exists already"):
        old.restore_from_trash(bin)
    assert footprint(repo) == before
    new.worktree.rmdir()
    old.restore_from_trash(bin)
    assert subjects(repo) == ["old", "Start"]


def test_only_what_agentdeck_created_is_touched(home, repo, bin):
    outside(
        repo,
        "git branch fix; git worktree add -q ../mine/fix fix; git worktree add -q ../stale; rm -r ../stale",
    )
    outside(repo, "echo dirty >>README.md")
    before = footprint(repo)
    create(home, repo).move_to_trash(bin)
    assert footprint(repo)[1:] == before[1:]
    assert git(repo, "branch", "--format=%(refname:short)").split() == ["fix", "main", "stale"]
    assert git(repo, "status", "--porcelain") == "M README.md"


def test_a_branch_that_the_user_has_checked_out_stays(home, repo, bin):
    workspace = create(home, repo)
    git(repo, "checkout", "-q", "--ignore-other-worktrees", "agentdeck/fix")
    workspace.move_to_trash(bin)
    assert subjects(repo, "HEAD") == ["Start"]


@pytest.mark.parametrize(
    "by_hand",
    [
        "rm -r ../worktrees/fix",
        "git worktree remove -f -f ../worktrees/fix",
        "git worktree remove -f -f ../worktrees/fix; git branch -qD agentdeck/fix",
        "git update-ref -d refs/heads/agentdeck/fix",
        "rm -r .git/worktrees",
    ],
)
def test_parts_deleted_by_hand(home, repo, bin, by_hand):
    workspace = create(home, repo)
    inside(workspace, "save synced")
    workspace.sync()
    inside(workspace, "save unsynced")
    outside(repo, by_hand)
    workspace.move_to_trash(bin)
    prune(repo)
    workspace.restore_from_trash(bin)
    assert subjects(repo) == ["unsynced", "synced", "Start"]
    assert (
        inside(workspace, "git status --porcelain") == git(workspace.worktree, "status", "--porcelain") == ""
    )


@pytest.mark.parametrize("replaced", [False, True])
def test_a_repository_that_is_gone(home, repo, bin, replaced):
    workspace = create(home, repo)
    inside(workspace, "save a")
    repo.rename(home / "moved")
    assert "is gone" in workspace.sync()[0]
    if replaced:
        outside(make_repo(repo), "git branch agentdeck/fix")
        before = footprint(repo)
    workspace.move_to_trash(bin)
    assert (bin / "a").exists()
    with pytest.raises(UserError, match="is gone"):
        workspace.restore_from_trash(bin)
    if replaced:
        assert footprint(repo) == before
        shutil.rmtree(repo)
    (home / "moved").rename(repo)
    workspace.restore_from_trash(bin)
    assert subjects(repo) == ["a", "Start"]


def test_across_file_systems(home, repo, bin, monkeypatch):
    workspace = busy_workspace(home, repo)
    files = outside(workspace.worktree, FILES)
    rename = Path.rename

    def rename_within_a_directory(source, target):
        if source in (bin, workspace.worktree) and source.parent != target.parent:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_within_a_directory)
    workspace.move_to_trash(bin)
    assert list(workspace.worktree.parent.iterdir()) == []
    workspace.restore_from_trash(bin)
    assert outside(workspace.worktree, FILES) == files


class Crash(BaseException):
    pass


def crashing(monkeypatch, action, bin, allowed):
    """Whether it got through, with that many git commands allowed."""
    prepare, calls = Git.prepare, itertools.count()

    def prepare_or_crash(*arguments):
        if next(calls) == allowed:
            raise Crash
        return prepare(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Git, "prepare", prepare_or_crash)
        try:
            action(bin)
        except Crash:
            return False
    return True


def test_a_crash_at_any_step_can_be_repeated(home, repo, bin, monkeypatch):
    workspace = busy_workspace(home, repo)
    view = inside(workspace, AGENTS_VIEW)

    def attempt(action, allowed):
        return crashing(monkeypatch, getattr(Workspace.open(state_of(home)), action), bin, allowed)

    for allowed in itertools.count():
        through = []
        for action in ("move_to_trash", "restore_from_trash"):
            through.append(attempt(action, allowed))
            assert through[-1] or attempt(action, -1)
            if allowed % 4 == 0:
                prune(repo)
        assert subjects(repo) == ["unmerged", ".gitignore", "Start"]
        assert git(workspace.worktree, "show", ":users") == "by-user"
        if all(through):
            break
    assert allowed > 10
    assert inside(workspace, AGENTS_VIEW) == view


@pytest.mark.full
def test_a_removal_that_crashed_at_any_step_can_be_undone(home, repo, bin, monkeypatch):
    workspace = busy_workspace(home, repo)
    view = inside(workspace, AGENTS_VIEW)
    workspace.sync()
    for allowed in itertools.count():
        through = crashing(monkeypatch, Workspace.open(state_of(home)).move_to_trash, bin, allowed)
        if bin.exists():
            Workspace.open(state_of(home)).restore_from_trash(bin)
        assert git(workspace.worktree, "show", ":users") == "by-user"
        if through:
            break
    assert inside(workspace, AGENTS_VIEW) == view
