"""Copilot CLI and Qwen Code, pinned, against the scripted model. And a login through a browser."""

import json
import re
import urllib.request
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.profiles.test_agents import ESCAPE, asked, say, surely
from tests.support.model_server import FINISHED, GREETING
from tests.support.providers import standing_in
from tests.support.real_agents import API_KEY
from tests.support.waiting import eventually

pytestmark = pytest.mark.full
BOTH = pytest.mark.parametrize("agent", ["copilot", "qwen"])


@pytest.fixture
def providers(world, model, monkeypatch):
    """The real hosts, played on loopback."""
    with standing_in(world) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        world.configure("")
        yield server


@BOTH
def test_a_message_arrives_as_soon_as_it_is_ready(world, model, agent):
    world.ok("new", "a", "--agent", agent)
    eventually(lambda: (shown := world.agent("a"))["state"] == "idle" and not shown["guessed"], timeout=90)
    world.ok("send", "a", "hello", "--enter")
    world.see("a", GREETING)


@BOTH
def test_ask_approve_finish_resume_interrupt_and_fail(world, model, agent):
    mode = ["--permission-mode", "ask"] if agent == "qwen" else []
    world.ok("new", "a", "--agent", agent, "--prompt", "run: env > made.txt", *mode)
    assert asked(world, "made.txt")["kind"] == "agent"
    world.ok("send", "a", "\r")
    surely(world, "done")
    assert "HOME=" in (variables := (world.worktree("a") / "made.txt").read_text())
    assert API_KEY not in variables and set(model.authorizations) == {f"Bearer {API_KEY}"}
    eventually(lambda: world.agent("a")["usage"]["tokens"] == 2460, lambda: str(world.agent("a")["usage"]))

    world.ok("stop", "a")
    assert "afresh" not in world.run("resume", "a").stderr
    surely(world, "idle")
    world.see("a", FINISHED)
    say(world, "fail")
    surely(world, "error")
    assert "scripted failure" in world.agent("a")["message"]
    say(world, "hello")
    world.see("a", GREETING)
    assert "made.txt" in json.dumps(model.requests[-1])
    surely(world, "done")
    say(world, "hang")
    eventually(model.hanging.is_set)
    surely(world, "working")
    world.ok("send", "a", "\x03" if agent == "copilot" else ESCAPE)
    surely(world, "idle")
    assert world.inbox() == [] == world.cards()


@BOTH
def test_sandbox_only_leaves_the_asking_to_the_sandbox_and_instructions_arrive(world, model, agent):
    note = world.write("docs/note.txt", "canary\n")
    own = {"copilot": ".copilot/copilot-instructions.md", "qwen": ".qwen/QWEN.md"}[agent]
    world.write(own, "Always rhyme.\n")
    task = f"run: cp {note} made.txt"
    world.ok("new", "a", "--agent", agent, "--permission-mode", "sandbox-only", "--prompt", task)
    request = asked(world, str(note))
    assert request["kind"] == "read"
    world.ok("approve", request["id"])
    surely(world, "done")
    assert (world.worktree("a") / "made.txt").read_text() == "canary\n"
    assert "Always rhyme." in json.dumps(model.requests[0])


@pytest.mark.parametrize("table", ["authTokens", "copilotTokens", None])
def test_copilots_own_token_reaches_github_and_stays_outside(world, providers, monkeypatch, table):
    token, user = "gho_" + "Canary0123456789" * 2 + "abcd", {"host": "https://github.com", "login": "me"}
    for name in ("COPILOT_PROVIDER_BASE_URL", "COPILOT_PROVIDER_API_KEY", "COPILOT_MODEL"):
        monkeypatch.delenv(name)
    state = {"trustedFolders": [str(world.repo)], "lastLoggedInUser": user, "loggedInUsers": [user]}
    world.write(".copilot/config.json", json.dumps(state))
    assert "keyring" in world.ok("set-up", "--agent", "copilot")
    if table:
        state[table] = {"https://github.com:me": {"token": token} if table == "authTokens" else token}
        world.write(".copilot/config.json", f"// Managed automatically.\n{json.dumps(state)}")
        world.write(".copilot/settings.json", '{"storeTokenPlaintext": true}')
    else:
        monkeypatch.setenv("COPILOT_GITHUB_TOKEN", token)
    assert "keyring" not in world.ok("set-up", "--agent", "copilot")
    world.ok("new", "a", "--agent", "copilot")
    eventually(lambda: token in str(providers.to("api.github.com")), lambda: world.screen("a"))
    assert token not in world.inside("a", "env; cat ~/.copilot/config.json").output
    assert world.inbox() == [] == world.cards()


def test_a_browser_login_finishes_on_its_fixed_port(world, providers):
    world.ok("new", "a", "--agent", "codex", "--", "sh", "-c", "codex login; echo ended $?; sleep infinity")
    world.see("a", "state=")
    address = re.search(r"https://auth\S+", "".join(world.screen("a").split("\n")))[0]
    query = parse_qs(urlsplit(address).query)
    callback = f"{query['redirect_uri'][0]}?code=good&state={query['state'][0]}"
    assert ":1455/" in callback
    eventually(lambda: {"inside": 1455, "host": 1455} in world.agent("a")["ports"])
    with suppress(OSError):  # the page after the callback may be the provider's
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(callback, timeout=30)
    world.see("a", "ended 0")
