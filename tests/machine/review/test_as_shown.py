"""`merge` makes the change that `diff` showed, or changes nothing."""

import subprocess

import pytest

from tests.support.git_lab import files_on, outside, subjects
from tests.support.waiting import DEADLINE
from tests.support.world import AGENTDECK, git


def test_a_commit_that_was_dropped_comes_back_only_once_it_is_shown(world, work, diff, refused):
    outside(world.repo, "save leak")
    work("save a")
    assert diff()["files"].keys() == {"a"}
    git(world.repo, "reset", "-q", "--hard", "HEAD~")
    message = refused("merge", "fix", "--squash")
    assert "main has moved since your review" in message
    assert "differs in leak" in message
    assert "git rebase --onto main" in message
    assert diff()["files"].keys() == {"a", "leak"}
    world.ok("merge", "fix", "--squash")
    assert files_on(world.repo, "main") == ["README.md", "a", "leak"]


def test_another_target_gets_no_unseen_work_of_the_base(world, work, diff, refused):
    outside(world.repo, "git branch release; save unreleased")
    worktree = work("save a")
    landing = ("merge", "fix", "--into", "release", "--squash")
    advice = refused(*landing)  # also with no review at all
    assert "built on commits that release lacks" in advice
    assert diff()["files"].keys() == {"a"}
    assert "reviewed the work against main, not release" in refused(*landing)
    assert diff("fix", "--into", "release")["files"].keys() == {"a", "unreleased"}
    outside(worktree, advice.split("`")[-2])
    assert diff("fix", "--into", "release")["files"].keys() == {"a"}
    world.ok(*landing)
    assert files_on(world.repo, "release") == ["README.md", "a"]


REBASED = "git checkout -q --detach $start; {}; git rebase -q HEAD main"


@pytest.mark.parametrize(
    ("landing", "then"),
    [
        ("--squash", "git commit -q --amend -m Reworded"),
        ("--squash", REBASED.format("sed -i 1d list; git commit -qam Colleague")),
        ("--commit", REBASED.format("save colleague")),
        (None, "git merge -q --squash agentdeck/fix; git commit -qm Squashed; save other"),
    ],
    ids=["reworded", "rebased over the same file", "merged and rebased", "squashed by hand"],
)
def test_what_the_agent_takes_back_lands_though_the_first_landing_was_rewritten(
    world, work, diff, landing, then
):
    start = outside(world.repo, "seq 20 >list; git add list; git commit -qm list; git rev-parse HEAD")
    worktree = work("echo debug >>list; git commit -qam Debug; save scratch; save kept one")
    if landing:
        world.ok("merge", "fix", landing)
    outside(world.repo, f"start={start}; {then}")
    assert diff()["landed"]
    outside(worktree, "sed -i '$d' list; git rm -q scratch; git commit -qam Tidy; save kept two")
    assert diff()["files"].keys() == {"list", "scratch", "kept"}
    world.ok("merge", "fix", "--squash")
    assert outside(world.repo, "tail -qn1 list kept; test ! -e scratch") == "20\ntwo"
    assert "Debug" not in git(world.repo, "log", "-1")


def test_a_squash_that_was_undone_lands_again_on_the_one_before(world, work, diff):
    worktree = work("save a; save b")
    world.ok("merge", "fix", "--squash")
    outside(worktree, "git rm -q a; git commit -qm Remove; save b again")
    world.ok("merge", "fix", "--squash")
    git(world.repo, "reset", "-q", "--hard", "HEAD~")
    assert {path: each["status"] for path, each in diff()["files"].items()} == {
        "a": "deleted",
        "b": "modified",
    }


def test_a_squash_never_folds_in_upstream_commits(world, work, diff, refused):
    outside(world.repo, "git clone -q . ../copy; save colleague; git -C ../copy fetch -q")
    world.repo = world.repo.with_name("copy")
    work("save a", "fix", "--base", "origin/main")
    assert diff("fix", "--into", "main")["files"].keys() == {"a", "colleague"}
    assert "Pull them first" in refused("merge", "fix", "--squash")
    assert diff()["files"].keys() == {"a"}
    assert "colleague. Pull them first" in refused("merge", "fix")
    git(world.repo, "pull", "-q")
    world.ok("merge", "fix", "--squash")
    assert git(world.repo, "show", "--name-only", "--format=") == "a"


@pytest.mark.full
def test_a_pull_request_takes_no_unpushed_commit_along_unseen(world, work, diff, refused):
    remote = world.repo.with_name("remote.git")
    outside(
        world.repo, f"git clone -q --bare . {remote}; git remote add origin {remote}; git fetch -q origin"
    )
    outside(world.repo, "save private")
    work("save a")
    diff()
    assert "diff fix --into origin/main" in refused("merge", "fix", "--pr")
    assert "agentdeck" not in git(remote, "branch")
    assert diff("fix", "--into", "origin/main")["files"].keys() == {"a", "private"}
    world.ok("merge", "fix", "--pr")
    assert subjects(remote) == ["a", "private", "Start"]


@pytest.mark.full
def test_the_target_may_move_while_it_gets_the_same_lines(world, work, diff, refused):
    outside(world.repo, "seq 50 >list; git add list; git commit -qm list")
    work("sed -i 's/^40$/forty/' list; git commit -qam forty; save a")
    diff()
    outside(world.repo, "save a")
    assert "differs in a." in refused("merge", "fix")
    assert diff()["files"].keys() == {"list"}
    outside(world.repo, "sed -i 2d list; git commit -qam two")
    world.ok("merge", "fix")
    assert git(world.repo, "diff", "--numstat", "main~", "main") == "1\t1\tlist"


NESTED = "git init -q app; cd app; git config user.name x; git config user.email x; save main.py; cd .."


@pytest.mark.parametrize("declared", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_nested_repository_never_lands_as_an_empty_folder(world, work, refused, declared):
    modules = (
        "git config -f .gitmodules submodule.app.path app; git config -f .gitmodules submodule.app.url ./app"
    )
    worktree = work(f"{NESTED}; {modules if declared else ':'}")
    assert "app is a git repository of its own" in refused("merge", "fix", "--commit", "--accept-risky")
    outside(worktree, "mv app/.git ~/app.git; rm -f .gitmodules")
    world.ok("merge", "fix", "--commit")
    assert (world.repo / "app/main.py").exists()


def test_a_committed_nested_repository_lands_by_the_advice(world, work, refused):
    worktree = work(f"{NESTED}; git add app; git commit -qm Nest; git init -q empty; touch empty/file")
    assert "empty is a git repository of its own" in refused("merge", "fix", "--commit")
    assert "app is a git repository of its own" in refused("merge", "fix", "--committed-only")
    outside(worktree, "rm -rf app/.git empty/.git; git rm -q --cached --sparse app; git add .")
    git(worktree, "commit", "-qm", "Files")
    world.ok("merge", "fix")
    assert files_on(world.repo, "main") == ["README.md", "app/main.py", "empty/file"]


def test_a_submodule_that_can_be_fetched_lands(world, work):
    world.idle("fix")
    adding = "git -c protocol.file.allow=always submodule -q add /tmp/app lib; git commit -qm lib"
    from_elsewhere = f"(cd /tmp; save() {{ git commit -qm x --allow-empty; }}; {NESTED}); {adding}"
    assert world.inside("fix", from_elsewhere).code == 0
    world.ok("merge", "fix", "--accept-risky")
    assert git(world.repo, "ls-tree", "main", "lib").startswith("160000")


def test_a_text_that_turns_binary_is_flagged_and_still_shown(world, work, diff, refused):
    outside(world.repo, r"save build.sh; printf '\0a' >logo; git add logo; git commit -qm logo")
    work(r"printf '#\0\necho hidden\n' | tee new.sh >>build.sh; printf '\0b' | tee icon >logo")
    assert {path: entry["risk"] for path, entry in diff()["files"].items()} == {
        "build.sh": "text that turned binary",
        "new.sh": "text that turned binary",
        "logo": None,
        "icon": None,
    }
    assert world.ok("diff", "fix").count("+echo hidden") == 2
    assert "build.sh (text that turned binary)" in refused("merge", "fix", "--commit")


@pytest.mark.parametrize("count", [3, pytest.param(12, marks=pytest.mark.full)])
def test_landings_at_once_all_land(world, work, diff, count):
    names = [f"agent{number}" for number in range(count)]
    for name in names:
        work(f"mkdir {name}; touch {name}/{{1..150}}; git add .; git commit -qm {name}", name)
        diff(name)
    landings = [
        subprocess.Popen([*AGENTDECK, "merge", name, *["--squash"][: number % 2]], cwd=world.repo)
        for number, name in enumerate(names)
    ]
    assert [landing.wait(DEADLINE * 6) for landing in landings] == [0] * count
    assert len(files_on(world.repo, "main")) == 1 + 150 * count
    assert git(world.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize("obstacle", ["lock", pytest.param("commit", marks=pytest.mark.full)])
def test_a_landing_that_fails_after_its_checkout_is_taken_back(world, work, obstacle):
    work("save a; save z; save README.md new")
    outside(world.repo, "save mine; echo staged >mine; git add mine; echo unstaged >mine")
    # A filter runs in the middle of the checkout, which is when another git has to get in the way.
    interference = {
        "lock": "touch .git/refs/heads/main.lock",
        "commit": "git update-ref refs/heads/main $(git commit-tree -p main -m Meanwhile main^{tree})",
    }
    world.write(world.repo / ".git/info/attributes", "z filter=meddle\n")
    git(world.repo, "config", "filter.meddle.smudge", f"{interference[obstacle]}; cat")
    state = "git ls-files --stage; git status --porcelain; cat README.md mine"
    before = outside(world.repo, state)
    assert world.run("merge", "fix", "--squash").returncode == 1
    assert outside(world.repo, state) == before
    outside(world.repo, "rm -f .git/refs/heads/main.lock .git/info/attributes")
    world.ok("merge", "fix", "--squash")


@pytest.mark.full
def test_reverted_work_lands_again_or_the_user_is_told(world, work, diff):
    worktree = work("save a; save b")
    world.ok("merge", "fix", "--squash")
    outside(world.repo, "git revert --no-edit HEAD")
    outside(worktree, "save c")
    assert diff()["files"].keys() == {"a", "b", "c"}
    world.ok("merge", "fix")
    outside(world.repo, "git revert --no-edit -m 1 HEAD")
    assert not diff()["landed"]
    for command in ("diff", "merge"):
        assert "main has reverted commits of this branch" in world.run(command, "fix").stderr
    assert "reverted" in world.ok("ls")


@pytest.mark.full
@pytest.mark.parametrize("landing", ["--squash", "--commit"])
def test_what_the_agent_amends_away_after_a_landing_is_removed(world, work, diff, landing):
    worktree = work("touch a scratch; git add .; git commit -qm Both --date=2001-01-01T00:00")
    world.ok("merge", "fix", landing)
    outside(worktree, "git rm -q scratch; git commit -q --amend --no-edit")
    assert {path: each["status"] for path, each in diff()["files"].items()} == {"scratch": "deleted"}
    outside(worktree, "git reset -q --hard HEAD~; save b")  # a fresh start takes nothing back
    assert diff()["files"].keys() == {"b"}
