import pytest

from tests.support.git_lab import outside
from tests.support.world import git, make_repo


def test_named_ignored_files_come_along(world, work):
    outside(
        world.repo,
        r"""save .gitignore $'.env*\ncache/\n*.key'; save .worktreeinclude $'*.key\ndraft'
        echo secret >~/.real; ln -s ~/.real .env; echo other >.env.other; echo draft >draft
        mkdir -p cache/deep sub; echo x >cache/deep/tool; chmod +x cache/deep/tool; ln -s deep cache/link
        echo k >sub/a.key; echo k >hidden.key""",
    )
    world.configure(
        f'[worktree]\ncopy = [".env", "cache", "absent"]\n[sandbox.files]\nhide = ["{world.repo}/hidden.key"]'
    )
    worktree = work("cd ..; test -x cache/link/tool; grep -q secret .env", cwd=world.repo / "sub")
    listing = outside(worktree, "git ls-files --others")
    assert listing.split() == [".env", "cache/deep/tool", "cache/link", "sub/a.key"]


def test_setup_runs_inside_first_and_can_be_retried(world):
    world.configure(
        '[worktree]\nsetup = "echo preparing; touch ~/.mark; until test -e go; do sleep .05; done; exit 7"'
    )
    world.new("fix", "echo agent runs; ls ~/.mark made")
    world.see("fix", "\npreparing")
    assert world.agent("fix")["state"] == "starting"
    (world.worktree("fix") / "go").touch()
    world.wait("fix", "error")
    world.see("fix", "set-up exited with status 7")
    assert "agent runs" not in world.screen("fix")
    assert not (world.home / ".mark").exists()

    world.configure('[worktree]\nsetup = "echo once >>made"')
    world.ok("send", "fix", "", "--enter")
    assert "agent runs" in world.finish("fix")
    assert world.agent("fix")["exit_code"] == 0
    world.ok("resume", "fix")
    world.finish("fix")
    assert (world.worktree("fix") / "made").read_text() == "once\n"


@pytest.mark.full
def test_a_failed_setup_can_be_stopped_and_skipped(world):
    world.configure('[worktree]\nsetup = "false"')
    world.new("fix", "echo agent runs")
    world.wait("fix", "error")
    world.ok("stop", "fix")
    assert world.agent("fix")["message"] == "stopped by the user"
    world.ok("resume", "fix")
    world.wait("fix", "error")
    world.ok("send", "fix", "skip", "--enter")
    assert "agent runs" in world.finish("fix")


def test_submodules_are_populated_with_progress_and_reviewed(world, diff, refused):
    library = make_repo(world.home / "src/library")
    add = f"git -c protocol.file.allow=always submodule -q add {library}"
    outside(world.repo, f"{add} lib; {add} unused; git commit -qm Add; git submodule -q deinit unused")
    outside(world.repo, "rm -rf .git/modules/unused")
    said = world.run("new", "fix", "--", "sleep", "infinity").stderr
    assert "Submodule 1/2, lib: checking out" in said
    assert "Submodule 2/2, unused: left empty" in said
    assert diff()["files"] == {}

    assert world.inside("fix", "cd lib; grep hello README.md && echo x >.envrc").code == 0
    assert diff()["files"]["lib/.envrc"]["risky"]
    assert "+++ b/lib/.envrc" in world.ok("diff", "fix")
    assert "work in lib cannot be committed" in refused("merge", "fix", "--commit")
    world.inside("fix", "cd lib; git add .; git commit -qm Inner; cd ..; git commit -qam Outer")
    assert {path: entry["risky"] for path, entry in diff()["files"].items()} == {
        "lib": False,
        "lib/.envrc": True,
    }
    assert "lib/.envrc" in refused("merge", "fix")
    world.ok("merge", "fix", "--accept-risky")
    git(world.repo, "submodule", "update", "--no-fetch", "lib")
    assert (world.repo / "lib/.envrc").exists()


def test_lfs_files_are_populated_landed_and_rolled_back(world, work, diff):
    outside(world.repo, "git lfs install --local; git lfs track '*.bin'; git add .; save old.bin large")
    worktree = work(
        "grep -q large old.bin; save new.bin committed; echo loose >loose.bin; echo edit >old.bin"
    )
    assert diff()["files"].keys() == {"old.bin", "new.bin", "loose.bin"}
    world.ok("merge", "fix", "--commit")
    assert outside(world.repo, "cat old.bin new.bin loose.bin").split() == ["edit", "committed", "loose"]
    assert git(world.repo, "show", "main:loose.bin").startswith("version https://git-lfs")
    # A snapshot has its own copy only if git happened to read the file.
    outside(world.home, "find .local/state -name $(echo large | sha256sum | cut -c-64) -delete")
    world.ok("rollback", "fix", "0")
    assert (worktree / "old.bin").read_text() == "large\n"
    world.ok("rollback", "fix", "1")
    assert (worktree / "new.bin").read_text() == "committed\n"


@pytest.mark.full
def test_a_pointer_to_a_missing_lfs_file_does_not_leave_half_a_merge(world, work):
    outside(world.repo, "git lfs install --local; git lfs track '*.bin'; git add .; git commit -qm LFS")
    work('save a; save m.bin "$(echo lost | git lfs pointer --file /dev/stdin 2>/dev/null)"; save z')
    world.ok("merge", "fix")
    assert (world.repo / "m.bin").read_text().startswith("version https://git-lfs")
    assert git(world.repo, "status", "--porcelain") == ""
