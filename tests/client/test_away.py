"""Agents that run on another machine, from a repository of this one, over a real sshd."""

import json
from pathlib import Path

import pytest

from tests.support.world import git

COMMIT = "echo one >a.txt; git add a.txt; git commit -qm 'Add a'"


def start(world, name, script, *options):
    world.new(name, script, "--on", "big", *options)
    return world.finish(f"{name}@big")


def objects_there(other):
    (copy,) = other.home.glob(".local/share/agentdeck/projects/*/*")
    return set(git(copy, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def commit(repo, name, text="text\n"):
    (repo / name).write_text(text)
    git(repo, "add", name)
    git(repo, "commit", "-qm", f"Change {name}")
    return git(repo, "rev-parse", "HEAD")


@pytest.mark.full
def test_work_comes_back_and_lands_here(world, other):
    git(world.repo, "switch", "-qc", "private")
    private = commit(world.repo, "private.txt")
    git(world.repo, "switch", "-q", "-")
    (world.repo / "README.md").write_text("stashed\n")
    git(world.repo, "stash", "-q")
    start(world, "a", f"{COMMIT}; echo two >b.txt")

    listed = world.agent("a")
    assert (listed["repo"], listed["machine"]) == (str(world.repo), "big")
    assert Path(listed["worktree"]).is_relative_to(other.home)
    assert not objects_there(other) & {private, git(world.repo, "rev-parse", "stash")}
    diff = world.ok("diff", "a")
    assert "+one" in diff and "+two" in diff
    assert git(world.repo, "log", "-1", "--format=%s", "agentdeck/a") == "Add a"

    commit(world.repo, "mine.txt")
    world.ok("merge", "a", "--commit")
    assert [(world.repo / name).read_text() for name in ("a.txt", "b.txt")] == ["one\n", "two\n"]
    assert git(listed["worktree"], "status", "--porcelain") == ""
    assert "nothing to land" in world.run("merge", "a", "--commit").stderr

    world.ok("rm", "a")
    assert git(world.repo, "branch", "--list", "agentdeck/*") == ""
    assert [(each["repo"], each["landed"]) for each in json.loads(world.ok("trash", "--json"))] == [
        (str(world.repo), True)
    ]
    world.ok("restore", "a")
    assert git(world.repo, "branch", "--list", "agentdeck/*") and world.agent("a")["state"] == "stopped"
    world.ok("rm", "a")
    world.ok("trash", "--clear-landed")
    assert git(world.repo, "for-each-ref", "refs/agentdeck") == ""
    assert json.loads(world.ok("trash", "--json")) == []
