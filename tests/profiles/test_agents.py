"""Each real agent CLI, pinned, against the scripted model."""

import json
import os
import signal

import pytest

from tests.support.model_server import FINISHED, GREETING, QUESTION
from tests.support.servers import Site
from tests.support.waiting import eventually


def in_full(*agents):
    return [pytest.param(agent, marks=pytest.mark.full) for agent in agents]


SLOW = in_full("gemini", "opencode")
ASKING = ("claude", "gemini", "opencode")  # Codex and pi have no prompt of their own in a sandbox
ESCAPE = "\x1b"
USAGE = {
    "claude": ("claude-opus-5-6", 1_000_000, 0.0216),
    "codex": ("mock-model", 258_400, None),
    "pi": ("mock-model", None, 0.03),
    "gemini": ("gemini-2.5-flash", None, None),
    "opencode": ("mock-model", 200_000, 0.03),
}


def start(world, agent, prompt, *options):
    mode = ["--permission-mode", "ask"] if agent in ASKING else []
    world.ok("new", "a", "--agent", agent, "--prompt", prompt, *mode, *options)


def surely(world, state):
    def look():
        agent = world.agent("a")
        return (agent["state"], agent["guessed"]) == (state, False)

    eventually(look, lambda: f"{state}, not {world.agent('a')}\n{world.screen('a')}", timeout=120)


def asked(world, text):
    """The only item of the inbox, once it says this."""
    eventually(
        lambda: text in str(world.inbox()), lambda: f"{text} in {world.inbox()}\n{world.screen('a')}", 120
    )
    (request,) = world.inbox()
    return request


def say(world, text):
    world.ok("send", "a", text, "--enter")


@pytest.mark.parametrize("agent", ["claude", "codex", "pi", *SLOW])
def test_start_wait_approve_finish_stop_resume(world, model, agent):
    world.write(".ssh/id", "")
    note = world.write("docs/note.txt", "canary\n")
    start(world, agent, "run: touch made.txt" if agent in ASKING else f"run: cp {note} made.txt")
    request = asked(world, "touch made.txt" if agent in ASKING else str(note))
    surely(world, "waiting")
    if agent in ASKING:
        assert request["kind"] == "agent" and world.run("approve", request["id"]).returncode == 1
        world.ok("send", "a", "\r")
    else:
        world.ok("approve", request["id"])
    surely(world, "done")
    assert (world.worktree("a") / "made.txt").exists()

    name, window, cost = USAGE[agent]
    usage = {"model": name, "context": 1200, "context_window": window, "tokens": 2460, "cost": cost}
    eventually(lambda: world.agent("a")["usage"] == usage, lambda: str(world.agent("a")["usage"]))

    eventually(lambda: world.agent("a")["last_answer"] == FINISHED, lambda: str(world.agent("a")))

    world.ok("stop", "a")
    assert (world.agent("a")["state"], world.agent("a")["usage"]) == ("stopped", usage)
    assert FINISHED in world.screen("a")
    assert "afresh" not in world.run("resume", "a").stderr
    surely(world, "idle")
    world.see("a", FINISHED)
    say(world, "hello")
    world.see("a", GREETING)
    assert "made.txt" in json.dumps(model.requests[-1])
    eventually(lambda: world.agent("a")["usage"]["tokens"] == 3690, lambda: str(world.agent("a")["usage"]))
    assert world.inbox() == []


@pytest.mark.parametrize("agent", [*in_full("claude"), "pi", *SLOW])
def test_the_state_follows_a_denial_a_question_escape_and_an_error(world, model, agent):
    start(world, agent, "hang")
    eventually(model.hanging.is_set, lambda: world.screen("a"), timeout=120)
    surely(world, "working")
    world.ok("send", "a", ESCAPE)
    if agent == "opencode":
        world.see("a", "again to interrupt")
        world.ok("send", "a", ESCAPE)
    surely(world, "idle")
    world.ok("send", "a", "\x15")  # some put the interrupted prompt back
    if agent in ASKING:
        for prompt, shown in (("run: touch made.txt", "touch made.txt"), ("ask", QUESTION)):
            say(world, prompt)
            asked(world, shown)
            world.ok("send", "a", ESCAPE)
            eventually(lambda: world.agent("a")["state"] in ("idle", "done"), lambda: world.screen("a"))
            assert world.inbox() == []
        assert not (world.worktree("a") / "made.txt").exists()
    say(world, "fail")
    surely(world, "error")
    assert "scripted failure" in world.agent("a")["message"]
    say(world, "hello")
    surely(world, "done")


@pytest.mark.parametrize("agent", ["claude", *in_full("codex"), *SLOW])
def test_sandbox_only_skips_the_agents_prompts_but_not_the_sandboxs(world, model, agent, monkeypatch):
    world.configure(world.config.read_text().partition("[agents.claude]")[0])
    with Site("a page") as web:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{web.port}")  # stands in for the whole web
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        task = "run: curl -so page.txt http://docs.example.test/"
        world.ok("new", "a", "--agent", agent, "--permission-mode", "sandbox-only", "--prompt", task)
        world.ok("approve", asked(world, "docs.example.test:80")["id"])
        surely(world, "done")
    assert (world.worktree("a") / "page.txt").read_text() == "a page"


@pytest.mark.parametrize("agent", ["claude", *in_full("codex", "pi")])
def test_model_and_effort_reach_the_provider_and_a_long_prompt_arrives_whole(world, model, agent):
    prompt = "- " + " ".join(f"word{number}" for number in range(300))
    name = {"claude": "claude-sonnet-5", "codex": "other-model", "pi": "mock-model"}[agent]
    world.ok("new", "a", "--agent", agent, "--model", name, "--effort", "low", f"--prompt={prompt}")
    surely(world, "done")
    body = model.requests[0][1]
    assert body["model"] == name and prompt in json.dumps(body)
    assert agent == "pi" or '"effort": "low"' in json.dumps(body)  # pi's mock model does not reason


def test_an_agent_that_never_had_a_conversation_starts_afresh_and_says_so(world, model):
    world.ok("new", "a", "--agent", "claude")
    surely(world, "idle")
    os.kill(world.agent("a")["runner_pid"], signal.SIGKILL)
    world.wait("a", "stopped")
    assert "starts afresh" in world.run("resume", "a").stderr
    surely(world, "idle")
    say(world, "hello")
    surely(world, "done")


def test_with_no_sandbox_it_resumes_its_own_conversation_among_the_users(world, model):
    for name, prompt in (("a", "run: echo first"), ("b", "run: echo second")):
        world.ok("new", name, "--agent", "pi", "--sandbox", "none", "--prompt", prompt)
        world.wait(name, "done")
        world.ok("stop", name)
    world.ok("resume", "a")
    world.see("a", "echo first")
    assert "second" not in world.screen("a")


def test_claude_code_keeps_the_users_status_line_hooks_and_skills_and_changes_no_dotfile(world, model):
    world.write(".claude/line.sh", '#!/bin/sh\ngrep -q total_cost_usd && echo "my own line"\n', 0o755)
    skill = world.write(
        "dotfiles/tidy/SKILL.md", "---\nname: tidy\ndescription: A canary skill\n---\nTidy.\n"
    )
    settings = {"statusLine": {"type": "command", "command": "~/.claude/line.sh"}}
    for script in (".claude/hooks/one", "tools/two"):
        world.write(script, '#!/bin/sh\ntouch "$(basename "$0").txt"\n', 0o755)
        hook = {"hooks": [{"type": "command", "command": f"$HOME/{script}"}]}
        settings.setdefault("hooks", {"UserPromptSubmit": []})["UserPromptSubmit"].append(hook)
    text = json.dumps(settings | {"permissions": {"defaultMode": "acceptEdits"}})
    real, link = world.write("dotfiles/settings.json", text), world.home / ".claude/settings.json"
    link.symlink_to(real)
    (world.home / ".claude/skills").mkdir()
    (world.home / ".claude/skills/tidy").symlink_to(skill.parent)
    world.write(".claude/projects/-other/talk.jsonl", "{}")
    world.configure(world.config.read_text().partition("[agents.claude]")[0])

    world.ok("new", "a", "--agent", "claude", "--prompt", "hello")
    surely(world, "done")
    world.see("a", "my own line")
    eventually(lambda: world.agent("a")["usage"]["cost"])
    assert all((world.worktree("a") / name).exists() for name in ("one.txt", "two.txt"))
    assert "A canary skill" in json.dumps(model.requests[0])
    say(world, "run: touch made.txt")  # no once-only dialog is in the way, and the user's mode holds
    world.see("a", FINISHED)
    inside = world.inside("a", "ls ~/.claude/projects; echo '{}' > ~/.claude/settings.json")
    assert inside.code == 0 and "-other" not in inside.output
    world.ok("stop", "a")
    assert (link.readlink(), real.read_text()) == (real, text)


def test_a_dialog_that_reports_nothing_shows_as_a_guess(world, model):
    world.ok("new", "a", "--agent", "claude", "--", "claude", "--dangerously-skip-permissions")
    request = world.request()
    assert "guess" in request["note"] and "Bypass Permissions" in world.screen("a")
    assert (world.agent("a")["state"], world.agent("a")["guessed"]) == ("waiting", True)
