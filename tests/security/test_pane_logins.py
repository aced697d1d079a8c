"""Logins that the user did not have before, made in an agent's pane."""

import json

import pytest

from tests.support.providers import GITHUB_TOKEN, use_built_in_providers

pytestmark = pytest.mark.guard

DEVICE = "curl -sS https://github.com/login/oauth/access_token -d grant_type=device_code -d device_code=d"


def test_a_new_login_to_an_mcp_server_keeps_its_refresh_token_outside(world, provider):
    server = {"type": "http", "url": "https://mcp.example.test/mcp"}
    world.write(world.repo / ".mcp.json", json.dumps({"mcpServers": {"web": server}}))
    world.configure('sandbox.network.allow = ["mcp.example.test"]')
    world.idle("a", "--agent", "claude")
    ask = "curl -sS https://mcp.example.test/token -d grant_type="
    log_in = f"{ask}authorization_code -d code=good"
    first = world.inside("a", log_in).output
    second = world.inside("a", f"{ask}refresh_token -d refresh_token={json.loads(first)['refresh_token']}")
    assert "CANARY" not in first + second.output and "access_token" in second.output
    assert provider.refreshes == ["CANARY-refresh-1"] and "CANARY" in world.outside(log_in).output


@pytest.mark.full
@pytest.mark.parametrize("agent", ["pi", "opencode", "copilot"])
def test_a_new_github_token_serves_copilot_and_is_asked_about_for_all_else(world, provider, agent):
    world.configure('sandbox.network.allow = ["github.com", "api.github.com", "*.example.test"]')
    world.idle("a", "--agent", agent)
    held = json.loads(world.inside("a", DEVICE).output)["access_token"]
    assert held.startswith("gho_") and "CANARY" not in held and GITHUB_TOKEN in world.outside(DEVICE).output
    world.ok("stop", "a")
    world.ok("resume", "a")
    provider.seen.clear()
    use = f"curl -sS -H 'Authorization: Bearer {held}' https://"
    assert "CANARY" not in world.inside("a", f"{use}api.github.com/copilot_internal/echo").output
    done = world.inside("a", f"{use}a.example.test; {use}api.github.com/repos", "deny")
    assert done.asked == [("credential", "read from api.github.com")]
    assert [GITHUB_TOKEN in repr(each) for each in provider.seen] == [True, False]


@pytest.mark.full
def test_the_real_copilot_logs_in_with_a_placeholder(world, model, provider, monkeypatch):
    use_built_in_providers(world)
    monkeypatch.delenv("COPILOT_PROVIDER_BASE_URL")
    world.configure('sandbox.network.allow = ["github.com"]')
    world.ok("new", "a", "--agent", "copilot", "--", "copilot", "login", "--device-code")
    world.see("a", "plaintext config file")
    world.ok("send", "a", "y", "--enter")
    world.finish("a")
    assert provider.to("api.github.com")[0].headers["authorization"] == f"Bearer {GITHUB_TOKEN}"
    (stored,) = world.home.glob(".local/state/agentdeck/agents/*/*/home/.copilot/config.json")
    assert "gho_agentdeck-placeholder" in stored.read_text() and "CANARY" not in stored.read_text()


@pytest.mark.full
def test_a_login_of_the_real_copilot_to_github_enterprise_is_said(world, model, provider, monkeypatch):
    use_built_in_providers(world)
    monkeypatch.delenv("COPILOT_PROVIDER_BASE_URL")
    world.configure('sandbox.network.allow = ["*.example.test"]')
    log_in = ("copilot", "login", "--device-code", "--host", "https://ghe.example.test")
    world.ok("new", "a", "--agent", "copilot", "--", *log_in)
    world.see("a", "plaintext config file")
    world.ok("send", "a", "y", "--enter")
    world.finish("a")
    said = " ".join(world.agent("a")["notices"])
    assert "inside the sandbox" in said and "ghe.example.test" in said and GITHUB_TOKEN not in said
