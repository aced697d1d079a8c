"""Tokens in agents' settings and variables: each becomes a placeholder for its own host, or is withheld."""

import json
import os
import re
from pathlib import Path

import pytest

from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.login_files import logins_of
from agentdeck.profiles.placeholders import Placeholders
from agentdeck.profiles.state import AgentState
from tests.support.logins import STORED, plant_logins

pytestmark = pytest.mark.guard

MCP = {
    "github": {"command": "x", "env": {"GITHUB_TOKEN": "CANARY-github", "LOG_LEVEL": "debug"}},
    "tracker": {
        "command": "x",
        "env": {"JIRA_API_TOKEN": "CANARY-jira", "JIRA_URL": "https://jira.example.test/x"},
    },
    "db": {"command": "x", "args": ["--api-key", "CANARY-argument-1", "postgres://me:CANARY-password@db/x"]},
    "web": {"url": "https://mcp.example.test/mcp", "headers": {"X-Team-Key": "Bearer CANARY-header"}},
    "search": {"url": "https://search.example.test/v1/sse?apiKey=CANARY-query"},
}
MCP_HOSTS = {
    "github": "api.github.com github.com uploads.github.com",
    "jira": "jira.example.test",
    "argument-1": "",
    "password": "",
    "header": "mcp.example.test/mcp",
    "query": "search.example.test/v1",
}
MCP_LOGIN = {"accessToken": "CANARY-mcp-access", "refreshToken": "CANARY-mcp-refresh", "expiresAt": 1}
SERVER = "https://mcp.example.test/mcp"


def oauth(name):
    return {"type": "oauth", "refresh": f"CANARY-{name}", "access": "short-lived", "expires": 1}


# For each agent: its files, its variables, and the hosts of each token that is not part of a login.
PLANTED = {
    "claude": (
        {
            ".claude.json": {
                "primaryApiKey": "CANARY-primary",
                "mcpServers": MCP,
                "userID": "0f1e2d3c4b5a6978" * 4,
            },
            ".claude/settings.json": {
                "env": {
                    "AWS_SECRET_ACCESS_KEY": "CANARY-aws",
                    "ANTHROPIC_CUSTOM_HEADERS": "X-Gate-Key: CANARY-gate",
                },
                "statusLine": {"command": "curl -H 'Authorization: Bearer CANARY-hook-1' example.test"},
            },
            ".claude/.credentials.json": {
                "claudeAiOauth": {"refreshToken": "CANARY-refresh", "accessToken": "short-lived"},
                "mcpOAuth": {
                    "a.b|1": {**MCP_LOGIN, "serverUrl": SERVER},
                    "lost": {"accessToken": "CANARY-lost"},
                },
            },
            ".claude/skills/x/.env": "SKILL_TOKEN=CANARY-skill",
        },
        {"ANTHROPIC_ADMIN_KEY": "CANARY-admin", "ANTHROPIC_WEBHOOK_SECRET": "CANARY-webhook"},
        MCP_HOSTS
        | {
            "primary": "api.anthropic.com",
            "gate": "api.anthropic.com",
            "admin": "api.anthropic.com/v1/organizations",
        }
        | dict.fromkeys(("aws", "hook-1", "lost", "skill", "webhook"), ""),
    ),
    "codex": (
        {
            ".codex/config.toml": """# api_key = "CANARY-former-1"
                [model_providers.own]
                base_url = "http://gateway.example.test:4000/v1"
                env_key = "OPENAI_GATEWAY"
                [mcp_servers.web]
                url = "https://mcp.example.test"
                http_headers.Authorization = "CANARY-header"
            """,
            ".codex/auth.json": {"tokens": {"refresh_token": "CANARY-refresh"}},
            ".codex/.credentials.json": {"a": {"server_url": SERVER, "access_token": "CANARY-mcp-access"}},
        },
        {"OPENAI_GATEWAY": "CANARY-gateway-0f1e2d3c"},
        {"header": "mcp.example.test", "gateway-0f1e2d3c": "gateway.example.test:4000/v1"},
    ),
    "gemini": (
        {
            ".gemini/.env": "\ufeffexport GEMINI_API_KEY='CANARY-key'\r\n"
            "# OLD_TOKEN=CANARY-old\r\nB_TOKEN: CANARY-b # mine\r\n",
            ".gemini/settings.json": {"mcpServers": MCP},
            ".gemini/oauth_creds.json": {"refresh_token": "CANARY-refresh"},
            ".gemini/mcp-oauth-tokens.json": [
                {"token": MCP_LOGIN, "mcpServerUrl": SERVER, "tokenUrl": SERVER}
            ],
        },
        {},
        MCP_HOSTS | {"key": "generativelanguage.googleapis.com", "b": ""},
    ),
    "pi": (
        {
            ".pi/agent/auth.json": {
                **{name: oauth(name) for name in ("openai", "xai", "github-copilot", "meta", "unknown")},
                "openrouter": {"type": "oauth", "access": "CANARY-openrouter", "refresh": ""},
                "groq": {"type": "api_key", "key": "CANARY-groq"},
                "own": {"type": "api_key", "key": "CANARY-stored"},
            },
            ".pi/agent/models.json": {
                "providers": {"own": {"baseUrl": "http://127.0.0.1:1/v1", "apiKey": "CANARY-own"}}
            },
        },
        {"MISTRAL_API_KEY": "CANARY-mistral"},
        {"groq": "api.groq.com", "mistral": "api.mistral.ai", "unknown": ""}
        | dict.fromkeys(("own", "stored"), "127.0.0.1:1/v1"),
    ),
    "opencode": (
        {
            ".config/opencode/opencode.jsonc": """{ // mine
                "provider": {"openai": {"options": {"apiKey": "CANARY-openai"}},
                             "x": {"options": {"apiKey": "{env:X}"}}},
            }""",
            ".local/share/opencode/auth.json": {
                "opencode": {"type": "api", "key": "CANARY-zen"},
                "github-copilot": {**oauth("copilot"), "access": "CANARY-copilot"},
            },
        },
        {"OPENCODE_CONFIG_CONTENT": json.dumps({"mcp": {"web": MCP["web"]}})},
        {"zen": "opencode.ai", "openai": "api.openai.com/v1", "header": "mcp.example.test/mcp"},
    ),
    "qwen": (
        {
            ".qwen/settings.json": {"mcpServers": MCP},
            ".qwen/mcp-oauth-tokens.json": [{"token": MCP_LOGIN, "mcpServerUrl": SERVER, "tokenUrl": SERVER}],
        },
        {},
        MCP_HOSTS,
    ),
    "copilot": ({".copilot/mcp-config.json": {"mcpServers": MCP}}, {}, MCP_HOSTS),
}


def plant(world, agent):
    files, variables, _ = PLANTED[agent]
    for name, content in files.items():
        world.write(name, content if isinstance(content, str) else json.dumps(content))
    os.environ.update(variables)


@pytest.mark.parametrize("agent", PLANTED)
def test_each_token_gets_its_own_hosts_or_none(world, agent):
    plant(world, agent)
    (files, variables, expected), profile, home = PLANTED[agent], find_profile(agent, None), world.home
    state = AgentState(
        files={home / name: (home / name).read_bytes() for name in files if name in profile.copy}
    )
    state.directories = {home / name: home / name for name in profile.copy if (home / name).is_dir()}
    variables = dict(variables)
    placeholders = Placeholders(profile, state, variables, ())
    found = {
        each.token.secret.removeprefix("CANARY-"): " ".join(map(str, each.destination.sites))
        for each in placeholders.taken
    }
    assert found == expected | ({"short-lived": ""} if agent == "pi" else {})
    given = repr((state.files, placeholders.covers, variables))
    assert "CANARY" not in given and len(state.files) + len(placeholders.covers) == len(files)
    for harmless in re.findall(r"debug|0f1e2d3c4b5a6978|\{env:X\}|short-lived", repr(files)):
        assert harmless in given


@pytest.mark.parametrize(
    ("world", "agent", "everywhere"),
    [
        *(pytest.param(None, each, False, marks=[pytest.mark.full] * (each != "claude")) for each in PLANTED),
        *(pytest.param(image, "claude", True, marks=pytest.mark.full) for image in (None, "basic")),
    ],
    indirect=["world"],
)
def test_no_planted_token_is_anywhere_that_a_sandbox_can_read(world, agent, everywhere):
    plant(world, agent)
    for name in (".mcp.json", ".claude/settings.local.json", ".gemini/settings.json", ".pi/mcp.json"):
        world.write(world.repo / name, json.dumps({"mcpServers": MCP}))
    (world.home / "dotfiles").mkdir()
    for file in world.home.glob(".config/opencode/*.jsonc"):  # as a manager of dotfiles has it
        file.symlink_to(file.rename(world.home / "dotfiles" / file.name))
    os.environ["FORGE_TOKEN"] = "CANARY-forge"
    world.configure(
        "[sandbox]\nask_timeout = 0.01\n"
        '[sandbox.credentials.forge]\nhosts = ["git.example.test"]\nvariable = "FORGE_TOKEN"'
    )
    plant_logins(world)
    world.idle("a", "--agent", agent)
    search = "grep -Rhaso -D skip 'CANAR[Y]-[a-z]*' ~"
    places = "/run /tmp /var/tmp /dev/shm /proc/[0-9]*/{environ,cmdline}"
    if everywhere:  # but the installed programs, the kernel's files, and this checkout
        places += f" /!(usr|opt|bin|sbin|lib*|dev|proc|sys|run|tmp|{Path(__file__).parts[1]})"
    process = world.start_in("a", f"shopt -s extglob\n{search} {places}; echo $FORGE_TOKEN")
    assert re.fullmatch(r"agentdeck-placeholder-\w+\n", process.communicate()[0])
    planted = set(re.findall("CANARY-[a-z]*", repr((PLANTED[agent][:2], STORED))))
    assert planted <= set(world.outside(f"{search} /proc/self/environ").output.split())  # the control
    assert "CANARY" not in world.ok("ls", "--json") + world.ok("set-up", "--json", "--agent", agent)


def test_a_login_to_an_mcp_server_keeps_to_its_entry_when_the_list_changes(world):
    plant(world, "gemini")
    (files,) = [
        each
        for each in logins_of(find_profile("gemini", None), world.home / "in")
        if "mcp" in each.login.file
    ]
    other = {"token": {"accessToken": "CANARY-other"}, "mcpServerUrl": "https://other.example.test"}
    files.outside.write_text(json.dumps([other, *json.loads(files.outside.read_text())]))
    shown = files.save({"access_token": "CANARY-new-access", "refresh_token": "CANARY-new-refresh"})
    files.pass_in(files.read_outside())
    assert [(each.secret, str(*each.sites)) for each in files.credentials()] == [
        ("CANARY-new-access", "mcp.example.test/mcp")
    ]
    assert "CANARY" not in json.dumps(shown) + files.inside.read_text() and SERVER in files.inside.read_text()
    files.outside.write_text(json.dumps([other]))
    assert files.credentials() == [] and files.refresh_token() is None


@pytest.mark.parametrize("world", [None, pytest.param("basic", marks=pytest.mark.full)], indirect=True)
def test_a_configured_token_comes_from_its_command_and_a_missing_one_is_said(world, provider):
    world.configure("""
        [sandbox.network]
        allow = ["git.example.test"]
        [sandbox.credentials]
        forge = { hosts = ["git.example.test"], variable = "FORGE_TOKEN", command = ["echo", "CANARY-forge"] }
        broken = { hosts = ["git.example.test"], variable = "B_TOKEN", command = ["false"] }
        unset = { hosts = ["git.example.test"], variable = "C_TOKEN" }
    """)
    said = world.run("new", "a", "--", "sleep", "600").stderr
    assert re.search(r"no C_TOKEN.*it is not set", said)
    script = 'curl -sS -H "Authorization: token $FORGE_TOKEN" https://git.example.test/echo'
    assert "token ************\n" in world.inside("a", script, "approve").output
    assert provider.seen[0].headers["authorization"] == "token CANARY-forge"
    assert "false failed with status 1" in world.inside("a", script.replace("FORGE_", "B_")).output
    world.configure('[sandbox.credentials.forge]\nhosts = ["ssh://me:CANARY@x"]\nvariable = "A"')
    said = world.run("new", "b", "--", "true").stderr
    assert "config.toml" in said and "not a host for a token" in said and "CANARY" not in said


@pytest.mark.full
def test_a_resumed_agent_has_todays_key_and_what_the_user_has_allowed_since(world, provider):
    settings = {"env": {"ANTHROPIC_API_KEY": "CANARY-first", "DEPLOY_TOKEN": "CANARY-deploy"}}
    file = world.write(".claude/settings.json", json.dumps(settings))
    world.idle("a", "--agent", "claude")
    assert "env.DEPLOY_TOKEN in ~/.claude/settings.json" in world.agent("a")["notices"][0]

    def after_resume(script):
        world.ok("stop", "a")
        world.ok("resume", "a")
        return world.inside("a", script).output

    # As version 0.1 left it, and with a setting of the agent's own.
    earlier = {
        "ANTHROPIC_API_KEY": "agentdeck-placeholder-00000000",
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:61081/a",
    }
    world.inside(
        "a", f"echo '{json.dumps({'env': settings['env'] | earlier, 'own': 1})}' >~/.claude/settings.json"
    )
    file.write_text(file.read_text().replace("first", "second"))
    call = 'curl -s -H "x-api-key: $(jq -r .env.ANTHROPIC_API_KEY ~/.claude/settings.json)" https://api.anthropic.com'
    inside = after_resume(f"{call}; cat ~/.claude/settings.json")
    assert provider.seen[0].headers["x-api-key"] == "CANARY-second"
    assert "CANARY" not in inside and "BASE_URL" not in inside and '"own": 1' in inside

    world.ok("set-up", "--agent", "claude", "--on", "env.DEPLOY_TOKEN in ~/.claude/settings.json")
    assert re.findall(r"CANARY-\w+", after_resume("cat ~/.claude/settings.json")) == ["CANARY-deploy"]
