"""Agents that run on another machine, from a repository of this one, over a real sshd."""

import json
import os

import pytest

from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.review import Comment
from agentdeck.client.fleet import Fleet
from agentdeck.link import calls
from agentdeck.machine.local import LocalMachine
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import git, make_repo

COMMIT = "echo one >a.txt; git add a.txt; git commit -qm 'Add a'"


def start(world, name, script, *options):
    world.new(name, script, "--on", "big", *options)
    return world.finish(f"{name}@big")


def commit(repo, name, text="text\n"):
    (repo / name).write_text(text)
    git(repo, "add", name)
    git(repo, "commit", "-qm", f"Change {name}")
    return git(repo, "rev-parse", "HEAD")


@pytest.mark.full
def test_hooks_and_the_check_and_checkpoints(world, other):
    commit(world.repo, ".gitignore", "node_modules\n")
    tool = "#!/bin/sh\n! grep -q bad a.txt || { echo a.txt is bad; exit 1; }\n"
    world.write(world.repo / "node_modules/lint", tool, 0o755)
    world.write(world.repo / ".git/hooks/pre-commit", "#!/bin/sh\nexec node_modules/lint\n", 0o755)
    world.configure(
        '[worktree]\ncheck = "cat mine.txt a.txt; echo $HOME"\n[sandbox.files]\nread = ["~/notes"]\n'
    )
    said = world.run("new", "a", "--on", "big", "--", "sh", "-c", "echo bad >a.txt; exec cat").stderr
    for stays in ("ignored files (node_modules/)", "your git hooks", "sandbox.files.read"):
        assert stays in said
    eventually(lambda: "+bad" in world.run("diff", "a").stdout)
    assert "a.txt is bad" in world.run("merge", "a", "--commit").stderr

    world.ok("shell", "a", "--", "sh", "-c", "echo good >a.txt")
    git(world.repo, "config", "core.hooksPath", "/dev/null")
    commit(world.repo, "mine.txt", "the user's\n")
    git(world.repo, "config", "--unset", "core.hooksPath")
    evidence = json.loads(world.ok("evidence", "a", "--check", "--json"))
    assert f"the user's\\ngood\\n{other.home}" in json.dumps(evidence).replace("\\r", "")
    world.ok("stop", "a")
    last = json.loads(world.ok("checkpoints", "a", "--json"))[-1]["number"]
    assert "+good" in world.ok("diff", "a", "--checkpoint", last)
    world.ok("rollback", "a", 0)
    assert world.ok("diff", "a") == ""
    world.ok("rollback", "a", last)
    world.ok("diff", "a")
    assert "check" not in world.run("merge", "a", "--commit").stderr
    assert (world.repo / "a.txt").read_text() == "good\n"


@pytest.mark.full
def test_namesakes_are_compared_and_only_what_is_new_is_sent(world, other):
    commit(world.repo, "large", os.urandom(300_000).hex())
    start(world, "a", "echo there >a.txt")
    world.new("a", "echo here >a.txt")
    world.finish("a@local")
    assert {each["branch"] for each in json.loads(world.ok("ls", "--json"))} == {
        "agentdeck/a",
        "agentdeck/a@local",
    }
    assert "-here\n+there" in world.ok("diff", "a@big", "--against", "a@local")
    assert "a@big" in world.ok("compare", "a@big", "a@local")

    commit(world.repo, "small")
    before = other.carried
    assert start(world, "b", "ls").split() == ["README.md", "large", "small"]
    assert "there" in start(world, "c", "cat a.txt", "--after", "a")
    assert other.carried - before < 150_000 < before
    assert "already has an agent a on big" in world.run("new", "a", "--on", "big", "--", "true").stderr


@pytest.mark.full
@pytest.mark.parametrize("forge", ["gh"], indirect=True)
def test_a_pull_request_is_opened_from_here(world, other, forge):
    start(world, "a", COMMIT)
    assert forge.url(1) in world.run("merge", "a", "--pr").stderr
    assert git(forge.repository(), "log", "-1", "--format=%s", "agentdeck/a") == "Add a"
    assert world.agent("a")["pull_request"]["url"] == forge.url(1)
    forge.pulls[0].comments = [("ann", "Rename it", False)]
    assert "Rename it" in world.ok("feedback", "a")
    world.ok("feedback", "a", "--send")
    (notes,) = other.home.glob(".local/state/agentdeck/agents/*/review.json")
    assert "Rename it" in notes.read_text()

    tip = git(world.repo, "rev-parse", "agentdeck/a")
    world.ok("rm", "a")
    assert "unlanded changes to a.txt" in world.ok("trash")
    git(world.repo, "merge", "-q", tip)  # as a pull would, once the forge has merged it
    assert "landed, expires in" in world.ok("trash")


@pytest.mark.full
def test_saved_work_outlasts_the_machine(world, other):
    git(world.repo, "branch", "feature")
    start(world, "a", f"{COMMIT}; echo two >b.txt", "--branch", "feature")
    start(world, "b", "echo three >c.txt")
    world.ok("rm", "b")
    world.ok("diff", "a")
    assert git(world.repo, "log", "-1", "--format=%s", "feature") == "Add a"
    other.is_down = True
    shown = world.run("diff", "a")
    assert "+two" in shown.stdout and "This is its work as it was" in shown.stderr
    assert world.run("rm", "a").returncode

    world.ok("machine", "rm", "big")
    world.ok("merge", "a", "--commit", "--into", "main")
    world.ok("rm", "a")
    assert (world.repo / "b.txt").exists() and git(world.repo, "branch", "--list", "feature")
    (saved,) = git(world.repo, "for-each-ref", "--format=%(refname)", "refs/agentdeck/b/*/saved/work").split()
    assert git(world.repo, "show", f"{saved}:c.txt") == "three"
    assert "unlanded changes to c.txt" in world.run("trash", "--delete", "b").stderr
    assert "the saved work of b@big" in world.run("restore", "b").stderr
    nowhere = world.run("path", "b")
    assert nowhere.returncode and not nowhere.stdout and "no worktree" in nowhere.stderr
    assert "+three" in world.ok("diff", "b")


@pytest.mark.full
def test_a_shallow_clone_and_a_subdirectory(world, other):
    (world.repo / "web").mkdir()
    commit(world.repo, "web/page")
    git(world.home, "clone", "-q", "--depth=1", f"file://{world.repo}", "clone")
    world.repo = world.home / "clone/web"
    assert "page\n1" in start(world, "a", f"ls; git rev-list --count HEAD; {COMMIT}")
    world.ok("merge", "a")
    assert (world.repo / "a.txt").exists()


@pytest.mark.full
def test_the_form_starts_an_agent_there_and_its_card_is_answered_there(world, other):
    commit(world.repo, "requirements.txt", "requests\n")
    world.configure('default_agent = "shell"\n')
    other.flowing.clear()
    with Tmux.dashboard(world, size=(150, 44)) as tmux:
        tmux.command("c")
        tmux.type("echo hello >a.txt")
        tmux.see("Machine", "branch")
        tmux.press("Tab", "Tab", "Tab", "Right")
        tmux.see("big, with its own agents", "Keys")
        tmux.press("Enter")
        tmux.see("Connecting to big")
        other.flowing.set()
        (card,) = eventually(world.cards, tmux.screen)
        eventually(lambda: "+hello" in world.run("diff", card["name"]).stdout)
        tmux.command("i")
        tmux.see("asks for the set-up of ~/src/shop")
    assert str(world.repo) in world.ok("inbox")
    world.ok("approve", card["id"])
    assert not (world.config.parent / "projects").exists()
    assert any(
        "pypi.org" in path.read_text() for path in other.home.glob(".config/agentdeck/projects/*.toml")
    )


def add_submodule(repo, library, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "--name", f"the/{path}", library, path)
    git(repo, "commit", "-qm", f"Add {path}")


@pytest.mark.full
def test_submodules_go_along_and_the_work_in_them_comes_back(world, other):
    library, inner = (make_repo(world.home / name) for name in ("library", "inner"))
    commit(inner, "deep.txt", "deep\n")
    add_submodule(library, inner, "inner")
    add_submodule(world.repo, library, "vendor")
    git(world.repo, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    vendor = world.repo / "vendor"
    world.configure('[worktree]\ncheck = "cat vendor/a.txt vendor/inner/loose.txt"\n')
    script = f"cd vendor; cp inner/deep.txt inner/loose.txt; {COMMIT}; cd ..; git commit -qm Move vendor"
    start(world, "a", script)
    shown = world.ok("diff", "a")
    assert "vendor/a.txt" in shown and "vendor/inner/loose.txt" in shown and "+deep" in shown
    assert git(vendor, "log", "-1", "--format=%s", "agentdeck/a") == "Add a"
    assert "vendor/inner" in world.run("merge", "a").stderr
    checked = world.run("evidence", "a", "--check")
    assert "one\ndeep" in checked.stdout + checked.stderr
    world.ok("merge", "a", "--committed-only")
    assert git(world.repo, "rev-parse", "HEAD:vendor") == git(vendor, "rev-parse", "agentdeck/a")

    world.ok("rm", "a")
    saved = git(vendor / "inner", "for-each-ref", "--format=%(objectname)", "refs/agentdeck/a/*/saved/work")
    assert git(vendor / "inner", "show", f"{saved}:loose.txt") == "deep"
    restored, path = world.run("restore", "a"), world.run("path", "a")
    assert f"worktree {path.stdout.strip()} on big." in restored.stderr and "is on big" in path.stderr
    assert "+deep" in world.ok("diff", "a")


def test_what_cannot_go_along_is_refused(world, mock_machine):
    far = mock_machine()
    assert "only one repository" in world.run("new", "a", "--on", "big", "--with", "..", "--", "true").stderr
    git(world.repo, "config", "filter.crypt.clean", "cat")
    commit(world.repo, ".gitattributes", "*.key filter=crypt\n")
    assert "filter crypt" in world.run("new", "a", "--on", "big", "--", "true").stderr
    assert not far.called and git(world.repo, "branch", "--list", "agentdeck/*") == ""


@pytest.mark.full
def test_a_comment_whose_receipt_is_lost_arrives_once(world, other, monkeypatch):
    start(world, "a", COMMIT)
    fleet, call = Fleet(LocalMachine()), calls.call
    (agent,) = fleet.list_agents().agents

    def lose_the_receipt(channel, method, **named):
        result = call(channel, method, **named)
        if method == "queue_message":
            raise Problem(ErrorCode.UNREACHABLE, "The connection was lost.").as_error()
        return result

    def send():
        fleet.replace_comment(agent, None, Comment(path="a.txt", line=1, quote="one", text="Why?"))
        fleet.send_comments(agent)

    def send_cut_off():
        with monkeypatch.context() as patch, pytest.raises(UserError, match="The message is kept"):
            patch.setattr(calls, "call", lose_the_receipt)
            send()

    send_cut_off()
    fleet.review(agent)
    assert not fleet.notes(agent).outbox
    assert fleet.take_back_messages(agent).count("Why?") == 1

    send_cut_off()
    assert fleet.take_back_messages(agent).count("Why?") == 1
    send()
    send()  # the same words again are another message
    assert fleet.take_back_messages(agent).count("Why?") == 2
