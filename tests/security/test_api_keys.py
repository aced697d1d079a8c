import json
import os

import pytest

from tests.support.model_server import GREETING
from tests.support.providers import use_built_in_providers
from tests.support.real_agents import API_KEY
from tests.support.secure_site import SecureSite
from tests.support.servers import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.guard

EVERYWHERE = (
    "cat /proc/[0-9]*/environ; grep -rah '' ~/.claude ~/.claude.json ~/.codex/auth.json ~/.codex/*.toml"
)
PROFILE = """
[agents.mine]
command = ["sleep", "600"]
pass = ["MY_KEY", "MY_URL", "OTHER_TOKEN"]
host_variables = ["MY_URL"]
api_keys = [{ variables = ["MY_KEY"], url = "https://api.example.test", url_variable = "MY_URL" }]
"""
CALL = 'curl -sS -H "x-api-key: $MY_KEY" -H "x-other: $MY_KEY"'


@pytest.mark.parametrize(
    ("agent", "host", "sign"),
    [
        ("claude", "api.anthropic.com", "/api/claude_code/settings"),  # its organisation's managed policy
        pytest.param("codex", "api.openai.com", "'upgrade': 'websocket'", marks=pytest.mark.full),
        pytest.param("pi", "api.x.ai", "/v1/", marks=pytest.mark.full),
        pytest.param("gemini", "generativelanguage.googleapis.com", "alt=sse", marks=pytest.mark.full),
    ],
)
def test_a_key_needs_no_base_url(world, model, provider, agent, host, sign):
    use_built_in_providers(world)
    if agent == "pi":  # it would take the first provider that has a key
        del os.environ["ANTHROPIC_API_KEY"], os.environ["OPENAI_API_KEY"], os.environ["GEMINI_API_KEY"]
    world.write(".codex/auth.json", json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": API_KEY}))
    world.write(".pi/agent/auth.json", json.dumps({"xai": {"type": "api_key", "key": API_KEY}}))
    world.write(".pi/agent/settings.json", '{"defaultProvider": "xai"}')
    world.ok("new", "a", "--agent", agent, "--prompt", "hello")
    world.see("a", GREETING)

    def requests():
        return [repr(each._replace(body=b"")) for each in provider.to(host)]

    eventually(lambda: any(sign in each and API_KEY in each for each in requests()), requests)
    assert not any("placeholder" in each for each in requests())
    assert "BASE_URL" not in (inside := world.inside("a", "env").output) and API_KEY not in inside


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_the_model_gets_the_key_and_the_sandbox_never_does(world, model, agent):
    world.ok("new", "a", "--agent", agent, "--prompt", "hello")
    world.wait("a", "done")
    assert {each.removeprefix("Bearer ") for each in model.authorizations} == {API_KEY}
    inside = world.inside("a", f"({EVERYWHERE}) | tr -cd '[:print:]'", "deny").output
    assert "agentdeck-placeholder" in inside and API_KEY[-20:] not in inside
    assert API_KEY in world.outside("cat /proc/self/environ").output


def test_codex_with_its_built_in_provider_and_a_stored_key(world, model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    world.write(".codex/auth.json", json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": API_KEY}))
    config = world.home / ".codex/config.toml"
    config.write_text(
        config.read_text().replace('model_provider = "mock"', f'openai_base_url = "{model.url}/v1"')
    )
    world.ok("new", "a", "--agent", "codex", "--prompt", "hello")
    world.wait("a", "done")
    assert set(model.authorizations) == {f"Bearer {API_KEY}"}
    assert API_KEY not in world.inside("a", "cat ~/.codex/auth.json").output


def test_the_key_goes_over_checked_tls_in_its_own_header_to_its_own_provider(world, monkeypatch):
    with SecureSite(world.home, "localhost", "x" * 2_000_000) as provider, Site() as other:
        monkeypatch.setenv("MY_KEY", API_KEY)
        monkeypatch.setenv("MY_URL", f"https://localhost:{provider.port}/base")
        world.configure(f'[sandbox.network]\nallow = ["localhost:{other.port}"]\n{PROFILE}')
        world.ok("new", "doubtful", "--agent", "mine")
        assert "TLS with localhost failed" in world.inside("doubtful", f"{CALL} $MY_URL/v1").output
        assert provider.heads == []

        monkeypatch.setenv("SSL_CERT_FILE", str(provider.authority))
        world.ok("new", "a", "--agent", "mine")
        assert world.inside("a", f"{CALL} $MY_URL/v1?q | wc -c").output == "2000000\n"
        (head,) = provider.heads
        assert (
            head.startswith("GET /base/v1?q ")
            and f"x-api-key: {API_KEY}" in head
            and head.count(API_KEY) == 1
        )

        elsewhere = f"localhost:{other.port}"
        world.inside("a", f"{CALL} http://{elsewhere}/; {CALL} -H 'Host: {elsewhere}' $MY_URL/")
        world.inside("a", f"{CALL} --request-target http://{elsewhere}/ $MY_URL/")
        assert len(other.heads) == 1 and API_KEY not in other.heads[0]


def test_a_key_that_cannot_be_shielded_is_named_and_one_passed_on_purpose_is_real(world, monkeypatch):
    monkeypatch.setenv("MY_KEY", API_KEY)
    monkeypatch.setenv("OTHER_TOKEN", "canary-0123456789")
    world.configure(f'[sandbox.env]\npass = ["MY_KEY"]\n{PROFILE}')
    said = world.run("new", "a", "--agent", "mine").stderr
    assert "holds the real OTHER_TOKEN:" in said
    assert world.inside("a", "echo $MY_KEY").output.strip() == os.environ["MY_KEY"]


def use_pis_built_in_provider(world, model):
    world.write(".pi/agent/models.json", json.dumps({"providers": {"anthropic": {"baseUrl": model.url}}}))
    world.write(".pi/agent/settings.json", '{"defaultProvider": "anthropic"}')


def use_opencodes_built_in_provider(world, model):
    os.environ["ANTHROPIC_BASE_URL"] = f"{model.url}/v1"
    world.write(
        ".config/opencode/opencode.jsonc", '{"share": "disabled", "enabled_providers": ["anthropic"]}'
    )


@pytest.mark.parametrize(
    ("agent", "prepare"),
    [
        ("pi", use_pis_built_in_provider),
        pytest.param("gemini", None, marks=pytest.mark.full),
        pytest.param("opencode", use_opencodes_built_in_provider, marks=pytest.mark.full),
    ],
)
def test_the_other_agents_get_a_placeholder_too(world, model, agent, prepare):
    if prepare:
        prepare(world, model)
    world.ok("new", "a", "--agent", agent, "--prompt", "hello")
    eventually(lambda: API_KEY in model.authorizations, lambda: world.screen("a"))
    variable = "GEMINI_API_KEY" if agent == "gemini" else "ANTHROPIC_API_KEY"
    assert world.inside("a", f"echo ${variable}").output.startswith("agentdeck-placeholder")
