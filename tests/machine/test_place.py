"""What the checkout's path carries over to an agent, and where an agent gets another path."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.git_lab import outside
from tests.support.waiting import eventually
from tests.support.world import git


@pytest.fixture
def editable(world, monkeypatch):
    """An active virtualenv, in which the checkout's package is installed as editable."""
    outside(world.repo, "save src/shop.py 'print(\"the user\")'")
    venv = world.repo / ".venv"
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv], check=True)
    world.write(next(venv.glob("lib/*/site-packages")) / "shop.pth", f"{world.repo}/src\n")
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    return venv


def resumes(world):
    eventually(lambda: world.agent("a")["state"] == "done", lambda: f"{world.inbox()}{world.screen('a')}", 60)
    world.ok("stop", "a")
    assert "afresh" not in world.run("resume", "a").stderr
    world.see("a", "hello, first")
    assert not [item for item in world.inbox() if item["kind"] != "set-up"]


def test_an_editable_install_imports_the_agents_code(world, editable):
    command = "python -Bc 'import shop'"
    world.configure(f'[worktree]\ncheck = "{command}"')
    world.write(world.repo / ".git/hooks/pre-commit", f"#!/bin/sh\n{command}\n", 0o755)
    world.idle("a")
    script = f"echo 'exit(\"the agent\")' >src/shop.py; echo $VIRTUAL_ENV; {command}"
    assert world.inside("a", script) == (1, f"{editable}\nthe agent\n", [])
    check = world.run("evidence", "a", "--check")
    assert check.returncode == 1 and "the agent\n" in check.stderr
    assert world.outside("git commit -qam Broken", world.worktree("a")).output == "the agent\n"


def test_with_no_sandbox_the_checkouts_virtualenv_is_left_out(world, editable):
    script = 'echo "$PWD" "$VIRTUAL_ENV" "$PATH" >../seen'
    done = world.run("new", "a", "--sandbox", "none", "--", "sh", "-c", script, cwd=world.repo / "src")
    assert "would run your checkout's code" in done.stderr
    world.finish("a")
    worktree = world.worktree("a")
    assert (worktree / "seen").read_text() == f"{worktree}/src  /usr/local/bin:/usr/bin:/bin\n"
    assert not (worktree / ".venv").exists()


@pytest.mark.full
def test_each_kind_of_checkout_gets_a_path_that_works(world):
    git(world.repo, "worktree", "add", "-q", "../linked")
    git(world.repo, "clone", "-q", "--bare", ".", "../bare.git")
    outside(world.home, "git init -q; save .dotfile")
    linked, bare = world.home / "src/linked", world.home / "src/bare.git"
    for name, start in (("linked", linked), ("bare", bare), ("dotfiles", world.home)):
        world.ok("new", name, "--", "sleep", "600", cwd=start)
        expected = linked if start == linked else world.worktree(name)
        assert world.inside(name, "git rev-parse --show-toplevel").output == f"{expected}\n"
    world.ok("new", "from-an-agent", "--", "sleep", "600", cwd=world.worktree("linked"))
    assert world.inside("from-an-agent", "pwd").output == f"{world.repo}\n"


@pytest.mark.full
def test_an_envrc_that_the_user_allowed_is_allowed(world):
    outside(world.repo, "save .envrc 'export MODE=dev'; direnv allow")
    world.idle("a")
    assert world.inside("a", "direnv exec . printenv MODE 2>/dev/null").output == "dev\n"


@pytest.mark.full
@pytest.mark.parametrize("agent", ["claude", "codex", "pi"])
def test_a_real_agent_is_trusted_in_a_subdirectory_and_resumes_there(world, model, agent):
    outside(world.repo, "save packages/api/a")
    for name in ("CLAUDE.md", "AGENTS.md"):
        world.write(f"src/{name}", "Rules from above.\n")
    options = ("--agent", agent, "--prompt", "hello, first")
    world.ok("new", "a", *options, cwd=world.repo / "packages/api")
    resumes(world)
    assert f"{world.repo}/packages/api" in json.dumps(model.requests)
    assert agent not in ("claude", "pi") or "Rules from above" in json.dumps(model.requests)


@pytest.mark.full
def test_an_agent_of_an_earlier_release_keeps_its_path_and_its_conversation(world, model):
    world.ok("new", "a", "--agent", "claude")
    world.ok("stop", "a")
    (path,) = world.home.glob(".local/state/agentdeck/agents/*.a/agent.json")
    document = json.loads(path.read_text())
    for field in ("checkout", "at_checkout", "subdirectory"):
        del document["data"][field]
    document["data"]["prompt"] = "hello, first"
    path.write_text(json.dumps(document))
    subprocess.run(["rm", "-rf", path.with_name("sandbox")], check=True)
    world.ok("resume", "a")
    resumes(world)
    assert world.inside("a", "pwd").output == f"{world.worktree('a')}\n"
