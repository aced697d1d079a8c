"""The options of `new`. The agents are stand-ins that print their arguments."""

import json
import os
import shlex

import pytest


@pytest.fixture(autouse=True)
def stand_ins(world, monkeypatch):
    script = (
        """#!/bin/sh\n[ "$1" = --version ] && exec echo "${VERSION-2.1.309}"\nprintf '%s\\0' "$@" > argv\n"""
    )
    for name in ("claude", "codex", "pi", "gemini"):
        world.write(f"bin/{name}", script, 0o755)
    monkeypatch.setenv("PATH", f"{world.home}/bin:{os.environ['PATH']}")


def arguments(world, name):
    world.finish(name)
    return (world.worktree(name) / "argv").read_text().split("\0")[:-1]


def test_the_dry_run_prints_the_very_command_that_then_runs(world):
    options = [
        "a",
        "--prompt",
        "it's -x",
        "--permission-mode",
        "sandbox-only",
        "--model",
        "m",
        "--effort",
        "max",
    ]
    lines = dict(line.split(maxsplit=1) for line in world.ok("new", *options, "--dry-run").splitlines())
    assert "api.anthropic.com:443" in lines["reaches"] and world.ok("ls", "--json") == "[]\n"
    world.ok("new", *options)
    assert ["claude", *arguments(world, "a")] == shlex.split(lines["command"])
    assert lines["writes"].startswith(str(world.worktree("a")))


def test_one_task_goes_to_several_agents_under_names_made_from_it(world):
    for _ in range(2):
        world.ok("new", "--agent", "codex,pi", "--prompt", "Please fix the flaky test today")
    names = [agent["name"] for agent in json.loads(world.ok("ls", "--json"))]
    assert names == [f"fix-flaky-test{number}-{agent}" for number in ("", "-2") for agent in ("codex", "pi")]
    assert arguments(world, names[1]) == ["--", "Please fix the flaky test today"]
    world.ok("new", "--prompt", "echo hi", "--", "bash")
    assert world.agent("echo-hi")["command"] == ["bash"]


def test_choices_that_do_not_fit_start_nothing(world):
    for options, message in (
        ("--permission-mode sandbox-only --sandbox none", "needs a sandbox"),
        ("--agent claude,codex --permission-mode ask", "It has: own, sandbox-only"),
        ("--effort huge", "It has: low, medium"),
        ("--agent shell --model m", "takes no model"),
        ("--model=--resume", "not the name of a model"),
    ):
        done = world.run("new", "a", *options.split())
        assert done.returncode == 1 and message in done.stderr
    assert world.ok("ls", "--json") == "[]\n" and world.run("new").returncode == 2


def test_a_version_that_is_known_to_be_unsafe_is_warned_about(world, monkeypatch):
    assert "Update" not in world.run("new", "a").stderr
    monkeypatch.setenv("VERSION", "2.1.99 (Claude Code)")
    assert "Update it to 2.1.309" in world.run("new", "b").stderr


def test_with_no_sandbox_trust_carries_over_only_where_it_was_given(world):
    world.ok("new", "a", "--agent", "gemini", "--sandbox", "none")
    world.write(".gemini/trustedFolders.json", json.dumps({str(world.repo): "TRUST_FOLDER"}))
    world.ok("new", "b", "--agent", "gemini", "--sandbox", "none")
    assert "--skip-trust" not in arguments(world, "a") and arguments(world, "b") == ["--skip-trust"]


def test_an_empty_name_is_refused_for_several_agents_too(world):
    done = world.run("new", "", "--agent", "shell,claude")
    assert done.returncode == 1 and "cannot be a name" in done.stderr


def test_the_task_comes_from_a_file_or_stdin_however_it_was_saved(world):
    (world.repo / "task.md").write_bytes("\ufeffFix the café\r\n\r\n- and test it\r\n".encode())
    world.ok("new", "--agent", "pi", "--prompt-file", "task.md")
    assert arguments(world, "fix-cafe-test") == ["--", "Fix the café\n\n- and test it"]
    lines = world.ok("new", "--agent", "pi", "--prompt-file", "-", "--dry-run", input="Piped\n").splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["writes", "reads", "reaches"]
    assert any(line.startswith("command") and line.endswith("-- Piped") for line in lines[3:])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["missing.md"], "No such file"),
        (["-"], "it is empty"),
        (["/dev/zero"], "at most 100000 bytes"),
        (["README.md", "--prompt", "x"], "either --prompt or --prompt-file"),
    ],
)
def test_a_task_file_that_will_not_do_starts_nothing(world, options, words):
    done = world.run("new", "a", "--prompt-file", *options)
    assert done.returncode and words in done.stderr and not list(world.home.glob(".local/state/*/agents/*"))
