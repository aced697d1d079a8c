"""The disk that holds the repository, the worktrees and the state fills up, and later has room again."""

import json
import time

import pytest

from agentdeck.store.agent_dir import AgentDir, list_agents
from tests.support import reporting_agent
from tests.support.faults import (
    SmallDisk,
    assert_clear,
    assert_no_crash,
    changed_files,
    dashboard,
    isolated,
    notices_of,
    refusal,
    status_of,
    wait_for_commit,
)
from tests.support.git_lab import PRELUDE
from tests.support.reporting_agent import turn
from tests.support.waiting import eventually
from tests.support.world import git

FULL = "No space left on device"
# Free bytes. From none to enough, so that a command fails at one step after another.
MARGINS = [0, *(pages << 12 for pages in (1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32, 48, 64, 96, 128, 512))]


def names(world):
    return [agent["name"] for agent in json.loads(world.ok("ls", "--json"))]


def count_checkpoints(world):
    return len(json.loads(world.ok("checkpoints", "fix", "--json")))


def start_with_work(world, name):
    world.new(
        name, f"{PRELUDE} [ -e {name} ] || save {name}; echo loose >loose-{name}; echo ready; sleep 600"
    )
    wait_for_commit(world, name, name)
    world.see(name, "ready")


def assert_work_kept(world, name):
    assert git(world.repo, "show", f"agentdeck/{name}:{name}") == name
    assert (world.worktree(name) / f"loose-{name}").read_text() == "loose\n"
    assert git(world.worktree(name), "status", "--porcelain") == f"?? loose-{name}"


def complains_of_next_save(world, disk):
    """A file that was being replaced as the disk filled gives back a page, in which every status fits."""
    disk.fill()
    world.ok("allow", "fix", "--host", f"h{time.monotonic_ns()}.example.test")
    return notices_of("fix", FULL)


@isolated
def test_agents_go_on_and_requests_are_answered(world):
    note = world.write("docs/note", "from the host")
    world.configure("#" * 200_000)  # saving it takes more room than a temporary file gives back
    with SmallDisk(world) as disk:
        reporting_agent.start(world)
        eventually(lambda: changed_files("fix") == 0, "the first look")
        eventually(AgentDir.for_key(list_agents()[0][0].key).code.exists, "the copy, which would free room")
        disk.fill()
        world.ok("send", "fix", f"do cat {note}", "--enter")
        request = world.request()
        eventually(lambda: complains_of_next_save(world, disk), "a notice")
        assert "No space" in refusal(world, "approve", request["id"], "--scope", "always")
        world.ok("approve", request["id"])
        world.see("fix", "from the host")
        disk.free()
        eventually(lambda: not notices_of("fix", FULL), "the notice to go")
        eventually(lambda: "allowed" in [event.get("verdict") for event in world.trace("fix")], "the trace")
        disk.fill()
        world.ok("stop", "fix")
        status = status_of("fix")
        assert status.message == "stopped by the user"
        assert str(note) in [grant.target for grant in status.grants]
        disk.fill()
        assert world.trace("fix")
        assert_no_crash()


@pytest.mark.full
@isolated
def test_a_commit_and_a_checkpoint_that_found_no_room_follow_later(world):
    with SmallDisk(world) as disk:
        reporting_agent.start(world)
        # The commit is made while there is room, and the branch moves to it in place, which takes none.
        turn(world, "seq 50000 >big; git add big; made=$(git commit-tree -p @ -m big $(git write-tree))")
        eventually(lambda: count_checkpoints(world) == 2, "the first turn's checkpoint")
        move = "echo $made 1<>$(git rev-parse --git-path refs/heads/agentdeck/fix)"
        world.ok("send", "fix", f"do echo late >late; read; {move}", "--enter")
        eventually(lambda: changed_files("fix") == 2, "the summary")
        with dashboard(world, "fix") as terminal:
            disk.fill()
            world.ok("send", "fix", "", "--enter")
            eventually(lambda: len(notices_of("fix", FULL)) > 1, lambda: f"notices: {status_of('fix')}")
            terminal.see(FULL)
            terminal.command("t")
            terminal.see("commit-tree")
            terminal.command("g")
            terminal.see("Cannot review")
            disk.free()
            wait_for_commit(world, "fix", "big")
            eventually(lambda: count_checkpoints(world) == 3, "the checkpoint that was owed")
            eventually(lambda: not notices_of("fix", FULL), lambda: f"no notice: {status_of('fix')}")
        assert_no_crash()


def squeeze(disk, world, *command):
    """Tries the command with ever more room. Yields after each failure, with the disk free again."""
    for margin in MARGINS:
        disk.fill(but=margin)
        done = assert_clear(world.run(*command))
        disk.free()
        print(margin, done.stderr, flush=True)  # for whoever reads a failure
        if not done.returncode:
            assert margin, "the disk was not full"
            assert_no_crash()
            return
        assert "space" in done.stderr or "disk is full" in done.stderr, done.stderr
        yield
    raise AssertionError(done.stderr)


@pytest.mark.full
@isolated
def test_a_start_that_finds_no_room_leaves_nothing(world):
    with SmallDisk(world) as disk:
        for _ in squeeze(disk, world, "new", "a", "--", "sleep", "600"):
            assert names(world) == []
            assert git(world.repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
            assert len(git(world.repo, "worktree", "list").splitlines()) == 1
        assert world.inside("a", "git status --porcelain; echo fine").output == "fine\n"


@pytest.mark.full
@isolated
def test_removing_restoring_and_resuming_lose_nothing(world):
    with SmallDisk(world) as disk:
        start_with_work(world, "a")
        world.ok("stop", "a")
        for _ in squeeze(disk, world, "rm", "a"):
            assert names(world) == ["a"]
        for _ in squeeze(disk, world, "restore", "a"):
            assert names(world) == []
        assert_work_kept(world, "a")
        for _ in squeeze(disk, world, "resume", "a"):
            assert world.agent("a")["state"] == "stopped"
        assert_work_kept(world, "a")


@pytest.mark.full
@isolated
def test_a_merge_lands_whole_or_not_at_all(world):
    with SmallDisk(world) as disk:
        start_with_work(world, "a")
        world.outside(f"{PRELUDE} save mine; echo unsaved >>README.md")
        before = git(world.repo, "rev-parse", "main")
        for _ in squeeze(disk, world, "merge", "a", "--commit"):
            assert git(world.repo, "rev-parse", "main") == before
            assert git(world.repo, "status", "--porcelain") == "M README.md"
        assert git(world.repo, "status", "--porcelain") == "M README.md"
        assert (world.repo / "README.md").read_text() == "hello\nunsaved\n"
        assert [(world.repo / name).read_text() for name in ("a", "loose-a")] == ["a\n", "loose\n"]
        git(world.repo, "fsck")
