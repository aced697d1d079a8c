"""The main job, from the dashboard in a real terminal, with the real agents."""

import json
import os
import signal

import pytest

from tests.support.model_server import FINISHED
from tests.support.real_agents import API_KEY
from tests.support.servers import Site
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import AGENTDECK, git, is_running, pids_running


def start_from_form(tmux, name, task, key_to_agent):
    tmux.command("c")
    tmux.see("Task")
    tmux.type(task)
    tmux.press("Tab", "C-u")
    tmux.type(name)
    tmux.press("Tab", key_to_agent, "Enter")
    tmux.see(f"agentdeck/{name}")


def states(world):
    return {name: world.agent(name)["state"] for name in ("refunds", "search")}


def test_two_agents_a_held_connection_a_detach_and_a_commit(world, model, monkeypatch):
    with Site("the refund rules") as web:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{web.port}")  # stands in for the whole web
        fetch = "curl -so rules.txt http://docs.example.test/rules && git add . && git commit -m Rules"
        with Tmux.dashboard(world, size=(170, 50)) as tmux:
            start_from_form(tmux, "search", f"run: {fetch}", "Right")
            held = world.request()
            assert (held["name"], held["target"]) == ("search", "docs.example.test:80")
            assert (held["chain"][0], held["chain"][-1]) == ("codex", "curl")
            tmux.command("%")
            start_from_form(
                tmux, "refunds", "run: touch refunds.py && git add . && git commit -m Refunds", "Left"
            )
            tmux.see("Claude Code v", "OpenAI Codex", "Do you want to proceed?", "2 waiting")
            tmux.command("t")
            tmux.see("Trace")

            tmux.command("a")  # Codex has waited longer
            tmux.see("docs.example.test:80", "curl")
            tmux.press("y")
            world.wait("search", "done")
            assert len(web.heads) == 1
            tmux.see("1 waiting")
            tmux.command("a")  # then Claude Code's own prompt, which is answered in its pane
            tmux.press("Enter")
            world.wait("refunds", "done")
            tmux.see(FINISHED)

            for name in ("refunds", "search"):
                world.ok("send", name, "hang", "--enter")
                world.wait(name, "working")
            tmux.command("d")
            assert tmux.wait_for_exit() == 0

        assert states(world) == {"refunds": "working", "search": "working"}
        with Tmux.dashboard(world, size=(170, 50)) as tmux:
            tmux.see("refunds", "search", "working", "esc to interrupt")
            dashboard = int(tmux.ask("pane_pid"))
            os.kill(dashboard, signal.SIGKILL)
            eventually(lambda: not is_running(dashboard))
        assert states(world) == {"refunds": "working", "search": "working"}

    for name, subject in (("search", "Rules"), ("refunds", "Refunds")):
        eventually(lambda: git(world.repo, "log", "-1", "--format=%s", f"agentdeck/{name}") == subject)  # noqa: B023
    assert git(world.repo, "show", "agentdeck/search:rules.txt") == "the refund rules"
    assert git(world.repo, "log", "--format=%s", "main") == "Start"
    assert API_KEY not in world.ok("trace", "refunds") + world.ok("trace", "search")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_starts_unprompted_and_its_state_follows_escape_and_errors(world, model, agent):
    world.write(".ssh/id", "")
    world.write(".config/dconf/user", "")
    world.ok("new", "a", "--agent", agent, "--prompt", "hang")
    eventually(model.hanging.is_set, lambda: world.screen("a"))
    eventually(lambda: [(found := world.agent("a"))["state"], found["guessed"]] == ["working", False])
    assert world.inbox() == []
    world.ok("send", "a", "\x1b")
    world.wait("a", "idle")
    world.ok("send", "a", "\x15")  # Claude Code puts the interrupted prompt back
    world.ok("send", "a", "fail", "--enter")
    world.wait("a", "error")


def test_claude_codes_own_read_tool_is_held_and_goes_on(world, model):
    note = world.write("docs/note.txt", "canary\n")
    world.write(".claude/settings.json", '{"permissions": {"allow": ["Read", "Write"]}}')
    world.ok("new", "a", "--agent", "claude", "--prompt", f'run: Read {{"file_path": "{note}"}}')
    written = note.with_name("new.txt")
    for kind, target, follow_up in (
        ("read", note, f'run: Write {{"file_path": "{written}", "content": "made"}}'),
        ("write", note.parent, "hello"),
    ):
        request = world.request()
        assert (request["kind"], request["target"], request["chain"]) == (kind, str(target), ["claude"])
        world.ok("approve", request["id"])
        world.wait("a", "done")
        world.ok("send", "a", follow_up, "--enter")
    assert written.read_text() == "made"


def test_an_existing_login_works_inside(world, model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    tokens = {"accessToken": "sk-ant-oat01-stored", "refreshToken": "sk-ant-ort01-stored"}
    login = json.dumps({"claudeAiOauth": {**tokens, "expiresAt": 10**14, "scopes": ["user:inference"]}})
    world.write(".claude/.credentials.json", login, 0o600)
    world.ok("new", "a", "--agent", "claude", "--prompt", "hello")
    world.wait("a", "done")
    assert "Bearer sk-ant-oat01-stored" in model.authorizations


@pytest.mark.parametrize("ending", ["detach", "kill"])
def test_the_demo_shows_prompts_and_clears_up(world, monkeypatch, ending):
    scratch = world.write("scratch/kept", "").parent
    monkeypatch.setenv("TMPDIR", str(scratch))
    with Tmux([*AGENTDECK, "demo"], world.home, size=(150, 44)) as tmux:
        tmux.see("scripted", "reach docs.example", "approve Bash")
        tmux.command("a")
        tmux.see("docs.example.test:80")
        tmux.press("y")
        tmux.see("allowed docs.example.test:80")
        tmux.command("1")
        tmux.see("the very same connection")
        assert pids_running(f"{scratch}/agentdeck-demo") and world.ok("ls", "--json") == "[]\n"
        if ending == "detach":
            tmux.command("d")
            assert tmux.wait_for_exit() == 0
        else:
            os.kill(int(tmux.ask("pane_pid")), signal.SIGKILL)
    eventually(lambda: [path.name for path in scratch.iterdir()] == ["kept"], "the demo's files to go")
    eventually(lambda: not pids_running(f"{scratch}/agentdeck-demo"))
