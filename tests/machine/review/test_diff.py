import shutil

import pytest

from tests.support.git_lab import outside
from tests.support.world import git


def test_it_shows_committed_uncommitted_and_untracked_changes(world, work, diff):
    outside(world.repo, "seq 50 >old; git add old; save gone; save .gitignore '*.log'")
    work(
        r"""git mv old new; git rm -q gone; save a.py; echo more >>README.md; echo x >debug.log
        printf '\0\1' >logo.png; printf 'one\n\033[2J\n' >$'odd\nname\xff'"""
    )
    outside(world.repo, "save later")
    found = diff()
    summary = {
        path: (e["status"], e["added"], e["removed"], e["uncommitted"]) for path, e in found["files"].items()
    }
    assert summary == {
        "README.md": ("modified", 1, 0, True),
        "a.py": ("added", 1, 0, False),
        "gone": ("deleted", 0, 1, False),
        "logo.png": ("added", None, None, True),
        "new": ("renamed", 0, 0, False),
        "odd\nname\\xff": ("added", 2, 0, True),
    }
    assert {entry["risky"] for entry in found["files"].values()} == {False}
    assert (found["base"], found["ahead"], found["behind"], found["landed"]) == ("main", 1, 1, False)
    text = world.ok("diff", "fix")
    assert "old → new" in text
    assert "\n+more\n" in text
    assert "+\\x1b[2J" in text


@pytest.mark.full
def test_a_file_that_becomes_ignored_leaves_the_review(work, diff):
    worktree = work("echo x >cache; echo y >forced.log; git add -f forced.log; save .gitignore '*.log'")
    assert diff()["files"].keys() == {".gitignore", "cache", "forced.log"}
    outside(worktree, "echo cache >>.gitignore")
    assert diff()["files"].keys() == {".gitignore", "forced.log"}


def test_a_branch_that_was_squashed_by_hand_shows_as_landed(world, work, diff):
    work("save a; save b")
    outside(world.repo, "save other; git merge -q --squash agentdeck/fix; git commit -qm Squash; save more")
    assert diff()["landed"]
    assert world.outside("git merge-base --is-ancestor agentdeck/fix main").code == 1


def test_what_is_deleted_by_hand_has_a_way_out(world, work, diff, refused):
    worktree = work("save a")
    git(world.repo, "update-ref", "-d", "refs/heads/agentdeck/fix")
    advice = world.run("diff", "fix").stderr
    assert "Its branch was deleted" in advice
    outside(world.repo, advice.split("To bring it back: ")[1].split("\n")[0])

    shutil.rmtree(worktree)
    assert "worktree was moved or deleted" in world.ok("ls")
    assert "agentdeck restore fix" in world.run("diff", "fix").stderr
    assert diff()["files"].keys() == {"a"}
    world.ok("rm", "fix")
    world.ok("restore", "fix")
    assert (worktree / "a").exists()

    moved = world.repo.rename(world.repo.with_name("moved"))
    assert "repository was moved or deleted" in world.ok("ls", cwd=moved)
    assert "Move it back" in world.run("merge", "fix", cwd=moved).stderr
    moved.rename(world.repo)

    git(world.repo, "branch", "-m", "trunk")
    assert "--into" in refused("merge", "fix")
    world.ok("merge", "fix", "--into", "trunk")
    assert (world.repo / "a").exists()


@pytest.mark.full
@pytest.mark.parametrize(
    "making",
    [
        pytest.param("git clone -q --depth 1 file://$PWD ../copy", id="shallow"),
        pytest.param("git clone -q --filter=blob:none --sparse file://$PWD ../copy", id="partial-sparse"),
        pytest.param("git clone -q --shared . ../copy", id="alternates"),
        pytest.param(
            "git init -q --object-format=sha256 ../copy; cd ../copy; save README.md; save far/file",
            id="sha256",
        ),
    ],
)
def test_every_kind_of_repository_can_be_reviewed_and_landed(world, work, diff, making):
    outside(world.repo, f"save far/file; git config uploadpack.allowFilter true; {making}")
    world.repo = world.repo.with_name("copy")
    work("save a; echo more >>README.md")
    outside(world.repo, "save later")
    assert diff()["files"].keys() == {"a", "README.md"}
    world.ok("merge", "fix", "--commit")
    assert git(world.repo, "ls-tree", "-r", "--name-only", "HEAD").split() == [
        "README.md",
        "a",
        "far/file",
        "later",
    ]
    assert git(world.repo, "status", "--porcelain") == ""
    assert diff()["landed"]
    world.ok("rollback", "fix", "0")
    assert diff()["files"].keys() == {"a", "README.md"}


@pytest.mark.full
def test_what_git_cannot_take_in_is_named_and_never_dropped(world, work, diff, refused):
    work("truncate -s 101M 'huge[1]'; echo x >huge1; mkfifo pipe")
    assert {path: entry["added"] for path, entry in diff()["files"].items()} == {"huge[1]": None, "huge1": 1}
    assert "huge[1] cannot be committed" in refused("merge", "fix", "--commit")


@pytest.mark.full
@pytest.mark.parametrize("required", ["true", "false"])
def test_a_filter_that_fails_stops_the_landing_but_not_the_review(world, work, diff, refused, required):
    outside(world.repo, f"git config filter.lock.clean false; git config filter.lock.required {required}")
    work("save .gitattributes '*.secret filter=lock'; echo plain >a.secret")
    assert "a.secret" in diff()["files"]
    assert "filters fails on a.secret" in refused("merge", "fix", "--commit", "--accept-risky")


def test_files_that_are_risky_by_their_content_are_read(world, work, diff):
    scripts = """'{ "scripts": {\n"%s": "echo hello"\n}}'"""
    work(
        f"""mkdir safe; printf {scripts} test >safe/package.json; printf {scripts} install >package.json
        ln -s README.md inside; ln -s ../elsewhere outside; echo 'name = "shop"' >pyproject.toml"""
    )
    assert {path: entry["risk"] for path, entry in diff()["files"].items()} == {
        "safe/package.json": None,
        "package.json": "install script",
        "inside": None,
        "outside": "symlink that leaves the tree",
        "pyproject.toml": None,
    }
