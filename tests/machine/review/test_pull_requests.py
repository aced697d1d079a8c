"""With the real `gh` and `glab`, and remotes behind an ssh alias."""

import json

import pytest

from agentdeck.machine.review.pull_requests import NOT_ASKED_LATELY
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.review_notes import read_notes
from tests.support.forge_servers import let_time_pass
from tests.support.git_lab import outside, subjects
from tests.support.waiting import eventually
from tests.support.world import git

pytestmark = pytest.mark.full


def after_the_next_poll(world):
    def changed():
        now = world.agent("fix")["pull_request"]
        return now != before and now["problem"] != NOT_ASKED_LATELY and now

    before = world.agent("fix")["pull_request"]
    let_time_pass()
    return eventually(changed, "a change")


@pytest.mark.parametrize("forge", ["gh"], indirect=True)
def test_ls_does_not_wait_for_the_forge(world, work, forge):
    work("save a")
    world.ok("merge", "fix", "--pr")
    forge.pulls[0].checks = "passed"
    forge.answering.clear()
    let_time_pass()
    assert "#1 open, out of date;" in world.ok("ls", timeout=25)  # less than it gives the forge
    forge.answering.set()
    eventually(lambda: "#1 open, checks passed;" in world.ok("ls"))


def test_a_forks_pull_request_is_opened_followed_and_answered(world, work, forge, refused):
    outside(world.repo, "git remote add mine git@work:me/shop.git; git config remote.pushDefault mine")
    worktree = work("save a; save b")
    assert "no open pull request" in refused("feedback", "fix")
    said = world.run("merge", "fix", "--pr", "-m", "Add two\n\nWhy.\n/merge").stderr
    assert f"Pushed agentdeck/fix to mine. Pull request: {forge.url(1)}" in said
    (pull,) = forge.pulls
    assert (pull.project, pull.head, pull.base, pull.title) == ("me/shop", "agentdeck/fix", "main", "Add two")
    assert pull.body == ("Why.\n\\/merge" if forge.SIGN == "!" else "Why.\n/merge")
    assert "agentdeck" not in git(forge.repository(), "branch")

    pull.checks, pull.review, pull.log = "failed", "changes", "\x1b[31mFAILED test_total\x1b[0m"
    pull.comments = [("ann", "Rename it\u200b", False), ("bob", "Old", True), ("eve", "Spam", False)]
    shown = after_the_next_poll(world)
    wanted = {"url": forge.url(1), "state": "open", "checks": "failed", "review": "changes-requested"}
    assert shown.items() >= wanted.items()
    asked = len(forge.asked)
    assert f"{forge.SIGN}1 open, checks failed, changes requested" in world.ok("ls")
    assert "checks failed, changes requested" in world.ok("recap")
    assert len(forge.asked) == asked

    assert "Read it first" in refused("feedback", "fix", "--send")
    remarks = json.loads(world.ok("feedback", "fix", "--json"))["remarks"]
    assert [remark["text"].split("\n")[0] for remark in remarks] == [
        *("FAILED test_total", "Rename it\\u200b", "Spam")
    ]
    assert remarks[1]["heading"] == "Comment by ann on a:1"
    pull.comments.append(("eve", "Unseen", False))
    world.ok("feedback", "fix", "--send", "--skip", "3")
    (message,) = read_notes(AgentDir.for_key(list_agents().agents[0].key)).outbox
    assert "> FAILED test_total" in message
    assert "> Rename it" in message
    assert not any(word in message for word in ("Spam", "Unseen", "Old", "cleanup"))
    assert world.ok("feedback", "fix").endswith("\n\n1. Comment by eve on a:1\n   │ Unseen\n")

    outside(worktree, "save c")
    assert forge.url(1) in world.run("merge", "fix", "--pr").stderr
    assert len(forge.pulls) == 1

    forge.failing = True
    assert "rate limit" in after_the_next_poll(world)["problem"]
    forge.failing, pull.state = False, "merged"
    assert after_the_next_poll(world)["state"] == "merged"
    let_time_pass()
    asked = len(forge.asked)
    world.ok("ls")
    assert len(forge.asked) == asked


def test_pull_requests_are_continued(world, work, diff, forge, refused):
    team, fork = forge.repository(), forge.repository("stranger/shop")
    outside(
        world.repo,
        f"""git clone -q . ../other; cd ../other; save theirs; git push -q {fork} main
        git checkout -qb next HEAD~; save next; git checkout -qb topic; save topic
        git push -q {team} next topic""",
    )
    forge.open("team/shop", "topic", "next")
    forge.open("stranger/shop", "main")
    forge.open("team/shop", "next", state="merged")
    outside(world.repo, "git remote add mine git@work:me/shop.git; git config remote.pushDefault mine")
    assert "is merged" in refused("new", "--pr", "3", "--", "true")
    assert "failed" in refused("new", "--pr", "4", "--", "true")
    assert "No remote" in refused("new", "--pr", forge.url(1).replace("team", "other"), "--", "true")

    work("save a", "ours", "--pr", forge.url(1))
    assert (world.agent("ours")["branch"], world.agent("ours")["pull_request"]["number"]) == ("topic", 1)
    assert (diff("ours")["base"], diff("ours")["files"].keys()) == ("origin/next", {"a", "topic"})
    assert forge.url(1) in world.run("push", "ours").stderr
    assert subjects(team, "topic") == ["a", "topic", "next", "Start"]
    world.ok("rm", "ours")
    work("true", "again", "--branch", "topic")
    assert (diff("again")["base"], world.agent("again")["pull_request"]["number"]) == ("origin/next", 1)

    work("save b", "theirs", "--pr", "2")
    assert world.agent("theirs")["branch"] == "pr-2/main"
    assert forge.url(2) in world.run("push", "theirs").stderr
    assert subjects(fork, "main") == ["b", "theirs", "Start"]
    assert subjects(world.repo, "main") == subjects(team, "main") == ["Start"]
