"""A damaged file hides no other agent, is named with its way out, and costs no work."""

import json
import re
from pathlib import Path

import pytest

from agentdeck.machine.trash.places import trash_dir
from agentdeck.store.agent_dir import AgentDir, list_agents
from tests.support.git_lab import PRELUDE, subjects
from tests.support.waiting import eventually
from tests.support.world import git, is_running, make_repo

WORK = f"""{PRELUDE}[ -e draft ] || {{ save .gitignore out; echo built >out
    echo stashed >>README.md; git stash -q; echo draft >draft; }}; git stash show -p | cat"""
DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "garbage": lambda path: path.write_bytes(bytes(range(255, 0, -1)) * 20),
    "misshapen": lambda path: path.write_text('{"format": 1, "data": 7}'),
    "missing": Path.unlink,
}
ONE_IN_CI = [
    pytest.param(damage, id=name, marks=[pytest.mark.full] * (name != "garbage"))
    for name, damage in DAMAGES.items()
]
# Each file of an agent's, and a command that reads it.
READERS = {
    "agent.json": "diff",
    "status.json": "diff",
    "review.json": "diff",
    "screen": "screen",
    "sandbox/home.json": "home",
    "git/workspace.json": "diff",
    "git/checkpoints.json": "checkpoints",
}
CACHES = ("events.db", "git/0/view.json", "git/0/snapshots/data/index", "git/0/snapshots/indexed")


@pytest.fixture
def state(world):
    """The directory of an agent `fix` that has worked and ended. There is also a sound one, `other`."""
    world.new("fix", WORK)
    world.wait("fix", "exited")
    directory = AgentDir.for_key(list_agents()[0][0].key)
    eventually(lambda: not directory.is_locked())
    other = AgentDir(directory.path.with_suffix(".other"))
    other.path.mkdir()
    other.record.write_text(directory.record.read_text().replace("fix", "other"))
    return directory.path


def listed(world, command="ls"):
    """The names, and the complaints."""
    done = world.run(command, "--json")
    assert done.returncode == 0, done.stderr
    return [entry["name"] for entry in json.loads(done.stdout)], done.stderr


def refusal(world, *arguments):
    done = world.run(*arguments)
    assert done.returncode == 1 and "Unexpected" not in done.stderr, done.stderr
    return done.stderr


def assert_work_is_whole(world):
    worktree = world.worktree("fix")
    assert [(worktree / name).read_text() for name in ("draft", "out")] == ["draft\n", "built\n"]
    assert subjects(world.repo) == [".gitignore", "Start"]
    world.ok("resume", "fix")
    if world.agent("fix")["command"] == ["/bin/bash"]:
        assert "+stashed" in world.ok("shell", "fix", "--", "git", "stash", "show", "-p")
    else:
        assert "+stashed" in world.finish("fix")


@pytest.mark.parametrize("damage", ONE_IN_CI)
def test_rm_and_restore_mend_an_agents_record(world, state, damage):
    damage(state / "agent.json")
    names, complaint = listed(world)
    assert names == ["other"]
    for message in (complaint, refusal(world, "diff", "fix")):
        assert str(state / "agent.json") in message and "`agentdeck rm fix`" in message
    world.ok("rm", "fix")
    assert listed(world) == (["other"], "")
    world.ok("restore", "fix")
    assert world.agent("fix")["repo"] == str(world.repo)
    assert_work_is_whole(world)


@pytest.mark.full
def test_rm_takes_the_damaged_agent_here_though_it_runs_and_not_its_namesake(world):
    world.idle("fix")
    (agent,) = list_agents()[0]
    world.ok("new", "fix", "--", "sleep", "infinity", cwd=make_repo(world.home / "src/blog"))
    AgentDir.for_key(agent.key).record.write_text("{")
    assert "damaged" in refusal(world, "stop", "fix")
    world.ok("rm", "fix")
    eventually(lambda: not is_running(agent.status.runner_pid))
    assert [(each.record.repo_name, each.status.state.ended) for each in list_agents()[0]] == [
        ("blog", False)
    ]


@pytest.mark.full
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_all_its_other_files_at_once(world, state, damage):
    """Each command works, or does once the file that it names is deleted, as it says."""
    world.ok("diff", "fix")
    for name in (*READERS, *CACHES):
        if name != "agent.json":
            damage(state / name)
    assert listed(world)[0] == ["fix", "other"]
    for command in ("diff", "screen", "trace", "checkpoints", "evidence", "resume"):
        done = world.run(command, "fix")
        if done.returncode:
            named = re.search(rf"({re.escape(str(state))}/\S+) .*Delete it", done.stderr)
            assert named, done.stderr
            Path(named[1]).unlink()
            world.ok(command, "fix")
    assert "draft" in world.ok("diff", "fix", "--checkpoint", 1)
    world.ok("rm", "fix")
    world.ok("restore", "fix")
    assert_work_is_whole(world)


@pytest.mark.full
def test_a_workspace_record_with_no_spare_leaves_the_worktree_and_the_branch(world, state):
    worktree = world.worktree("fix")
    for name in ("workspace.json", "workspace.spare", "checkpoints.json", "checkpoints.spare"):
        sound = (state / "git" / name).read_bytes()
        (state / "git" / name).write_text("{")
        if name == "workspace.spare":
            message = refusal(world, "diff", "fix")
            assert f"{state}/git/workspace.json" in message and "`agentdeck rm`" in message
            assert f"{worktree} stays" in world.run("rm", "fix").stderr
            assert git(worktree, "status", "--porcelain", "--ignored") == "?? draft\n!! out"
            world.ok("restore", "fix")
            (state / "git" / name).write_bytes(sound)
    assert re.search(r"checkpoints\.json is damaged.*Delete it", refusal(world, "checkpoints", "fix"))
    (state / "git/checkpoints.json").unlink()
    world.ok("checkpoints", "fix")
    assert_work_is_whole(world)


@pytest.mark.full
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_the_trash(world, state, damage):
    world.new("sound", "touch unlanded")
    world.ok("merge", "fix", "--commit")
    for name in ("sound", "fix"):
        world.ok("rm", name)
    (entry,) = trash_dir().glob("*.fix.*")
    (entry / "remains.json").touch()
    for name in ("agent.json", "status.json", "remains.json", "git/workspace.json"):
        damage(entry / name)
    world.ok("trash", "--clear-landed")
    names, complaint = listed(world, "trash")
    assert names == ["sound"]
    assert str(entry / "agent.json") in complaint and "`agentdeck restore`" in complaint
    world.ok("restore", "fix")
    git(world.repo, "merge-base", "--is-ancestor", "main", "agentdeck/fix")
    assert (world.worktree("fix") / "out").read_text() == "built\n"


@pytest.mark.full
def test_a_file_of_a_later_release_is_named_and_left_as_it_is(world, state):
    world.ok("diff", "fix")
    for name, command in READERS.items():
        path, sound = state / name, (state / name).read_text()
        path.write_text(later := sound.replace('"format":1', '"format":99'))
        assert "other" in listed(world)[0]
        stopped_by_it = ["rm", "resume"] * name.endswith(("agent.json", "status.json", "workspace.json"))
        for each in (command, *stopped_by_it):
            message = refusal(world, each, "fix")
            assert str(path) in message and "Upgrade" in message
        assert path.read_text() == later
        path.write_text(sound)
    assert_work_is_whole(world)
