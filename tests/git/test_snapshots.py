"""What snapshots store, and that it stays bounded."""

import os
import subprocess
import sys

import pytest

from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.checkpoints import save_checkpoint
from agentdeck.git.snapshots.rollback import roll_back
from tests.support.git_lab import create, outside

SIZE = 1200 << 10  # enough for each version to set off a pruning


def copies(workspace):
    """How many versions of the large file the snapshots take room for."""
    return int(outside(workspace.state, "du -sb 0/snapshots").split()[0]) // SIZE


def change(workspace, name="data.bin"):
    (workspace.worktree / name).write_bytes(content := os.urandom(SIZE))
    return content


def stored(store, tree):
    return os.fsencode(store("cat-file", "blob", f"{tree}:data.bin", ok=(0, 128)))


@pytest.mark.parametrize("lfs", [False, True], ids=["plain", "lfs"])
def test_a_changing_file_is_stored_once_beside_its_checkpoints(world, lfs):
    if lfs:
        outside(
            world.repo, "git lfs install --skip-repo; git lfs track '*.bin'; git add .; git commit -qm LFS"
        )
    workspace = create(world.home, world.repo)
    saved = change(workspace)
    reviewer = Reviewer(workspace)
    save_checkpoint(reviewer, reviewer.snapshots(), "turn")
    del reviewer
    for _ in range(4):
        change(workspace)
        Reviewer(workspace).review()
    assert copies(workspace) == 2
    roll_back(Reviewer(workspace), 1)
    assert (workspace.worktree / "data.bin").read_bytes() == saved


def test_pruning_spares_what_is_held_or_in_use(world):
    workspace, contents, trees = create(world.home, world.repo), {}, {}
    for state in ("reviewed", "checked", "passing", "in use"):
        contents[state] = change(workspace).removesuffix(b"\n")
        reader = Reviewer(workspace)
        trees[state] = reader.snapshots()[0].tree
        if state in ("reviewed", "checked"):
            reader.store.hold(state, trees[state])
    trial = reader.store.temporary_commit(trees["in use"])
    for _ in range(3):  # a reader that takes its time does not hold on to later versions
        change(workspace)
        Reviewer(workspace).snapshots()
    assert copies(workspace) == 4
    assert {state: stored(reader.store, tree) for state, tree in trees.items()} == contents | {"passing": b""}
    assert stored(reader.store, trial) == contents["in use"]


def test_a_landing_keeps_the_reviewed_state_that_it_began_with(world):
    workspace = create(world.home, world.repo)

    def review():
        content, reviewer = change(workspace), Reviewer(workspace)
        reviewer.store.hold("reviewed", tree := reviewer.snapshots()[0].tree)
        return tree, content.removesuffix(b"\n")

    tree, content = review()
    landing = Reviewer(workspace)
    review()
    review()
    assert stored(landing.store, tree) == content


def test_a_killed_reader_holds_nothing(world):
    workspace = create(world.home, world.repo)
    change(workspace)
    script = """import os, sys, pathlib
from agentdeck.git.review.reviewer import Reviewer, Workspace
reviewer = Reviewer(Workspace.open(pathlib.Path(sys.argv[1])))
reviewer.snapshots()
os._exit(0)"""
    subprocess.run([sys.executable, "-c", script, workspace.state], check=True)
    change(workspace)
    Reviewer(workspace).snapshots()
    assert copies(workspace) == 1


def test_on_a_low_disk_large_files_are_listed_but_not_stored(world):
    workspace = create(world.home, world.repo)
    outside(workspace.worktree, "echo small >data.bin; echo code >a.py")
    Reviewer(workspace).snapshots()
    change(workspace)
    world.configure('[sandbox.limits]\nmin_free_disk = "9999T"')
    reviewer = Reviewer(workspace)
    review = reviewer.review()
    assert [file.path for file in review.files] == ["a.py", "data.bin"]
    assert review.top.left_out == ("data.bin",)
    assert reviewer.paths(review.snapshots) == ["README.md", "a.py"]  # not its earlier version either
    assert copies(workspace) == 0

    world.configure("[sandbox.limits]\nmin_free_disk = 0")
    assert not reviewer.snapshots()[0].left_out
    assert copies(workspace) == 1
