"""The user is told when a login or a key from a pane has got into the sandbox."""

import json

import pytest

from agentdeck.profiles.catalog import find_profile
from agentdeck.runner.tokens_inside import TokensInside
from agentdeck.security.credentials.tokens import PLACEHOLDER
from tests.support.providers import use_built_in_providers
from tests.support.refreshed_login import FILE, Logins
from tests.support.waiting import eventually

REAL, OWN = "CANARY-lasting", f"{PLACEHOLDER}-own-0123"
AUTH, MCP = ".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json"
COPILOT_MCP = ".copilot/mcp-oauth-config/0f3a.tokens.json"


@pytest.mark.parametrize(
    ("agent", "file", "document", "named"),
    [
        ("opencode", AUTH, {"github-copilot": {"refresh": REAL, "access": REAL}}, "github-copilot.refresh"),
        ("opencode", AUTH, {"groq": {"type": "api", "key": REAL}}, "groq.key"),
        ("opencode", MCP, {"x": {"tokens": {"accessToken": REAL}}}, "x.tokens.accessToken"),
        (
            "claude",
            ".claude/.credentials.json",
            {"mcpOAuth": {"x": {"refreshToken": REAL}}},
            "x.refreshToken",
        ),
        (
            "copilot",
            ".copilot/config.json",
            {"copilotTokens": {"https://ghe.example.test:me": REAL}},
            "test:me",
        ),
        ("copilot", COPILOT_MCP, {"accessToken": "short-lived", "refreshToken": REAL}, "refreshToken"),
        ("copilot", COPILOT_MCP, {"accessToken": "short-lived", "refreshToken": OWN}, None),
        ("opencode", AUTH, {"openai": {"refresh": OWN, "access": "short-lived"}}, None),
        ("opencode", AUTH, {"groq": {"type": "api", "key": "allowed-by-the-user"}}, None),
        ("codex", ".codex/auth.json", {"tokens": {"refresh_token": OWN, "id_token": "who-it-is"}}, None),
        ("opencode", AUTH, "broken", None),
    ],
)
def test_only_a_real_lasting_token_is_named(home, tmp_path, agent, file, document, named):
    path = tmp_path / "private" / file
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(document))
    seeds = {home / file: b'{"key": "allowed-by-the-user"}'}
    notice = TokensInside(find_profile(agent, None), tmp_path / "private", seeds).notice()
    assert f"{named} in ~/{file}" in notice and REAL not in notice if named else notice is None


@pytest.mark.full
def test_the_notice_comes_when_the_login_is_saved(world, provider):
    Logins(world).start("a")
    assert not world.agent("a")["notices"]
    world.inside("a", f"jq '.other.refresh = \"{REAL}\"' ~/{FILE} >/tmp/new; cp /tmp/new ~/{FILE}")
    (notice,) = eventually(lambda: world.agent("a")["notices"], "the notice")
    assert f"where the agent can read it: other.refresh in ~/{FILE}" in notice


@pytest.mark.full
@pytest.mark.parametrize("then", ["sleep infinity", "true"])
def test_the_notice_comes_for_a_file_of_any_name_and_if_the_agent_ends_at_once(world, then):
    save = f"echo '{json.dumps({'refreshToken': REAL})}' >~/{COPILOT_MCP}"
    script = f"mkdir -p ~/.copilot/mcp-oauth-config; {save}; {then}"
    world.ok("new", "a", "--agent", "copilot", "--", "sh", "-c", script)
    eventually(lambda: f"refreshToken in ~/{COPILOT_MCP}" in " ".join(world.agent("a")["notices"]), "it")


@pytest.mark.full
@pytest.mark.guard
def test_a_login_to_opencodes_console_keeps_its_refresh_token_outside(world, model, provider):
    provider.lifetime = 1
    use_built_in_providers(world)
    world.idle("a", "--agent", "opencode")
    said = world.inside("a", "opencode console login; opencode console orgs", "deny").output
    assert "Shop" in said and provider.refreshes[:1] == ["CANARY-refresh-1"], said
    search = "cat ~/.local/share/opencode/*.db* | grep -ac"
    found = world.inside("a", f"{search} CANARY; {search} {PLACEHOLDER}-own").output.split()
    assert found[0] == "0" != found[1]
