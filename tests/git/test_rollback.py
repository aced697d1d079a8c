import pytest

from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots.checkpoints import save_checkpoint
from agentdeck.git.snapshots.rollback import roll_back
from tests.support.git_lab import create, outside

IGNORED = (
    "mkdir -p web/deps; echo deps/ >web/.gitignore; echo .env >.gitignore; echo key | tee .env web/deps/m"
)


@pytest.fixture
def workspace(world):
    return create(world.home, world.repo)


def turn(workspace, script):
    outside(workspace.worktree, script)
    reviewer = Reviewer(workspace)
    return save_checkpoint(reviewer, reviewer.snapshots(), "turn").number


def files(workspace):
    paths = (path for path in workspace.worktree.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(workspace.worktree)): path.read_text().strip() for path in paths}


def test_neither_a_roll_back_nor_the_next_ones_delete_what_was_ignored(workspace):
    first = turn(workspace, "echo 1 >a")
    turn(workspace, f"{IGNORED}; echo 2 >b")
    everything = files(workspace)
    undo = roll_back(Reviewer(workspace), first).undo
    done = roll_back(Reviewer(workspace), 0)  # neither its goal nor the present state ignores anything
    assert files(workspace) == {"README.md": "hello", ".env": "key", "web/deps/m": "key"}
    assert done.remarks == ["Left in place, as they are or were ignored: .env, web/deps/m."]
    roll_back(Reviewer(workspace), undo)
    assert files(workspace) == everything


def test_a_file_that_only_the_goal_ignores_stays(workspace):
    goal = turn(workspace, IGNORED)
    everything = files(workspace)
    turn(workspace, "rm .gitignore web/.gitignore; echo new >b")
    roll_back(Reviewer(workspace), goal)
    assert files(workspace) == everything


def test_it_names_what_it_cannot_put_back_and_does_the_rest(world, workspace):
    world.configure('[sandbox.limits]\nmin_free_disk = "9999T"')
    goal = turn(workspace, "echo 1 | tee a out grown x.log; mkdir dir; echo 1 >dir/f; truncate -s 2M shrunk")
    script = """echo 2 | tee a shrunk x.log; truncate -s 2M grown
        rm -r out dir; mkdir out; echo 2 | tee out/f dir
        printf 'out/\\ndir\\n*.log\\n' >.gitignore
        git init -q lib; git -C lib commit -qm x --allow-empty"""
    turn(workspace, script)
    done = roll_back(Reviewer(workspace), goal)
    after = files(workspace)
    assert [after[name] for name in ("a", "x.log", "shrunk", "out/f", "dir")] == ["1", "1", "2", "2", "2"]
    assert (workspace.worktree / "grown").stat().st_size == 2 << 20
    assert [remark.rpartition(": ")[2] for remark in done.remarks] == [
        "grown, lib, out, shrunk, dir/f.",
        "x.log.",
    ]
    roll_back(Reviewer(workspace), done.undo)
    assert files(workspace)["x.log"] == "2"
