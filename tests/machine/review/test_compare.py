"""Agents with one task: grouping them, comparing their work, and keeping one."""

import json

import pytest

from tests.support.served import Served
from tests.support.world import git, make_repo

TASK = ("--prompt", "Fix the price")


def groups(world):
    found = {}
    for agent in json.loads(world.ok("ls", "--json")):
        found.setdefault(agent["group"] or agent["name"], []).append(agent["name"])
    return list(found.values())


def test_agents_with_one_task_are_compared_and_one_is_kept(world, work):
    world.configure('worktree.check = "grep -q right price.txt"')
    work("save price.txt right; save same.txt x; echo loose > only-a.txt", "a", *TASK)
    work("save other.txt", "other", "--prompt", "Something else")
    work("echo wrong > price.txt; echo x > same.txt", "b", *TASK, "--sandbox", "none")
    rows = world.ok("ls").splitlines()[1:]
    assert [(row.split()[0], row.endswith("Fix the price")) for row in rows] == [
        ("a", True),
        ("b", True),
        ("other", False),
    ]

    patch = world.ok("diff", "b", "--against", "a")
    assert "-right\n+wrong\n" in patch and "-loose\n" in patch and "same.txt" not in patch
    table = [line.split() for line in world.ok("compare", "b", "--check").splitlines()]
    assert table[0] == ["a", "b"] and ["your", "check", "exited", "0", "exited", "1"] in table
    assert table[-1][0] == "same.txt" and table[-1][-2:] == ["the", "same"]

    world.ok("keep", "a")
    assert groups(world) == [["a"], ["other"]]
    assert "Nothing was removed" in world.run("keep", "a").stderr
    world.ok("restore", "b")
    assert (world.worktree("b") / "price.txt").read_text() == "wrong\n"


@pytest.mark.full
def test_the_same_words_on_another_commit_are_another_task(world, work):
    work("true", "a", *TASK)
    git(world.repo, "commit", "-q", "--allow-empty", "-m", "Later")
    work("true", "later", *TASK)
    work("true", "b", *TASK, "--base", "HEAD~")
    git(world.repo, "branch", "theirs", "HEAD~")
    work("true", "on-branch", *TASK, "--branch", "theirs")
    work("true", "wordless")
    work("true", "wordless-2")
    assert groups(world) == [["a", "b"], ["later"], ["on-branch"], ["wordless"], ["wordless-2"]]


@pytest.mark.full
def test_what_the_base_has_gained_is_no_difference_between_agents(world, work, diff):
    work("echo one > price.txt", "a")
    world.outside("echo new > gained.txt; git add .; git commit -qm Gained")
    work("echo two > price.txt", "b")
    assert list(diff("a", "--against", "b")["files"]) == ["price.txt"]
    assert "+one" in world.ok("diff", "a", "--against", "b")


@pytest.mark.full
def test_a_comparison_is_no_review_to_land_by(world, work):
    worktree = work("save price.txt one", "a", *TASK)
    work("save price.txt two", "b", *TASK)
    world.ok("diff", "a")
    (worktree / "unseen.txt").write_text("x")
    world.ok("diff", "a", "--against", "b")
    world.ok("compare", "a")
    world.run("merge", "a", "--commit")
    assert not (world.repo / "unseen.txt").exists()
    world.ok("diff", "a")
    world.ok("merge", "a", "--commit")
    assert (world.repo / "unseen.txt").exists()


@pytest.mark.full
def test_what_cannot_be_compared_is_refused(world, work):
    work("true", "a")
    work("true", "far", cwd=make_repo(world.home / "elsewhere"))
    for arguments, words in {
        "diff a --against a": "with itself",
        "diff a --against far": "different repositories",
        "diff a --against far --checkpoint 0": "goes with none",
        "diff a --against nobody": "There is no agent",
        "compare a": "No other agent has the task",
    }.items():
        done = world.run(*arguments.split())
        assert done.returncode and words in done.stderr


@pytest.mark.full
def test_each_repository_of_a_task_is_compared(world, work, diff):
    library = make_repo(world.repo.parent / "lib")
    work("echo one > ../lib/tax.txt", "a", "--with", library)
    work("echo two > ../lib/tax.txt", "b", "--with", library)
    work("true", "alone")
    assert "-two\n+one\n" in world.ok("diff", "a", "--against", "b")
    assert diff("a", "--against", "alone")["files"]["tax.txt"]["repo"] == str(library)
    assert "Only a works on ../lib/" in world.run("diff", "alone", "--against", "a").stderr


@pytest.mark.full
def test_comparing_works_through_a_pipe(world, work):
    work("echo one > price.txt", "a", *TASK)
    work("echo two > price.txt", "b", *TASK)
    with Served(world) as served:
        assert "-two\n+one\n" in served.ok("diff", "a", "--against", "b")
        served.ok("keep", "b")
    assert groups(world) == [["b"]]


@pytest.mark.full
def test_work_in_a_submodule_is_compared(world, work):
    library = make_repo(world.home / "src/library")
    git(world.repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    git(world.repo, "commit", "-qm", "Use the library")
    work("echo one > vendor/README.md", "a")
    work("cd vendor; echo two > README.md; git commit -qam Two; cd ..; git commit -qam Bump", "b")
    assert "-two\n+one\n" in world.ok("diff", "a", "--against", "b")
    files = json.loads(world.ok("diff", "a", "--against", "b", "--json"))["files"]
    assert {each["path"]: each["risk"] for each in files} == {"vendor": None, "vendor/README.md": None}
