"""Agents that the released version made carry on under today's, whether stopped, trashed or running."""

import json

import pytest

from agentdeck.store.review_notes import read_notes
from tests.support.faults import assert_no_crash, directory_of, status_of, wait_for_commit
from tests.support.git_lab import PRELUDE, outside
from tests.support.installation import Release
from tests.support.model_server import GREETING
from tests.support.waiting import eventually
from tests.support.world import git, is_running

RELEASED = "b5da64d"
LAST_RELEASE = "83375b1"  # whose agents worked at the path of their worktree
WORK = f"""{PRELUDE}name=$AGENTDECK_AGENT
[ -e "$name.draft" ] || {{ save "$name.txt" committed; echo uncommitted >"$name.draft"; }}
echo "$name is ready"; exec sleep infinity"""
# Comments are written in the dashboard, so this calls what the released dashboard calls.
LEAVE_COMMENT = """
import sys
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import Comment, editing_notes
with editing_notes(AgentDir.for_key(sys.argv[1])) as notes:
    notes.comments.append(Comment(path=sys.argv[2], line=1, text="Name it better"))
"""


@pytest.fixture
def upgraded(world, home):
    """Three agents with commits, uncommitted work, a grant and a review, and then the upgrade."""
    released = Release(home.parent / "released", RELEASED)
    world.write("other/note", "not granted")
    outside(world.repo, "echo CANARY >.env; git stash -qu")
    with released.in_use():
        for name in ("stopped", "trashed", "running"):
            note = world.write(f"notes-{name}/note", f"for {name}")
            world.new(name, WORK)
            world.see(name, f"{name} is ready")
            wait_for_commit(world, name, f"{name}.txt")
            world.ok("allow", name, "--read", note.parent)
            world.ok("diff", name)
            released.run(LEAVE_COMMENT, directory_of(name).key, f"{name}.txt")
        world.ok("stop", "stopped")
        world.ok("rm", "trashed")
        eventually(directory_of("running").code.exists, "the runner's copy of its code")
    released.upgrade()
    return world


def assert_all_is_kept(world, name):
    """Call it while the agent runs."""
    assert [comment.text for comment in read_notes(directory_of(name)).comments] == ["Name it better"]
    assert ["git", "commit", "-qm", f"{name}.txt"] in [event.get("argv") for event in world.trace(name)]
    patch = world.ok("diff", name)
    assert "+committed" in patch and "+uncommitted" in patch
    assert world.inside(name, f"cat ~/notes-{name}/note").output == f"for {name}"
    assert "Permission denied" in world.inside(name, "cat ~/other/note", "deny").output


def test_agents_of_the_released_version_carry_on(upgraded):
    world = upgraded
    listed = {agent["name"]: agent["state"] for agent in json.loads(world.ok("ls", "--json"))}
    assert listed.keys() == {"stopped", "running"} and listed["stopped"] == "stopped" != listed["running"]
    assert [entry["name"] for entry in json.loads(world.ok("trash", "--json"))] == ["trashed"]
    for name in listed:
        assert f"{name} is ready" in world.screen(name)
        assert "git commit" in world.ok("trace", name)

    old_runner = status_of("running").runner_pid
    assert_all_is_kept(world, "running")
    world.ok("stop", "running")
    eventually(lambda: not is_running(old_runner), "the end of the released runner")
    assert status_of("running").message == "stopped by the user"

    world.ok("restore", "trashed")
    for name in ("running", "stopped", "trashed"):
        world.ok("resume", name)
        assert_all_is_kept(world, name)
        world.inside(name, f"{PRELUDE}save {name}.later")
        wait_for_commit(world, name, f"{name}.later")
        world.ok("diff", name)
        world.ok("merge", name, "--commit")
        landed = [git(world.repo, "show", f"main:{name}.{kind}") for kind in ("txt", "draft", "later")]
        assert landed == ["committed", "uncommitted", f"{name}.later"]
    assert_no_crash()


def test_an_agent_of_the_released_version_keeps_what_it_uses_and_loses_your_stash(upgraded):
    world, everything = upgraded, "git cat-file --batch-all-objects --batch | grep -a CANARY"
    outside(world.repo, "git checkout -qb doomed; save borrowed; git checkout -q main")
    world.inside("running", f"git tag mine {git(world.repo, 'rev-parse', 'doomed')}")
    assert "CANARY" in world.inside("running", everything).output
    world.ok("stop", "running")
    git(world.repo, "branch", "-qD", "doomed")
    world.ok("resume", "running")
    assert "/pins/" not in git(world.repo, "for-each-ref", "refs/agentdeck/running")
    assert "CANARY" not in world.inside("running", everything).output
    assert (
        world.inside("running", "git fsck --no-dangling; git show mine:borrowed").output.strip() == "borrowed"
    )


def test_a_review_by_the_released_version_lands_only_what_it_showed(upgraded):
    world = upgraded
    (world.worktree("stopped") / "unseen").write_text("written after the review")
    assert "Only the reviewed state was taken" in world.run("merge", "stopped", "--commit").stderr
    assert git(world.repo, "ls-files").split() == ["README.md", "stopped.draft", "stopped.txt"]


def test_the_users_hooks_run_in_a_worktree_of_the_released_version(upgraded):
    world = upgraded
    world.write(world.repo / ".git/hooks/commit-msg", '#!/bin/sh\necho "Checked" >>"$1"\n', 0o755)
    worktree = world.worktree("stopped")
    world.ok("stop", "running")  # a released runner keeps its repository's hooks switched off
    world.ok("diff", "running")  # the repository's first sync under today's version
    git(worktree, "commit", "-q", "--allow-empty", "-m", "By hand")
    assert git(worktree, "log", "-1", "--format=%B").split() == ["By", "hand", "Checked"]


@pytest.mark.full
@pytest.mark.parametrize("agent", ["claude", "codex", "pi"])
def test_a_real_agent_of_the_released_version_resumes_its_conversation(world, model, home, agent):
    released = Release(home.parent / "released", LAST_RELEASE)
    with released.in_use():
        world.ok("new", "a", "--agent", agent, "--prompt", "first-words")
        eventually(lambda: world.agent("a")["state"] == "done", lambda: world.screen("a"), timeout=120)
        world.ok("stop", "a")
    released.upgrade()
    model.requests.clear()
    resumed = world.run("resume", "a")
    assert resumed.returncode == 0 and "afresh" not in resumed.stderr, resumed.stderr
    world.see("a", GREETING)
    world.wait("a", "idle")
    world.ok("send", "a", "second-words", "--enter")
    eventually(lambda: "second-words" in json.dumps(model.requests), lambda: world.screen("a"))
    assert all(text in json.dumps(model.requests[-1]) for text in ("first-words", GREETING))
    assert world.inbox() == []
