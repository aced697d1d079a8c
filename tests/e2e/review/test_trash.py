import json

import pytest

from agentdeck.deck.lookup import find_agent
from agentdeck.deck.review import open_workspace
from agentdeck.git.review import Reviewer
from agentdeck.model.errors import UserError
from tests.support.git_lab import PRELUDE, footprint, outside, prune, subjects
from tests.support.waiting import eventually
from tests.support.world import pids_running


def trash(world):
    return {entry["name"]: entry for entry in json.loads(world.ok("trash", "--json"))}


def test_rm_ends_a_child_that_still_writes_and_restore_brings_all_back(world):
    marker = f"writer-{world.home.parent.name}"
    world.new(
        "fix",
        f"""{PRELUDE}save .gitignore build; mkdir build; echo x >build/out; echo kept >~/note
        echo stashed >>README.md; git stash -q; git init -q nested; echo n >nested/file
        setsid bash -c 'trap "" HUP; while echo line >>log; do sleep .01; done' {marker} & wait""",
    )
    worktree = world.worktree("fix")
    eventually((worktree / "log").exists, lambda: world.screen("fix"))
    world.ok("rm", "fix")
    assert not pids_running(marker)
    assert not worktree.exists()
    assert trash(world)["fix"]["size"] > 0
    prune(world.repo)
    world.ok("restore", "fix")
    assert subjects(world.repo) == [".gitignore", "Start"]
    world.configure('[worktree]\ncheck = "cat build/out nested/file ~/note; git stash show -p; head -1 log"')
    seen = world.run("evidence", "fix", "--check").stderr.split()
    assert seen[:3] + seen[-2:] == ["x", "n", "kept", "+stashed", "line"]


@pytest.mark.full
def test_a_review_that_is_overtaken_by_rm_leaves_the_name_free(world, work):
    work("save a")
    workspace = open_workspace(find_agent("fix", world.repo))
    world.ok("rm", "fix")
    with pytest.raises(UserError):
        Reviewer(workspace).review()
    world.ok("restore", "fix")


def test_only_work_that_has_landed_expires(world, work):
    work("save a", "merged")
    world.ok("merge", "merged")
    world.ok("rm", "merged")
    assert trash(world)["merged"]["expires"] == trash(world)["merged"]["removed"] + 30 * 86400
    world.configure("[worktree]\ntrash_days = 0.0000001")
    assert trash(world) == {}
    assert "agentdeck" not in "".join(footprint(world.repo))
    assert not list(world.home.glob(".local/*/agentdeck/trash/*"))

    work("save b; echo x >>b; git stash -q", "stashed")
    work("save c; echo draft >d", "partly")
    for name in ("stashed", "partly"):
        world.ok("merge", name, "--committed-only")
        world.ok("rm", name)
    assert [entry["expires"] for entry in trash(world).values()] == [None, None]
    outside(world.repo, "save d draft")
    assert trash(world).keys() == {"stashed"}


@pytest.mark.full
@pytest.mark.parametrize(
    "script",
    [
        "save a; git checkout -qb side; save b; git checkout -q -",
        "git init -q nested; git -C nested -c user.name=x -c user.email=x commit -qm x --allow-empty",
        "save a; git rm -q a; git commit -qm Undo",
        "true",
    ],
    ids=["side-branch", "nested", "undone", "nothing"],
)
def test_what_landing_leaves_behind_keeps_an_agent_in_the_trash(world, work, script):
    work(script)
    world.run("merge", "fix", "--commit", "--accept-risky")
    world.ok("rm", "fix")
    world.ok("trash", "--clear-landed")
    assert trash(world).keys() == {"fix"}
