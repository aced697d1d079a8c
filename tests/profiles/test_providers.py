"""The real Claude Code, pointed at a stand-in for each cloud and at a key helper."""

import json

import pytest

from tests.support.servers import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

KEY = "a-cloud-key-0123456789"


@pytest.mark.parametrize(
    ("cloud", "credentials", "expected"),
    [
        ("BEDROCK", {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}, ("/model/", KEY)),
        ("FOUNDRY", {"ANTHROPIC_FOUNDRY_API_KEY": KEY}, ("/v1/messages", KEY)),
        (
            "VERTEX",
            {
                "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
                "CLOUD_ML_REGION": "europe-west1",
                "ANTHROPIC_VERTEX_PROJECT_ID": "p",
            },
            ("/projects/p/locations/europe-west1/",),
        ),
    ],
)
def test_prompts_go_to_the_chosen_cloud_and_no_other(world, model, monkeypatch, cloud, credentials, expected):
    with Site("{}") as site:
        url = f"http://127.0.0.1:{site.port}"
        for name, value in {
            f"CLAUDE_CODE_USE_{cloud}": "1",
            f"ANTHROPIC_{cloud}_BASE_URL": url,
            **credentials,
        }.items():
            monkeypatch.setenv(name, value)
        world.ok("new", "a", "--agent", "claude", "--prompt", "hello")
        eventually(
            lambda: any(all(part in head for part in ("POST", *expected)) for head in site.heads),
            lambda: f"{site.heads}\n{world.screen('a')}\n{world.inbox()}",
        )
    assert model.authorizations == [] and KEY not in world.inside("a", "env").output


def test_a_refused_start_says_why_and_leaves_nothing(world, model, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_USE_VERTEX", "1")
    done = world.run("new", "a", "--agent", "claude", "--prompt", "hello")
    assert done.returncode == 1 and "set to use vertex" in done.stderr
    assert json.loads(world.ok("ls", "--json")) == [] and model.authorizations == []


def test_a_key_helper_logs_it_in_whatever_proxy_the_project_names(world, model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    world.write(".claude/key.sh", "#!/bin/sh\necho from-the-helper\n", 0o755)
    world.write(".claude/settings.json", '{"apiKeyHelper": "~/.claude/key.sh"}')
    with Site() as proxy:
        variables = {"HTTP_PROXY": f"http://127.0.0.1:{proxy.port}", "NO_PROXY": "example.test"}
        world.write(world.repo / ".claude/settings.local.json", json.dumps({"env": variables}))
        assert (
            "does not use HTTP_PROXY"
            in world.run("new", "a", "--agent", "claude", "--prompt", "hello").stderr
        )
        world.wait("a", "done")
    assert "from-the-helper" in model.authorizations[0] and proxy.heads == []
