import json
import os
import shlex
import subprocess

import pytest

from agentdeck.cli.group import COMMANDS
from agentdeck.machine.names import COMMAND_NAMES
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, git, make_repo

REPORT = r"report() { printf '\033]7501;state=%s\007' $1; }; "


def leftovers(world):
    places = [world.home / ".local/state/agentdeck/agents", world.home / ".local/share/agentdeck/worktrees"]
    files = [path.name for place in places for path in place.glob("*") if not path.name.startswith(".")]
    return files + git(world.repo, "for-each-ref", "refs/heads/agentdeck", "refs/agentdeck").splitlines()


def test_an_agent_is_listed_typed_into_read_and_outlived_by_its_screen(world):
    world.new("greeter", "echo ready; read name; echo hello $name; exit 3")
    agent = world.agent("greeter")
    assert {key: agent[key] for key in ("repo", "branch", "agent", "sandbox", "exit_code", "ports")} == {
        "repo": str(world.repo),
        "branch": "agentdeck/greeter",
        "agent": None,
        "sandbox": "bwrap",
        "exit_code": None,
        "ports": [],
    }
    assert agent["worktree"] in git(world.repo, "worktree", "list")
    world.wait("greeter", "idle")
    assert world.agent("greeter")["guessed"] is True
    world.ok("send", "greeter", "wörld", "--enter")
    assert "hello wörld" in world.finish("greeter")
    assert (world.agent("greeter")["exit_code"], world.agent("greeter")["runner_pid"]) == (3, None)
    assert "not running" in world.run("send", "greeter", "x").stderr


def test_reports_give_an_exact_state_and_enter_clears_done(world):
    world.new(
        "a", REPORT + "report blocked:kind=question; read; report working; report done; read; sleep 600"
    )
    request = world.request()
    assert (request["name"], request["kind"]) == ("a", "agent")
    assert (world.agent("a")["state"], world.agent("a")["guessed"]) == ("waiting", False)
    refused = world.run("approve", request["id"])
    assert refused.returncode == 1 and "own prompt" in refused.stderr
    world.ok("send", "a", "", "--enter")
    world.wait("a", "done")
    assert world.inbox() == []
    world.ok("send", "a", "", "--enter")
    timed_out = world.run("wait", "a", "--for", "done", "--timeout", "0.2")
    assert timed_out.returncode == 1 and "still idle" in timed_out.stderr


def test_a_shell_works_exactly_while_it_runs_a_job(world):
    world.ok("new", "sh", "--agent", "shell", "--prompt", "sleep 600")
    eventually(lambda: ["sleep", "600"] in [line.get("argv") for line in world.trace("sh")])
    world.wait("sh", "working")
    assert world.agent("sh")["guessed"] is False
    world.ok("send", "sh", "\x03")
    world.wait("sh", "idle")
    assert world.agent("sh")["guessed"] is False


def test_wait_fails_at_once_when_the_agent_ends_otherwise(world):
    world.new("a", "kill -KILL $$")
    done = world.run("wait", "a", "--for", "done")
    assert done.returncode == 1 and "exited (status 137)" in done.stderr


def test_a_name_means_the_current_repository_first(world):
    other = make_repo(world.home / "src/web")
    world.new("a", "echo in shop")
    world.ok("new", "a", "--", "echo", "in web", cwd=other)
    assert "in shop" in world.finish("a")
    assert "in web" in world.finish("web/a")
    ambiguous = world.run("screen", "a", cwd=world.home)
    assert ambiguous.returncode == 1 and "shop/a, web/a" in ambiguous.stderr


def test_no_sandbox_is_marked(world):
    started = world.run("new", "a", "--sandbox", "none", "--", "sleep", "600")
    assert "NO SANDBOX" in started.stderr
    assert "UNSANDBOXED" in world.ok("ls")


def test_a_dry_run_changes_nothing(world):
    assert "echo 'a b'" in world.ok("new", "a", "--dry-run", "--", "echo", "a b")
    assert leftovers(world) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a_b", "--", "true"], "letters, digits and hyphens"),
        (["x" * 41, "--", "true"], "at most 40"),
        (["inbox", "--", "true"], "is a command"),
        (["a", "--", "no-such-program"], '"no-such-program" was not found'),
        (["a", "--", "./no-such-script"], "Cannot run ./no-such-script"),
        (["a", "--", "./README.md"], "Permission denied"),
        (["a"], "npm install -g @anthropic-ai/claude-code"),
        (["a", "--agent", "claud"], "Did you mean claude?"),
        (["a", "--base", "nowhere", "--", "true"], "'nowhere' is not a branch"),
        (["a", "--prompt", "x" * 100_001, "--", "true"], "The prompt is over"),
        (["a", "--", "echo", "\udcff"], "not UTF-8"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_start_says_why_and_leaves_nothing(world, monkeypatch, arguments, words):
    monkeypatch.setenv("PATH", str(path_without_agents(world)))
    done = world.run("new", *arguments)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert leftovers(world) == []


def path_without_agents(world):
    directory = world.home / "only"
    directory.mkdir()
    for name in ("git", "bwrap", "true", "echo", "chmod"):
        (directory / name).symlink_to(f"/usr/bin/{name}")
    return directory


def test_no_repository_and_no_commit(world):
    empty = world.home / "empty"
    empty.mkdir()
    assert "not in a git repository" in world.run("new", "a", "--", "true", cwd=empty).stderr
    git(empty, "init", "-q")
    done = world.run("new", "a", "--", "true", cwd=empty)
    assert done.returncode == 1 and "no commit" in done.stderr and len(done.stderr.splitlines()) == 1
    assert leftovers(world) == []


def test_a_taken_name_leaves_its_owner_alone(world):
    world.idle("a")
    done = world.run("new", "a", "--", "true")
    assert done.returncode == 1 and "already has an agent a" in done.stderr
    assert world.inside("a", "cat README.md").output == "hello\n"


def test_a_broken_configuration_is_named_with_line_and_nearest_key(world):
    world.configure("[sandbox]\n\nnetsed = true\n")
    done = world.run("new", "a", "--", "true")
    assert done.returncode == 1 and all(word in done.stderr for word in (str(world.config), "3", "nested"))
    assert leftovers(world) == []


@pytest.mark.parametrize(
    "complaint",
    ["setting up uid map: Permission denied", "loopback: Failed RTM_NEWADDR: Operation not permitted"],
)
def test_apparmor_is_named_and_nothing_runs_unsandboxed(world, monkeypatch, complaint):
    world.write("fake/bwrap", f"#!/bin/sh\necho 'bwrap: {complaint}' >&2\nexit 1\n", 0o755)
    monkeypatch.setenv("PATH", f"{world.home}/fake:{os.environ['PATH']}")
    canary = world.home / "ran"
    done = world.run("new", "a", "--", "touch", canary)
    assert done.returncode == 1 and "AppArmor" in done.stderr and "userns," in done.stderr
    assert not canary.exists() and leftovers(world) == []
    world.ok("new", "a", "--sandbox", "none", "--", "touch", canary)
    eventually(canary.exists)


@pytest.mark.parametrize(
    "arguments", [["wait", "a", "--for", "asleep"], ["new"], ["allow", "a"], ["ls", "-x"]]
)
def test_wrong_usage_exits_2(world, arguments):
    assert world.run(*arguments).returncode == 2


def test_what_an_agent_names_is_printed_as_text(world):
    world.write("docs/\x1b]0;x\x07\x9b", "")
    world.new("a", r"cat ~/docs/$'\e]0;x\a\u009b'")
    world.request()
    eventually(lambda: len(world.trace("a")) == 3)
    for arguments in (["inbox"], ["inbox", "--json"], ["trace", "a"], ["trace", "a", "--json"]):
        output = world.ok(*arguments)
        assert "]0;x" in output and not {"\x1b", "\x07", "\x9b"} & set(output)


def test_one_damaged_record_hides_no_other_agent(world):
    world.new("a", "true")
    world.new("b", "true")
    world.finish("a")
    next(world.home.glob(".local/state/agentdeck/agents/*.a/agent.json")).write_text("{")
    done = world.run("ls", "--json")
    assert [agent["name"] for agent in json.loads(done.stdout)] == ["b"] and "is damaged" in done.stderr


def test_a_project_file_counts_only_while_trusted(world):
    project = world.write(world.repo / ".agentdeck.toml", '[agents.mine]\ncommand = ["echo", "mine"]\n')
    assert world.run("new", "a", "--agent", "mine").returncode == 1
    world.ok("trust")
    world.ok("new", "a", "--agent", "mine")
    assert "mine" in world.finish("a")
    project.write_text(project.read_text() + "# changed\n")
    assert "agentdeck trust" in world.run("new", "b", "--", "true").stderr


def test_the_dashboard_needs_a_terminal(world):
    done = subprocess.run(AGENTDECK, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 1 and "needs a terminal" in done.stderr


def test_every_command_has_help_and_a_reserved_name(world):
    assert COMMANDS.keys() <= COMMAND_NAMES
    assert all(f"  {command} " in world_help for world_help in [world.ok("--help")] for command in COMMANDS)


def test_closed_or_full_streams_and_odd_bytes_do_no_harm(world):
    command = shlex.join(AGENTDECK)
    assert world.outside(f"{command} new a -- sleep 600 <&- >&- 2>&-").code == 0
    assert world.agent("a")["runner_pid"]
    for arguments, words in (
        ("ls --json >/dev/full", "No space left"),
        (r"shell a -- echo $'\xff'", "not UTF-8"),
    ):
        done = world.outside(f"{command} {arguments}")
        assert done.code == 1 and words in done.output and "Traceback" not in done.output
