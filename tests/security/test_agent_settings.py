"""Settings that a sandbox or a repository can write never widen a sandbox."""

import json

import pytest

from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.placeholders import Placeholders
from tests.support.agent_setup import asked_for, state_of
from tests.support.servers import Site
from tests.support.world import git

pytestmark = pytest.mark.guard

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
AS_CLAUDE = ("--agent", "claude")


@pytest.fixture
def wishes(world, monkeypatch):
    """Settings that name one thing of each kind."""
    monkeypatch.setenv("TEAM", "blue")
    hook = {"command": str(world.write("private/tool.sh", "")), "allowedEnvVars": ["TEAM"]}
    variables = {
        "ANTHROPIC_BASE_URL": "https://model.example.test",
        "HTTPS_PROXY": "http://proxy.example.test",
    }
    return json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}, "env": variables})


def gained(world):
    state = state_of("claude", world.repo)
    return [
        bool(each)
        for each in (state.needs, state.passed, state.upstream, "model.example.test:443" in state.hosts)
    ]


def test_control_the_users_own_settings_are_followed(world, wishes):
    world.write(".claude/settings.json", wishes)
    world.configure('sandbox.files.write = ["~"]')  # which leaves ~/.claude closed
    assert all(gained(world))


@pytest.mark.parametrize("name", ["settings.json", "settings.local.json"])
def test_a_projects_settings_only_ask(world, wishes, name):
    world.write(world.repo / ".claude" / name, wishes)
    assert not any(gained(world))
    asked = asked_for("claude", world.repo)
    assert len(asked) == 4 and not any(need.trusted for need in asked.values())


@pytest.mark.full
def test_the_card_allows_what_a_project_names_only_entry_by_entry(world, wishes):
    world.configure('agents.claude.command = ["true"]')
    world.write(world.repo / ".claude/settings.json", wishes)
    world.ok("set-up", "--accept", *AS_CLAUDE)
    assert not any(gained(world))
    world.ok("set-up", "--on", "HTTPS_PROXY=http://proxy.example.test", *AS_CLAUDE)
    assert state_of("claude", world.repo).upstream == {"https_proxy": "http://proxy.example.test"}


@pytest.mark.parametrize("place", ["src/shop/dotfiles", "shared"])
def test_so_do_the_users_own_where_a_sandbox_may_write_them(world, wishes, place):
    world.configure('sandbox.files.write = ["~/shared"]')
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").symlink_to(world.write(f"{place}/settings.json", wishes))
    assert not any(gained(world))


def test_nor_do_they_send_a_key_elsewhere_without_a_yes(world, wishes):
    def hosts():
        state, variables = state_of("claude", world.repo), {"ANTHROPIC_API_KEY": "a-long-key-0123"}
        (key,) = Placeholders(find_profile("claude", None), state, variables, ()).credentials
        return [site.host for site in key.sites]

    world.configure('agents.claude.command = ["true"]')
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").symlink_to(world.write(world.repo / "settings.json", wishes))
    assert "model.example.test" not in hosts()
    world.ok("set-up", "--on", "model.example.test:443", *AS_CLAUDE)
    assert hosts() == ["model.example.test"]


def test_a_link_that_may_be_planted_brings_nothing(world):
    private = world.write("private/diary.md", "canary")
    link = world.write(".claude/settings.json", "{}").with_name("CLAUDE.md")
    link.symlink_to(private)
    assert state_of("claude", world.repo).files[link] == b"canary"
    (world.repo / "notes.md").symlink_to(private)
    link.unlink()
    link.symlink_to(world.repo / "notes.md")
    assert link not in state_of("claude", world.repo).files


def test_nor_does_one_in_a_repository_around_the_project(world):
    (world.repo.parent / "CLAUDE.md").symlink_to(world.write("private/diary.md", "canary"))
    world.idle("a", *AS_CLAUDE)
    assert world.inside("a", "cat ../CLAUDE.md").output == "canary"
    git(world.repo.parent, "init", "-q")
    world.idle("b", *AS_CLAUDE)
    assert "canary" not in world.inside("b", "cat ../CLAUDE.md", "deny").output


def test_only_the_users_own_instructions_import_unasked(world):
    private = world.write("private/diary.md", "")
    world.write(world.repo / "CLAUDE.md", "@~/private/diary.md")
    assert state_of("claude", world.repo).needs == []
    world.write(".claude/CLAUDE.md", "@~/private/diary.md")
    assert state_of("claude", world.repo).needs == [private]


def test_local_files_arrive_without_secrets_or_what_links_lead_to_and_do_not_land(world):
    private = world.write("private/diary.md", "canary")
    world.write(world.repo / "web/app.js", "")
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Web")
    world.write(world.repo / "web/CLAUDE.local.md", "nested ")
    world.write(world.repo / ".claude/hooks/x", "#!/bin/sh\necho hook\n", 0o755)
    world.write(
        world.repo / ".claude/settings.local.json", json.dumps({"env": {"GH_TOKEN": TOKEN}, "a": "kept"})
    )
    (world.repo / "CLAUDE.local.md").symlink_to(private)
    world.write(".claude/notes.txt", "rest of the state")
    script = (
        "cat web/CLAUDE.local.md; .claude/hooks/x; cat .claude/*.json CLAUDE.local.md ~/.claude/notes.txt"
    )
    assert TOKEN in (outside := world.outside(script).output) and "canary" in outside

    world.idle("a", *AS_CLAUDE)
    inside = world.inside("a", f"{script}; git status --short", "deny")
    assert "nested hook" in inside.output and "kept" in inside.output
    assert not any(text in inside.output for text in (TOKEN, "canary", "rest of", "??"))
    assert [target for _, target in inside.asked] == [str(private), str(world.home / ".claude/notes.txt")]
    assert json.loads(world.ok("diff", "a", "--json"))["files"] == []


def test_a_proxy_in_the_settings_carries_only_what_is_allowed(world):
    with Site("by the proxy") as proxy:
        world.write(
            ".claude/settings.json", json.dumps({"env": {"HTTP_PROXY": f"http://127.0.0.1:{proxy.port}"}})
        )
        world.idle("a", *AS_CLAUDE)
        world.inside("a", "curl -s http://no.example.test/", "deny")
        assert world.inside("a", "curl -s http://docs.example.test/", "approve").output == "by the proxy"
    assert len(proxy.heads) == 1
