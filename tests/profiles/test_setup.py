"""What an agent is given of the user's set-up, and what is left for the user to allow."""

import json
import os

import pytest

from agentdeck.api.errors import UserError
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.needs import NeedKind
from agentdeck.profiles.usage import UsageTally
from tests.support.agent_setup import asked_for, state_of

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
SCRIPT = "#!/bin/sh\n"


def claude_settings(world, **settings):
    return world.write(".claude/settings.json", json.dumps(settings))


def test_programs_arrive_with_those_that_they_run_and_their_data_is_asked_about(world):
    inner, data = world.write("tools/lib.sh", ""), world.write("tools/key", "x")
    helper = world.write(".claude/key.sh", f"{SCRIPT}. ~/tools/lib.sh\ncat {data}\n", 0o755)
    server = world.write("my servers/docs/dist/index.js", "")
    world.write("my servers/docs/package.json", "{}")
    claude_settings(world, apiKeyHelper="~/.claude/key.sh")
    own = {"mcpServers": {"docs": {"command": "node", "args": [str(server)]}}}
    other = {"mcpServers": {"x": {"command": str(world.write("other.sh", SCRIPT))}}}
    world.write(".claude.json", json.dumps({"projects": {str(world.repo): own, "/other": other}}))
    state = state_of("claude", world.repo)
    assert (state.directories, set(state.needs)) == ({helper: helper}, {inner, server})
    assert set(asked_for("claude", world.repo)) == {str(data), str(server.parents[1])}


def test_imports_arrive_unless_they_are_secrets_or_examples(world):
    text = "\ufeff@~/notes/style.md and @parts/a.md\r\n`@~/notes/no.md` me@~/notes/no.md\r\n"
    text += "@~/.ssh/id @~/notes/env.md"
    world.write(".claude/CLAUDE.md", text)
    style, deeper = world.write("notes/style.md", "@deeper.md @style.md"), world.write("notes/deeper.md", "")
    part = world.write(".claude/parts/a.md", "")
    secrets = world.write(".ssh/id", ""), world.write("notes/env.md", f"Use {TOKEN}")
    world.write("notes/no.md", "")
    state, asked = state_of("claude", world.repo), asked_for("claude", world.repo)
    assert (set(state.needs), list(state.directories)) == ({style, deeper}, [part])
    assert {target: need.secret for target, need in asked.items()} == dict.fromkeys(map(str, secrets), True)


def test_a_secret_variable_is_given_only_with_a_host_to_go_to(world, monkeypatch):
    for name in ("TRACKER_TOKEN", "LOCAL_TOKEN", "OFF_TOKEN", "TEAM"):
        monkeypatch.setenv(name, "some-value")
    world.write(
        ".codex/config.toml",
        """[mcp_servers]
        tracker = { url = "https://mcp.example.test/x", bearer_token_env_var = "TRACKER_TOKEN" }
        local = { command = "server", env_vars = ["LOCAL_TOKEN", "TEAM", "UNSET"] }
        off = { url = "https://off.example.test", bearer_token_env_var = "OFF_TOKEN", enabled = false }
        """,
    )
    state = state_of("codex", world.repo)
    assert set(state.passed) == {"TRACKER_TOKEN", "TEAM"}
    assert state.key_hosts == {"TRACKER_TOKEN": ("mcp.example.test:443",)}
    assert set(asked_for("codex", world.repo)) == {"mcp.example.test:443", "LOCAL_TOKEN"}
    assert "LOCAL_TOKEN" in state.notices[0]


def test_what_a_plugin_names_is_asked_about(world, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", TOKEN)
    server = {"url": "https://mcp.example.test", "headers": {"Authorization": "Bearer ${FORGE_TOKEN}"}}
    world.write(".claude/plugins/cache/market/forge/1.0/.mcp.json", json.dumps({"forge": server}))
    assert state_of("claude", world.repo).passed == []
    assert set(asked_for("claude", world.repo)) == {"mcp.example.test:443", "FORGE_TOKEN"}


def test_local_files_arrive_whole_with_no_sandbox(world):
    world.write(world.repo / "CLAUDE.local.md", f"Use {TOKEN}")
    world.idle("a", "--agent", "claude", "--sandbox", "none")
    assert TOKEN in (world.worktree("a") / "CLAUDE.local.md").read_text()
    assert json.loads(world.ok("diff", "a", "--json"))["files"] == []


def test_the_rest_of_the_state_is_asked_about_but_not_what_the_agent_makes_itself(world):
    for name in (
        "scripts/x",
        "notes.txt",
        "projects/p/t.jsonl",
        "history.jsonl",
        "paste-cache/x",
        "skills/s",
    ):
        world.write(f".claude/{name}", "x")
    world.write(".claude/of-a-later-release/0e1085b9-3620-40b0-9091-1789ffa86bf3.json", "{}")
    assert {place.name for place in state_of("claude", world.repo).gated} == {"scripts", "notes.txt"}
    claude_settings(world, apiKeyHelper=str(world.write(".claude/scripts/key.sh", "")))
    assert {place.name for place in state_of("claude", world.repo).gated} == {"x", "notes.txt"}
    world.write(".config/opencode/opencode.json", "{}")  # in a directory that is copied whole
    assert "opencode.json" not in {place.name for place in state_of("opencode", world.repo).gated}


@pytest.mark.parametrize(
    ("agent", "variables", "host", "key"),
    [
        (
            "claude",
            "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1",
            "bedrock-runtime.eu-west-1.amazonaws.com",
            "AWS_BEARER_TOKEN_BEDROCK",
        ),
        (
            "claude",
            "CLAUDE_CODE_USE_FOUNDRY=true ANTHROPIC_FOUNDRY_RESOURCE=shop",
            "shop.services.ai.azure.com",
            "ANTHROPIC_FOUNDRY_API_KEY",
        ),
        (
            "gemini",
            "GOOGLE_GENAI_USE_VERTEXAI=true",
            "us-central1-aiplatform.googleapis.com",
            "GOOGLE_API_KEY",
        ),
        ("pi", "AZURE_OPENAI_RESOURCE_NAME=shop", "shop.openai.azure.com", "AZURE_OPENAI_API_KEY"),
        ("pi", "", "api.individual.githubcopilot.com", "COPILOT_GITHUB_TOKEN"),
    ],
)
def test_a_providers_hosts_come_with_its_key(world, monkeypatch, agent, variables, host, key):
    assert f"{host}:443" not in state_of(agent, world.repo).hosts
    for assignment in (*variables.split(), f"{key}=a-long-key"):
        monkeypatch.setenv(*assignment.split("="))
    state = state_of(agent, world.repo)
    assert f"{host}:443" in state.hosts and f"{host}:443" in state.key_hosts[key]


@pytest.mark.parametrize(("agent", "file"), [("pi", ".pi/agent"), ("opencode", ".local/share/opencode")])
def test_copilots_hosts_come_with_its_login(world, agent, file):
    world.write(f"{file}/auth.json", '{"github-copilot": {"type": "oauth"}}')
    assert {"api.github.com:443", "api.githubcopilot.com:443"} <= set(state_of(agent, world.repo).hosts)


def test_a_cloud_is_used_with_the_same_credentials_as_outside_or_not_at_all(world, monkeypatch):
    claude_settings(world, env={"CLAUDE_CODE_USE_BEDROCK": 1})
    with pytest.raises(UserError, match=r"set to use bedrock.*none of AWS_BEARER_TOKEN_BEDROCK"):
        state_of("claude", world.repo)
    folder = world.write(".aws/credentials", "").parent
    assert folder not in state_of("claude", world.repo).needs
    assert asked_for("claude", world.repo)[str(folder)].secret
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a-long-key")
    with pytest.raises(UserError, match=r'pass = \["AWS_ACCESS_KEY_ID"\]'):
        state_of("claude", world.repo)
    world.configure('sandbox.env.pass = ["AWS_*"]')
    assert "bedrock-runtime.us-east-1.amazonaws.com:443" in state_of("claude", world.repo).hosts


def test_cloud_credentials_in_the_settings_wait_for_the_card_too(world):
    secret = {"AWS_ACCESS_KEY_ID": "an-id", "AWS_SECRET_ACCESS_KEY": TOKEN[4:]}
    claude_settings(world, env={"CLAUDE_CODE_USE_BEDROCK": "1", **secret})
    with pytest.raises(UserError, match="no sandbox gets AWS_SECRET_ACCESS_KEY"):
        state_of("claude", world.repo)
    world.configure('agents.claude.command = ["true"]')
    world.ok("set-up", "--agent", "claude", "--on", "env.AWS_SECRET_ACCESS_KEY in ~/.claude/settings.json")
    assert state_of("claude", world.repo).hosts


def test_a_providers_key_may_be_in_a_variable_of_any_name(world, monkeypatch):
    monkeypatch.setenv("WORK_KEY", "a-long-key")
    world.write(".pi/agent/auth.json", '{"groq": {"type": "api_key", "key": "$WORK_KEY"}}')
    assert state_of("pi", world.repo).key_hosts == {"WORK_KEY": ("api.groq.com:443",)}


def test_linked_skills_are_found_from_a_linked_state_directory(world):
    skill = world.write("shared/tidy/SKILL.md", "the skill")
    (skills := world.home / "dotfiles/claude/skills").mkdir(parents=True)
    (world.home / ".claude").symlink_to(skills.parent)
    (skills / "tidy").symlink_to("../../../shared/tidy")
    skill.with_name("more.md").symlink_to(more := world.write("notes/more.md", ""))
    world.idle("a", "--agent", "claude")
    assert world.inside("a", "cat ~/.claude/skills/tidy/SKILL.md").output == "the skill"
    assert list(asked_for("claude", world.repo)) == [str(more)]


def test_a_provider_that_the_profile_lacks_is_not_passed_over(world, monkeypatch):
    monkeypatch.setenv("NEW_LAB_API_KEY", "a-long-key")
    assert state_of("pi", world.repo).passed == []
    with pytest.raises(UserError, match="NEW_LAB_API_KEY"):
        state_of("pi", world.repo, model="new-lab/big")


def test_a_resumed_agent_keeps_to_its_provider(world, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example.test")
    state_of("claude", world.repo)
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with pytest.raises(UserError, match="began with ANTHROPIC_BASE_URL"):
        state_of("claude", world.repo)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "")
    assert "gateway.example.test:443" not in state_of("claude", world.repo).hosts


def test_a_proxy_in_the_settings_becomes_the_upstream_and_stays_outside(world):
    url = "http://me:a-password@proxy.example.test:3128"
    settings = claude_settings(world, env={"HTTPS_PROXY": url, "OTHER": "x"})
    dotenv = world.write(".codex/.env", f'\ufeffexport HTTPS_PROXY="{url}"\r\nOTHER=x\r\n')
    for agent, file in (("claude", settings), ("codex", dotenv)):
        state = state_of(agent, world.repo)
        assert state.upstream == {"https_proxy": url}
        assert b"proxy.example" not in state.files[file] and b"OTHER" in state.files[file]


def test_a_login_in_a_keyring_is_named_with_what_to_do(world):
    world.write(".codex/config.toml", 'cli_auth_credentials_store = "keyring"')
    assert "`codex login`" in state_of("codex", world.repo).notices[0]
    world.write(".codex/auth.json", "{}")
    assert state_of("codex", world.repo).notices == []
    claude_settings(world, apiKeyHelper="secret-tool lookup service model")
    assert [need.kind for need in asked_for("claude", world.repo).values()] == [NeedKind.NOTE]


@pytest.mark.parametrize("value", [None, 5, [[]], {"a": [None, "\0", "'", "/\0", "~/[", "http://[", "${"]}])
def test_settings_of_any_shape_are_left_for_the_agent_to_complain_about(world, value):
    keys = (
        "env",
        "hooks",
        "apiKeyHelper",
        "mcpServers",
        "projects",
        "providers",
        "packages",
        "defaultProvider",
    )
    for name in (".claude/settings.json", ".claude.json", ".pi/agent/settings.json", ".pi/agent/models.json"):
        world.write(name, json.dumps(dict.fromkeys(keys, value)))
    assert state_of("claude", world.repo).needs == state_of("pi", world.repo).needs == []


def test_a_repositorys_odd_files_stop_nothing(world):
    world.write(world.repo / ".mcp.json", '{"mcpServers":' + '{"a":' * 900 + '"$X"' + "}" * 901)
    world.write(world.repo / "CLAUDE.md", f"@\0 @{'x' * 5000} @/dev/zero @~nobody/x @. @CLAUDE.md")
    (world.repo / ".claude").mkdir()
    os.mkfifo(world.repo / ".claude/settings.json")
    (world.repo / ".claude/settings.local.json").symlink_to("settings.local.json")
    world.idle("a", "--agent", "claude")
    assert asked_for("claude", world.repo).keys() <= {str(world.repo / "CLAUDE.md")}


def test_pis_cost_counts_every_kind_of_entry():
    usage = {"totalTokens": 10, "input": 7, "cost": {"total": 0.25}}
    tally = UsageTally(find_profile("pi", None).usage)
    for role in ("assistant", "toolResult"):
        tally.add({"type": "message", "message": {"role": role, "usage": usage}})
    for kind in ("compaction", "branch_summary", "usage"):
        tally.add({"type": kind, "usage": usage | {"input": 1}})
    assert (tally.usage.tokens, tally.usage.cost, tally.usage.context) == (50, 1.25, 7)


@pytest.mark.parametrize(
    ("name", "text", "is_asked"),
    [
        ("run.py", "import json, helper\n", True),
        ("run.py", "import json, os as helper\n", False),
        ("run.sh", '. "$(dirname "$0")/lib.sh"\n', True),
        ("run.sh", 'HERE=${0%/*}; source "$HERE/lib.sh"\n', True),
        ("run.sh", '. "$CLAUDE_PROJECT_DIR/lib.sh"\n', False),
        ("run.js", "const helper = require('./helper')\n", True),
        ("run.js", "import fs from 'fs'\n", False),
    ],
)
def test_the_directory_of_a_script_that_loads_files_beside_it_is_asked_for(world, name, text, is_asked):
    for folder in ("tools", ".claude/hooks"):
        world.write(f"{folder}/helper.py", "")
        claude_settings(world, apiKeyHelper=str(world.write(f"{folder}/{name}", text)))
        expected = {str(world.home / folder)} if is_asked and folder == "tools" else set()
        assert set(asked_for("claude", world.repo)) == expected


def test_a_hooks_log_among_the_agents_state_is_not_asked_for(world):
    world.write(".claude/hook.log", "earlier")
    words = world.write(".claude/words.txt", "")
    world.write(".claude/hook.sh", f"{SCRIPT}cat ~/.claude/words.txt >> ~/.claude/hook.log\n", 0o755)
    claude_settings(world, apiKeyHelper="~/.claude/hook.sh")
    assert set(asked_for("claude", world.repo)) == {str(words)}
