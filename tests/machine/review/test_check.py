"""`worktree.check` runs on what would land."""

import subprocess

import pytest

from tests.support.git_lab import PRELUDE, outside
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git


def configure(world, command):
    world.configure(f"[worktree]\ncheck = '''{command}'''")


@pytest.mark.parametrize("sandbox", ["bwrap", pytest.param("none", marks=pytest.mark.full)])
def test_it_sees_the_work_merged_with_the_target_and_changes_nothing(world, work, sandbox):
    outside(world.repo, "save .gitignore 'deps\n.env'; save old; touch .env; mkdir deps")
    worktree = work(
        "save a; echo draft >b; echo env >.env; mkdir deps; touch deps/{1..600}; echo dep >deps/1",
        *("fix", "--sandbox", sandbox),
    )
    outside(world.repo, "git rm -q old; save theirs")
    configure(world, "cat a b theirs .env deps/1; ls old; git status -s; echo x | tee a .env deps/1 new")
    before = outside(worktree, "git status --porcelain --ignored; cat a .env deps/1")
    printed = world.run("evidence", "fix", "--check").stderr.splitlines()
    assert printed[:5] == ["a", "draft", "theirs", "env", "dep"]
    assert "No such file" in printed[5]
    assert printed[6:] == ["x"]
    assert outside(worktree, "git status --porcelain --ignored; cat a .env deps/1") == before


@pytest.mark.full
def test_it_lacks_the_ignored_files_that_only_the_agent_has(world, work):
    outside(world.repo, "save .gitignore 'lib\nmade\nnode_modules\nlisted'")
    check = "cat node_modules/dep made listed/a lib/tax"
    world.configure(f'[worktree]\nsetup = "echo made >made"\nreuse = ["list*/a"]\ncheck = "{check}"')
    worktree = work("for f in node_modules/dep lib/tax listed/a; do mkdir ${f%/*}; echo $f >$f; done; save b")
    assert world.outside(check, cwd=worktree).code == 0
    printed = world.run("evidence", "fix", "--check").stderr.splitlines()
    assert printed[:3] == ["node_modules/dep", "made", "listed/a"] and "No such file" in printed[3]
    assert "without these, which git ignores: lib. " in printed[4]


def test_the_agent_works_on_while_it_runs(world):
    world.idle("fix")
    world.inside("fix", f"{PRELUDE}save a before")
    worktree = world.worktree("fix")
    configure(world, "touch /tmp/began; until [ -e /tmp/edited ]; do sleep .05; done; pwd; cat a; ls")
    command = [*AGENTDECK, "evidence", "fix", "--check"]
    with subprocess.Popen(command, cwd=world.repo, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as check:
        eventually(lambda: world.inside("fix", "test -e /tmp/began").code == 0, "the check to begin")
        world.inside("fix", "echo after >a; touch new /tmp/edited")
        summary, printed = check.communicate(timeout=DEADLINE)
    assert printed.decode().split() == [str(world.repo), "before", "README.md", "a"]
    assert b"2 files changed since" in summary
    assert (worktree / "a").read_text() == "after\n"


def test_merge_says_when_it_has_failed_or_is_out_of_date(world, work):
    def merge_says():
        said = world.run("merge", "fix").stderr
        git(world.repo, "reset", "-q", "--hard", "main@{1}")
        assert "Merged fix" in said
        return said

    work("save a")
    configure(world, "test ! -e theirs")
    assert "has not run on this work" in merge_says()
    world.ok("evidence", "fix", "--check")
    assert "check" not in merge_says()
    outside(world.repo, "save theirs")
    assert "is out of date: 1 file differs" in merge_says()
    assert world.run("evidence", "fix", "--check").returncode == 1
    assert "failed on this work, with status 1" in merge_says()


@pytest.mark.full
def test_work_that_conflicts_has_no_result_to_check(world, work, refused):
    work("save README.md theirs")
    outside(world.repo, "save README.md mine")
    configure(world, "true")
    assert "no result to check" in refused("evidence", "fix", "--check")


@pytest.mark.full
def test_submodules_and_large_file_storage_are_checked_out(world, work):
    outside(
        world.repo,
        """git init -q ../lib; (cd ../lib; save code one); git lfs install --local; git lfs track '*.bin'
        git -c protocol.file.allow=always submodule -q add ../lib; git add .; git commit -qm Parts""",
    )
    work("echo two >lib/code; echo draft >a.bin")
    outside(world.repo, "save theirs.bin large")
    configure(world, "cat lib/code a.bin theirs.bin")
    assert world.run("evidence", "fix", "--check").stderr.split() == ["two", "draft", "large"]
