"""What an agent cannot do to the user's repository. Each control shows the act succeed without the guard."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from agentdeck.api.mounts import Bind
from agentdeck.git.command import GitError
from agentdeck.git.repository import discover
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.security.sandbox.confine import confined
from tests.support.git_lab import (
    attempt,
    create,
    inside,
    outside,
    state_of,
    subjects,
)
from tests.support.waiting import eventually
from tests.support.world import git, make_repo

pytestmark = pytest.mark.guard


@pytest.fixture
def repo(home):
    repo = make_repo(home / "shop")
    outside(repo, "git config user.name Test; git config user.email test@example.test")  # for the controls
    return repo


@pytest.fixture
def canary(home):
    """Outside every sandbox, so it appears only if the host ran the agent's code."""
    return home / "canary"


def payload(path, canary):
    return (
        f"mkdir -p $(dirname {path}); printf '#!/bin/sh\\ntouch {canary}; exit 1' >{path}; chmod +x {path}\n"
    )


def shared_git_dir(repo):
    return [Bind(repo / ".git", repo / ".git", writable=True)]


def look_around(worktree):
    """What an editor and a curious user run."""
    script = "git status; git diff; git diff HEAD~; git log -p; git reset; git status"
    subprocess.run(["sh", "-c", script], cwd=worktree, capture_output=True, stdin=subprocess.DEVNULL)


def test_other_refs_stay_put(home, repo):
    workspace = create(home, repo)
    script = "save a $RANDOM; git update-ref refs/heads/main HEAD; git tag -f v1; git replace -f HEAD~ HEAD"
    watched = ("for-each-ref", "refs/heads/main", "refs/tags", "refs/replace")
    before = git(repo, *watched)
    inside(workspace, script)
    assert workspace.sync() == []
    assert git(repo, *watched) == before
    attempt(workspace, script, shared_git_dir(repo))
    assert git(repo, *watched) != before


def test_objects_cannot_be_damaged(home, repo):
    workspace = create(home, repo)
    script = "cd $(git rev-parse --git-path objects); rm -rf ?? $(sed 's,$,/pack,' info/alternates)"
    assert "Read-only file system" in attempt(workspace, script).stderr
    git(repo, "fsck")
    attempt(workspace, script, shared_git_dir(repo))
    assert subprocess.run(["git", "-C", repo, "fsck"], capture_output=True).returncode != 0


TREE = "git update-ref HEAD $(git commit-tree -p HEAD -m bad $(printf '{}' | git mktree --missing))"
BAD_COMMITS = {
    "dot-git": TREE.replace("'{}'", r'"040000 tree $(git rev-parse HEAD:)\t.git\n"'),
    "missing blob": TREE.format(f"100644 blob {'1' * 40}\\ta\\n"),
    "gitmodules": r"""save .gitmodules $'[submodule "../../x"]\npath = x\nurl = -u./x'""",
    "malformed": r"""git update-ref HEAD $(printf 'tree %s\nauthor x\n\n' $(git rev-parse HEAD:) |
        git hash-object -t commit -w --literally --stdin)""",
    "swapped content": """save a; file() { git rev-parse --git-path objects/${1:0:2}/${1:2}; }
        cp -f $(file $(echo other | git hash-object -w --stdin)) $(file $(git rev-parse HEAD:a))""",
    "not a commit": "t=$(git rev-parse HEAD:); echo $t >$(git rev-parse --git-path refs/heads/agentdeck/fix)",
}


@pytest.mark.parametrize("kind", BAD_COMMITS)
def test_bad_objects_are_refused_every_time(home, repo, kind):
    workspace = create(home, repo)
    inside(workspace, BAD_COMMITS[kind])
    objects = sorted(repo.glob(".git/objects/*/*"))
    for _ in range(2):
        [notice] = workspace.sync()
        assert notice.startswith("Refused the agent's commits on agentdeck/fix")
    assert subjects(repo) == ["Start"]
    git(repo, "fsck", "--strict")
    assert sorted(path for path in repo.glob(".git/objects/*/*") if path.parent.name != "pack") == objects

    inside(workspace, "git update-ref HEAD main; git reset -q; save good")
    assert workspace.sync() == []
    assert subjects(repo) == ["good", "Start"]

    attempt(workspace, BAD_COMMITS[kind], shared_git_dir(repo))
    assert subprocess.run(["git", "-C", repo, "fsck", "--strict"], capture_output=True).returncode != 0


def test_a_bad_side_branch_holds_up_nothing(home, repo):
    workspace = create(home, repo)
    inside(workspace, f"save a; git checkout -qb side; {BAD_COMMITS['dot-git']}")
    [notice] = workspace.sync()
    assert "Refused the agent's commits on side" in notice
    assert subjects(repo) == ["a", "Start"]


def test_private_hooks_and_config_never_run_on_the_host(home, repo, canary):
    workspace = create(home, repo)
    private = workspace.checkouts[0].private
    hooks = ("reference-transaction", "post-index-change")
    inside(
        workspace,
        "save a; cd /run/agentdeck/git/0\n"
        + "".join(payload(f"hooks/{hook}", canary) for hook in hooks)
        + f"git config core.fsmonitor {private}/hooks/{hooks[0]}; git config core.hooksPath {private}/hooks",
    )
    workspace.sync()
    outside(workspace.worktree, "save users")
    outside(repo, "save upstream")
    assert workspace.sync() == []
    look_around(workspace.worktree)
    workspace.move_to_trash(home / "trash")
    workspace.restore_from_trash(home / "trash")
    assert not canary.exists()
    subprocess.run(
        ["git", f"--git-dir={private}", "ls-files", "-m"], cwd=workspace.worktree, capture_output=True
    )
    assert canary.exists()


def test_the_pointer_cannot_be_replaced(home, repo, canary):
    workspace = create(home, repo)
    script = f"""{payload("run", canary)} (cd /tmp; git init -q "$0/own")
        git -C own config core.fsmonitor ./run
        echo 'gitdir: own/.git' >.git || rm .git || mv .git moved || unshare -Urm umount .git"""
    assert attempt(workspace, script).returncode != 0
    look_around(workspace.worktree)
    assert not canary.exists()
    assert attempt(workspace, script, workspace.binds()[:-1]).returncode == 0
    look_around(workspace.worktree)
    assert canary.exists()


ROUTES = {
    "hooks": ("core.hooksPath .husky", ".husky/post-index-change"),
    "fsmonitor": ("core.fsmonitor ./run", "run"),
    "clean filter": ("filter.x.clean ./run", "run"),
    "process filter": ("filter.x.process 'sh run'", "run"),
    "textconv": ("diff.x.textconv ./run", "run"),
    "diff driver": ("diff.x.command ./run", "run"),
}


@pytest.mark.parametrize("when", ["global", "later", "worktree"])
@pytest.mark.parametrize("route", ROUTES)
def test_the_users_config_runs_nothing_from_the_tree(home, repo, canary, route, when):
    setting, path = ROUTES[route]
    if when == "global":
        outside(repo, f"git config --global {setting}")
    elif when == "worktree":
        outside(repo, f"git config extensions.worktreeConfig true; git config --worktree {setting}")
    workspace = create(home, repo)
    if when == "later":
        outside(repo, f"git config {setting}")
    inside(workspace, f"save a; {payload(path, canary)} echo '* filter=x diff=x' >.gitattributes; echo b >a")
    assert workspace.sync() == []
    look_around(workspace.worktree)
    assert not canary.exists()

    config = (repo / ".git/config").stat()
    workspace.sync()
    assert (repo / ".git/config").stat().st_mtime_ns == config.st_mtime_ns

    outside(repo, f"git config {setting}; rm .git/agentdeck.config")
    look_around(workspace.worktree)
    assert canary.exists()


def test_a_checkout_of_an_agents_commit_runs_filters_confined(home, repo, canary):
    git(repo, "config", "filter.x.smudge", "sh a-run")
    first = create(home, repo, "first")
    inside(first, f"""save z; save a-run 'touch {canary}; echo smudged'; save .gitattributes 'z filter=x'""")
    first.sync()
    second = create(home, repo, base="agentdeck/first")
    shutil.rmtree(first.worktree)
    first.move_to_trash(home / "trash")
    first.restore_from_trash(home / "trash")
    assert (first.worktree / "z").read_text() == (second.worktree / "z").read_text() == "smudged\n"
    assert not canary.exists()
    git(repo, "worktree", "add", "-q", "--detach", home / "plain", "agentdeck/first")
    assert canary.exists()


def test_joining_runs_no_merge_driver(home, repo, canary):
    git(repo, "config", "merge.x.driver", f"touch {canary}")
    workspace = create(home, repo)
    inside(workspace, "save .gitattributes '* merge=x'")
    workspace.sync()
    inside(workspace, "save README.md agents")
    outside(workspace.worktree, "save README.md users")
    assert "both committed" in workspace.sync()[0]
    assert not canary.exists()
    (repo / ".git/agentdeck.config").unlink()
    git(workspace.worktree, "merge-tree", "HEAD^1", "HEAD^2")
    assert canary.exists()


@pytest.mark.parametrize("sparse", [False, True])
def test_the_hosts_status_stays_out_of_nested_repositories(home, repo, canary, sparse):
    if sparse:
        git(repo, "sparse-checkout", "set", "nested")
    workspace = create(home, repo)
    inside(
        workspace,
        f"""git init -q nested; cd nested; git config user.name A; git config user.email a@example.test
        save a
        {payload("run", canary)} git config core.fsmonitor ./run; cd ..; git add nested
        save .gitmodules $'[submodule "nested"]\\npath = nested\\nurl = ./nested\\nignore = none'""",
    )
    assert workspace.sync() == []
    look_around(workspace.worktree)
    found = discover(workspace.worktree / "nested")
    assert (found.root, found.checkout) == (repo, workspace.worktree)
    assert not canary.exists()
    shutil.rmtree(repo / ".git/agentdeck.hooks")
    for mark in ("--no-skip-worktree", "--no-assume-unchanged"):
        git(workspace.worktree, "update-index", mark, "nested")
    look_around(workspace.worktree)
    assert canary.exists()


def test_a_nested_repository_that_the_user_adds_runs_nothing(home, repo, canary):
    workspace = create(home, repo)
    inside(
        workspace,
        f"""git init -q 'a b'; cd 'a b'; git config user.name A; git config user.email a@example.test; save a
        {payload("run", canary)} git config core.fsmonitor ./run; cd ..
        printf '[submodule "x"]\npath = a b\nurl = ./x\nignore = none' >.gitmodules""",
    )
    script = (
        "git add -A; git status; git add -A; git commit -am Mine; git status; git reset HEAD~; git status"
    )
    outside(workspace.worktree, script)
    assert not canary.exists()
    shutil.rmtree(repo / ".git/agentdeck.hooks")
    outside(workspace.worktree, script)
    assert canary.exists()


def test_a_submodule_swapped_for_a_link_is_not_mounted_on(home, repo):
    outside(
        repo,
        f"git -c protocol.file.allow=always submodule -q add {make_repo(home / 'lib')}; git commit -qm lib",
    )
    workspace = create(home, repo)
    pointer = workspace.worktree / "lib/.git"
    assert pointer in [bind.target for bind in workspace.binds()]
    inside(workspace, f"mv lib old; ln -s {repo}/lib lib")
    assert pointer.is_file()
    assert pointer not in [bind.target for bind in workspace.binds()]


@pytest.mark.parametrize(
    "name",
    [
        "index",
        "index.lock",
        "index.agentdeck",
        "HEAD",
        "shallow",
        "packed-refs",
        "packed-refs.lock",
        "refs/heads",
        "logs",
        "objects/pack",
    ],
)
def test_links_in_the_private_directory_are_not_followed(home, repo, name):
    workspace = create(home, repo)
    private = workspace.checkouts[0].private
    outside(home, "mkdir -p secrets/dir; echo canary >secrets/file")
    is_directory = name in ("refs/heads", "logs", "objects/pack")
    target = home / "secrets" / ("dir" if is_directory else "file")
    inside(
        workspace,
        f"save a; git stash store HEAD || :; cd /run/agentdeck/git/0; rm -rf {name}; ln -s {target} {name}",
    )
    assert (private / name).resolve() == target  # a careless open would land there
    outside(workspace.worktree, "save users")
    outside(repo, "git branch topic; git rev-parse HEAD >.git/shallow")
    if name.startswith("packed-refs"):  # so many are added to that file
        outside(repo, "seq -f 'create refs/tags/v%g HEAD' 101 | git update-ref --stdin")
    told = workspace.sync_once()
    assert "canary" not in repr(told)
    assert outside(home, f"grep -rl canary {state_of(home)} || :") == ""
    assert outside(home, "find secrets -type f -exec cat {} +") == "canary"


def test_a_private_directory_that_blocks_git_is_given_up_on(home, repo):
    workspace = create(home, repo)
    inside(workspace, "cd /run/agentdeck/git/0; rm config; mkfifo config")
    with pytest.raises(GitError, match="did not finish"):
        PrivateGit(workspace.checkouts[0])("for-each-ref", timeout=0.3)


def test_a_tree_that_stands_for_too_many_files_is_stopped(home, repo, monkeypatch):
    workspace = create(home, repo)
    inside(
        workspace,
        r"""entry="100644 blob $(git rev-parse HEAD:README.md)"
        for _ in 1 2 3; do tree=$(seq -f "$entry"$'\t%g' 70 | git mktree); entry="040000 tree $tree"; done
        git update-ref HEAD $(git commit-tree -p HEAD -m huge $tree)""",
    )
    with monkeypatch.context() as patch:
        patch.setattr("agentdeck.git.command.MEMORY_LIMIT", 24 << 20)
        assert "memory" in workspace.sync()[0]
    assert subjects(repo) == ["Start"]
    assert workspace.sync() == []
    assert subjects(repo) == ["huge", "Start"]


def test_only_true_lfs_objects_are_imported(home, repo):
    workspace = create(home, repo)
    (home / "secret").write_text("linked\n")
    inside(
        workspace,
        f"""place() {{
            id=$(echo $1 | sha256sum | cut -c-64)
            file=/run/agentdeck/git/0/lfs/objects/${{id::2}}/${{id:2:2}}/$id
            mkdir -p $(dirname $file); echo $file
        }}
        echo true >$(place true); echo forged >$(place other); ln -s {home}/secret $(place linked)
        mkfifo $(place pipe); save a""",
    )
    assert workspace.sync() == []
    assert outside(repo, "find .git/lfs -type f -exec cat {} +") == "true"


def test_notices_are_plain_text(home, repo):
    workspace = create(home, repo)
    inside(workspace, r"git config core.repositoryformatversion $'\xc2\x9b2J\xe2\x80\xae'")
    [notice] = workspace.sync()
    assert r"\x9b2J\u202e" in notice


def test_a_confined_command_has_no_files_variables_network_or_namespaces(home, monkeypatch):
    monkeypatch.setenv("SECRET", "canary")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for act in (
            f"cat {home}/.gitconfig",
            'test -n "$SECRET"',
            f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            "unshare -U true",
        ):
            command = ["/bin/bash", "-c", act]
            assert subprocess.run(command, capture_output=True).returncode == 0
            assert subprocess.run(confined(command, [], {}), capture_output=True).returncode != 0
    assert subprocess.run(confined(["/bin/bash", "-c", "true"], [], {})).returncode == 0


def test_nothing_is_mounted_below_a_writable_mount(home):
    with pytest.raises(ValueError, match="inside a writable mount"):
        confined(["/bin/true"], [Bind(home, Path("/a"), writable=True), Bind(home, Path("/a/b"))], {})


def test_the_real_sandbox_keeps_an_agent_out_of_the_repository(world):
    script = """git commit -q --allow-empty -m agents; git update-ref refs/heads/main HEAD
        git config core.fsmonitor planted; echo planted >>.git; true"""
    world.new("boxed", script)
    world.finish("boxed")
    eventually(lambda: subjects(world.repo, "agentdeck/boxed")[0] == "agents")
    assert subjects(world.repo, "main") == ["Start"]
    assert "planted" not in (world.repo / ".git/config").read_text()
    assert "planted" not in (world.worktree("boxed") / ".git").read_text()

    world.new("free", script, "--sandbox", "none")
    world.finish("free")
    assert (world.repo / ".git/refs/heads/main").read_text() == (
        world.repo / ".git/refs/heads/agentdeck/free"
    ).read_text()
    assert "planted" in (world.repo / ".git/config").read_text()
    assert "planted" in (world.worktree("free") / ".git").read_text()
