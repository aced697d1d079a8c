"""What the runner keeps current: the summary, conflicts, checkpoints and messages."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from agentdeck.api.clashes import clashes_of
from agentdeck.api.review import Comment
from agentdeck.machine.review.notes import send_comments, take_back_messages
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.live_status import ask_runner
from agentdeck.store.review_notes import editing_notes
from tests.support import reporting_agent
from tests.support.git_lab import PRELUDE, outside, prune
from tests.support.reporting_agent import turn
from tests.support.waiting import eventually


def agent(name="fix"):
    return next(each for each in list_agents()[0] if each.record.name == name)


def until_work(name="fix", **expected):
    def seen():
        work = agent(name).status.work
        return work and {field: getattr(work, field) for field in expected}

    eventually(lambda: seen() == expected, lambda: f"{expected}, not {agent(name).status.work}")


def until_checkpoints(world, count):
    eventually(lambda: len(json.loads(world.ok("checkpoints", "fix", "--json"))) == count, "a checkpoint")


def test_the_summary_follows_files_commits_and_the_base(world):
    outside(world.repo, "save .gitignore node_modules")
    world.idle("fix")
    until_work(files=0)
    worktree = world.worktree("fix")
    outside(worktree, "mkdir -p deep/empty node_modules/a; seq 3 >a")
    until_work(files=1, added=3, risky=())
    outside(worktree, "echo x >deep/empty/tool")
    until_work(files=2)
    outside(worktree, "chmod +x deep/empty/tool")
    until_work(risky=("deep/empty/tool",))
    world.inside("fix", "git add .; git commit -qm Work")
    outside(world.repo, "save a")
    until_work(ahead=1, behind=1, conflicts=("a",))
    watches = ""
    for path in Path(f"/proc/{agent().status.runner_pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # closed meanwhile
            watches += path.read_text()
    inodes = [f" ino:{(worktree / name).stat().st_ino:x} " for name in ("deep/empty", "node_modules")]
    assert [inode in watches for inode in inodes] == [True, False]


@pytest.mark.full
def test_an_idle_agent_is_not_looked_at(world):
    outside(world.repo, "save .gitignore build")
    world.new("fix", "mkdir build; echo x >a; while echo >>build/out; do read -t .05; done")
    until_work(files=1)
    worktree = world.worktree("fix")
    eventually((worktree / "build/out").exists)

    def last_look():
        return (AgentDir.for_key(agent().key).git / "0/snapshots/data").stat().st_mtime_ns  # it locks here

    def writes():
        return (worktree / "build/out").stat().st_size

    def undisturbed():
        before, goal = last_look(), writes() + 60
        eventually(lambda: writes() >= goal, "more ignored writes")
        return last_look() == before

    eventually(undisturbed, "the looks to end")
    assert undisturbed()
    before = last_look()
    (worktree / "b").touch()
    until_work(files=2)
    assert last_look() != before


def test_agents_that_would_conflict_are_both_warned(world, diff):
    def clashes():
        return [clashes_of(agent(name), list_agents()[0]) for name in ("one", "two")]

    for name in ("one", "two"):
        world.idle(name)
        until_work(name, files=0)
        world.inside(name, f"{PRELUDE}save README.md {name}; save {name}")
    eventually(lambda: clashes() == [{"two": ("README.md",)}, {"one": ("README.md",)}], clashes)
    assert diff("one")["clashes"] == [{"name": "two", "files": ["README.md"]}]
    world.inside("one", f"{PRELUDE}save README.md hello")
    eventually(lambda: clashes() == [{}, {}], clashes)


def test_each_turn_has_a_checkpoint_and_a_roll_back_can_be_undone(world, diff, refused):
    reporting_agent.start(world)
    worktree = world.worktree("fix")
    turn(world, "save a one; echo first >out.log")
    until_checkpoints(world, 2)
    turn(
        world,
        "echo two >a; git commit -qa --amend -m 2; touch b; echo '*.log' >.gitignore; echo second >out.log",
    )
    until_checkpoints(world, 3)
    assert diff("fix", "--checkpoint", "1")["files"].keys() == {"a", "out.log"}
    assert "-one\n+two" in world.ok("diff", "fix", "--checkpoint", "2")
    assert "no checkpoint 9" in refused("rollback", "fix", "9")

    world.ok("send", "fix", "do echo unsaved >c; read", "--enter")
    world.wait("fix", "working")
    assert "fix is working" in refused("rollback", "fix", "1")
    world.ok("rm", "fix")
    prune(world.repo)
    world.ok("restore", "fix")
    everything = "ls -A; cat a out.log"
    before = outside(worktree, everything)
    undo = world.run("rollback", "fix", "1").stderr.split("`")[1].split()[1:]
    assert outside(worktree, everything).split() == [".git", "README.md", "a", "out.log", "one", "first"]
    world.ok(*undo)
    assert outside(worktree, everything) == before


def leave_comment(text, name="fix"):
    with editing_notes(AgentDir.for_key(agent(name).key)) as notes:
        notes.comments.append(Comment(path="a.py", line=3, quote="x = 1\x03", text=text))
    send_comments(agent(name))


def queued_after_the_pause(world):
    """How many messages `fix` still holds back once the pause that follows any key is over.

    An agent at rest is the control. Its last key is the later one, so its comment arrives after that pause.
    """
    reporting_agent.start(world, "control")
    turn(world, "true", "control")
    leave_comment("Go ahead", "control")
    world.see("control", "heard: Go ahead")
    return ask_runner(AgentDir.for_key(agent().key).socket).queued  # which makes it look again


def test_comments_wait_until_the_agent_is_surely_at_rest(world):
    reporting_agent.start(world)
    world.ok(
        "send", "fix", "do report blocked:kind=permission; until [ -e go ]; do sleep .05; done", "--enter"
    )
    world.wait("fix", "waiting")
    leave_comment("Name it")
    assert queued_after_the_pause(world) == 1
    assert "Name it" not in world.screen("fix")
    (world.worktree("fix") / "go").touch()
    world.see("fix", "heard: Name it")
    assert "heard: > x = 1\\x03" in world.screen("fix")
    eventually(lambda: agent().status.queued == 0, "an empty outbox")


@pytest.mark.full
@pytest.mark.parametrize("how", [("--agent", "shell"), ("--", "cat")], ids=["shell", "guessed"])
def test_comments_are_never_typed_into_a_shell_or_on_a_guess(world, how):
    world.ok("new", "fix", *how)
    world.wait("fix", "idle")
    leave_comment("Name it")
    assert queued_after_the_pause(world) == 1
    assert "Name it" not in world.screen("fix")
    assert "Name it" in take_back_messages(agent())


@pytest.mark.full
@pytest.mark.parametrize("profile", ["claude", "codex"])
def test_real_agents_get_checkpoints_evidence_and_comments(world, model, profile):
    outside(world.repo, "save run_tests.sh 'exit 0'")
    world.ok("new", "fix", "--agent", profile, "--prompt", "run: echo x >a.py; sh run_tests.sh")
    world.wait("fix", "done,waiting")
    leave_comment("Name it")
    if world.inbox():  # its own permission prompt, which the message's Enter would answer
        assert queued_after_the_pause(world) == 1
        assert not (world.worktree("fix") / "a.py").exists()
        world.ok("send", "fix", "", "--enter")
    until_checkpoints(world, 2)
    evidence = world.ok("evidence", "fix")
    assert "run_tests.sh exited 0" in evidence
    assert "reached " in evidence
    world.see("fix", "Name it")
