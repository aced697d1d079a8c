import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentdeck.api.errors import UserError
from agentdeck.git.repository import discover
from agentdeck.git.settings import without_credentials
from agentdeck.git.worktree.workspace import Workspace
from tests.support.git_lab import attempt, create, files_on, footprint, inside, outside, state_of, subjects
from tests.support.world import git, make_repo


def clone(home, source, *options):
    git(home, "clone", "-q", *options, f"file://{source}", "clone")
    return home / "clone"


def assert_round_trip(workspace, repo):
    assert attempt(workspace, "git status --porcelain").stderr == ""
    inside(workspace, "save agents")
    assert workspace.sync() == []
    outside(workspace.worktree, "save users")
    assert workspace.sync() == []
    assert subjects(repo)[:2] == inside(workspace, "git log -2 --format=%s").split() == ["users", "agents"]
    assert (
        inside(workspace, "git status --porcelain") == git(workspace.worktree, "status", "--porcelain") == ""
    )
    git(repo, "fsck")


def test_a_repository_is_the_same_from_anywhere_in_it(home, repo):
    (repo / "sub").mkdir()
    git(repo, "worktree", "add", "-q", home / "linked")
    found = [discover(place) for place in (repo, repo / "sub", home / "linked", repo / ".git/refs")]
    assert {(each.root, each.common_dir) for each in found} == {(repo, repo / ".git")}
    assert [each.checkout for each in found] == [repo, repo, home / "linked", None]


def test_git_variables_do_not_redirect(home, repo, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(make_repo(home / "other") / ".git"))
    assert discover(repo).root == repo


def test_no_repository(home):
    with pytest.raises(UserError, match="is not in a git repository"):
        discover(home)
    with pytest.raises(UserError, match="is not a directory"):
        discover(home / "missing")


@pytest.mark.parametrize(
    ("script", "base", "message"),
    [
        ("git checkout -q --orphan empty", None, "has no commit"),
        (":", "nonsense", "'nonsense' is not a branch"),
        (":", "--all", "is not a branch"),
        (":", "HEAD:README.md", "is not a branch"),
        (":", "^HEAD", "is not a branch"),
        (":", "", "is not a branch"),
        ("git branch agentdeck/fix", None, "agentdeck/fix exists already"),
        ("git branch agentdeck", None, "branch agentdeck is in the way"),
        ("git branch agentdeck/fix/old", None, "agentdeck/fix/old is in the way"),
        (
            "save .gitattributes '* filter=x'; git config filter.x.smudge false",
            None,
            "Could not create the worktree",
        ),
    ],
)
def test_a_refused_start_leaves_nothing(home, repo, script, base, message):
    outside(repo, script)
    before = footprint(repo)
    with pytest.raises(UserError, match=message):
        create(home, repo, base=base)
    assert footprint(repo) == before
    assert not state_of(home).exists()
    assert not (home / "worktrees/fix").exists()


def test_a_taken_path_is_left_alone(home, repo):
    outside(home, "mkdir -p worktrees/fix; echo mine >worktrees/fix/file")
    with pytest.raises(UserError, match="exists already"):
        create(home, repo)
    assert (home / "worktrees/fix/file").read_text() == "mine\n"


@pytest.mark.parametrize("private", [True, False])
def test_discard_undoes_create(home, repo, private):
    before = footprint(repo)
    create(home, repo, private=private)
    assert footprint(repo) != before
    Workspace.open(state_of(home)).discard()
    assert footprint(repo) == before
    assert list((home / "worktrees").iterdir()) == list((home / "state").iterdir()) == []


def test_fifteen_at_once_from_a_remote_branch(home, repo):
    local = clone(home, repo)
    with ThreadPoolExecutor(15) as pool:
        made = list(pool.map(lambda n: create(home, local, f"a{n}", base="origin/main"), range(15)))
    assert len(git(local, "branch", "--list", "agentdeck/*").splitlines()) == 15
    assert [git(each.worktree, "branch", "--show-current") for each in made] == [each.branch for each in made]
    assert inside(made[0], "git log --format=%s origin") == "Start"


def test_without_a_sandbox_it_is_a_plain_worktree(home, repo):
    outside(repo, "printf '#!/bin/sh\\ntouch hooked' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    workspace = create(home, repo, private=False)
    outside(workspace.worktree, "save a")
    assert (workspace.binds(), workspace.sync(), subjects(repo)) == ([], [], ["a", "Start"])
    assert (workspace.worktree / "hooked").exists()


def test_the_base_is_the_head_of_the_checkout_asked_about(home, repo):
    git(repo, "worktree", "add", "-q", home / "linked")
    outside(home / "linked", "save sub/file")
    workspace = create(home, home / "linked/sub")
    assert subjects(repo) == ["sub/file", "Start"]
    assert_round_trip(workspace, repo)


def test_an_agent_can_build_on_another(home, repo):
    first = create(home, repo, "first")
    second = create(home, first.worktree)
    inside(first, "save a")
    first.sync()
    second.sync()
    assert inside(second, "git rebase -q agentdeck/first; cat a") == "a"


def test_odd_paths(home):
    repo = make_repo(home / 'a "shop" [é]*')
    workspace = create(home / "with space", repo)
    assert_round_trip(workspace, repo)
    assert git(workspace.worktree, "config", "core.hooksPath") == f"{repo}/.git/agentdeck.hooks"


def test_bare(home, repo):
    bare = clone(home, repo, "--bare")
    git(bare, "worktree", "add", "-q", home / "main", "main")
    assert discover(home / "main").root == discover(bare).root == bare
    assert_round_trip(create(home, bare), bare)
    assert git(home / "main", "status", "--porcelain") == ""


def test_shallow(home, repo):
    outside(repo, "save a; save b")
    shallow = clone(home, repo, "--depth=1")
    workspace = create(home, shallow)
    assert_round_trip(workspace, shallow)
    git(shallow, "fetch", "-q", "--unshallow")
    workspace.sync()
    assert inside(workspace, "git log --format=%s").split()[-1] == "Start"


@pytest.mark.parametrize(
    "options", [["--sparse"], ["--filter=blob:none"], ["--sparse", "--filter=blob:none"]]
)
def test_sparse_and_partial(home, repo, options):
    outside(repo, "save far/away old; save far/away; git config uploadpack.allowFilter true")
    local = clone(home, repo, *options)
    workspace = create(home, local)
    assert (workspace.worktree / "far").exists() == ("--sparse" not in options)
    assert_round_trip(workspace, local)
    outside(repo, "save far/new")
    git(local, "pull", "-q")
    workspace.sync()
    inside(workspace, "git rebase -q main")
    assert workspace.sync() == []
    inside(workspace, "save README.md agents")
    outside(workspace.worktree, "save README.md users")
    assert ["both committed" in notice for notice in workspace.sync()] == [True]
    assert {"far/away", "far/new"} <= set(files_on(local))
    assert git(workspace.worktree, "status", "--porcelain") == ""


def test_alternates(home, repo):
    git(home, "clone", "-q", "--shared", repo, "middle é")
    git(home, "clone", "-q", "--shared", "middle é", "last")
    assert_round_trip(create(home, home / "last"), home / "last")


def test_sha256(home):
    outside(home, "git init -q --object-format=sha256 shop; cd shop; save a")
    assert_round_trip(create(home, home / "shop"), home / "shop")


def test_split_index(home, repo):
    outside(repo, "git config core.splitIndex true; git config core.untrackedCache true; save a")
    assert_round_trip(create(home, repo), repo)


def test_thousands_of_refs(home, repo):
    outside(
        repo,
        r"""for n in $(seq 2000); do
            printf 'commit refs/remotes/origin/b%d\ncommitter T <t@example.test> %d +0000\ndata 0\n\n' $n $n
        done | git fast-import --quiet; git pack-refs --all""",
    )
    workspace = create(home, repo)
    assert inside(workspace, "git branch -r | wc -l") == "2000"
    assert len(git(repo, "for-each-ref", "refs/agentdeck").splitlines()) == 2
    # One goes, and takes its commit along.
    outside(repo, "git branch -qrd origin/b1; git gc -q --prune=now")
    assert_round_trip(workspace, repo)
    assert inside(workspace, "git branch -r | wc -l") == "1999"


def test_submodules(home, repo):
    outside(
        make_repo(home / "lib"),
        f"git -c protocol.file.allow=always submodule -q add {make_repo(home / 'deep')}",
    )
    outside(
        repo,
        """git -C ../lib commit -qm deep
        git() { command git -c protocol.file.allow=always "$@"; }
        git submodule -q add ../lib vendor/lib; git submodule -q add ../deep unused; git commit -qm submodules
        git submodule -q update --init --recursive; git submodule -q deinit unused
        rm -rf .git/modules/unused""",
    )
    before = footprint(repo / "vendor/lib")
    create(home, repo).discard()
    assert footprint(repo / "vendor/lib") == before

    workspace = create(home, repo)
    assert discover(repo / "vendor/lib").root == repo / "vendor/lib"
    assert inside(workspace, "git status --porcelain; ls unused; cat vendor/lib/deep/README.md") == "hello"
    inside(
        workspace,
        "git submodule update --recursive vendor/lib; (cd vendor/lib; save a); git commit -qam bump",
    )
    assert workspace.sync() == []
    recorded = git(repo, "rev-parse", "agentdeck/fix:vendor/lib")
    assert subjects(repo / "vendor/lib", recorded)[0] == subjects(repo / "vendor/lib")[0] == "a"
    assert git(workspace.worktree / "vendor/lib", "status", "--porcelain") == ""
    assert git(repo, "status", "--porcelain") == ""
    assert_round_trip(workspace, repo)


def test_identity_and_settings_carry_over_without_credentials(home, repo):
    (home / "work.inc").write_text('[user]\nname = "Wo\\"rk"\nemail = work@example.test\n')
    outside(
        repo,
        f"""git config --global 'includeIf.gitdir:{repo}/.path' ~/work.inc
        git config commit.gpgSign true; git config core.autocrlf input
        git remote add origin https://me:canary@example.test/shop.git
        git config http.extraHeader 'Authorization: canary'; git config credential.helper '!echo canary'
        echo local >>.git/info/exclude; mkdir -p ~/.config/git; echo global >~/.config/git/ignore""",
    )
    workspace = create(home, repo)
    inside(workspace, r"touch local global; save a $'one\r'")
    assert inside(workspace, "git log -1 --format='%an %ce'") == 'Wo"rk work@example.test'
    assert inside(workspace, "git status --porcelain; git cat-file -s HEAD:a") == "4"
    assert inside(workspace, "git remote get-url origin") == "https://example.test/shop.git"
    assert attempt(workspace, "grep -r canary /run/agentdeck").returncode == 1


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://token@example.test/a?key=secret", "https://example.test/a"),
        ("https://me:p@ss@example.test:8443/a@b", "https://example.test:8443/a@b"),
        ("ssh://git:secret@example.test/a", "ssh://git@example.test/a"),
        ("git@example.test:a.git", "git@example.test:a.git"),
    ],
)
def test_urls_lose_their_credentials(url, expected):
    assert without_credentials(url) == expected


@pytest.mark.parametrize("place", [".git/hooks", ".husky/_", "~/hooks"])
def test_the_users_hooks_run_inside(home, repo, place):
    outside(
        repo,
        f"""mkdir -p {place}; printf '#!/bin/sh\\necho checked >>"$1"' >../check; chmod +x ../check
        ln -s {home}/check {place}/commit-msg; echo '*' >{place}/.gitignore
        [ '{place}' = .git/hooks ] || git config core.hooksPath '{place}'""",
    )
    workspace = create(home, repo)
    assert inside(workspace, "save a; git status --porcelain; git log -1 --format=%B").split() == [
        "a",
        "checked",
    ]


def test_the_users_filters_apply_to_the_checkout_and_inside(home, repo):
    outside(
        repo,
        """git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'
        save .gitattributes '*.txt filter=rot'; save a.txt plain""",
    )
    workspace = create(home, repo)
    assert inside(workspace, "cat a.txt; save b.txt plain; git show HEAD:b.txt").split() == ["plain", "cynva"]


def test_a_missing_worktree_is_named(home, repo):
    workspace = create(home, repo)
    shutil.rmtree(workspace.worktree)
    with pytest.raises(UserError, match="is gone"):
        workspace.binds()


def test_a_git_that_is_too_old_is_named(world, monkeypatch):
    old = world.write("bin/git", "#!/bin/sh\necho git version 2.34.1", 0o755)
    monkeypatch.setenv("PATH", f"{old.parent}:/usr/bin:/bin")
    assert (
        f"{old} is too old (version 2.34): install git 2.38" in world.run("new", "fix", "--", "true").stderr
    )
