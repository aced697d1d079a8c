"""The set-up card, through the commands. What is found is tested in this process, since that is quicker."""

import json
import os

import pytest

from agentdeck.api.agent import Backend
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import NewAgent
from agentdeck.config.load import answers_path, load_config, untrusted_project_file
from agentdeck.machine.local import LocalMachine
from tests.support.servers import Site
from tests.support.waiting import eventually
from tests.support.world import git

machine = LocalMachine()


def commit(world, files):
    for name, text in files.items():
        world.write(world.repo / name, text)
    git(world.repo, "add", "-A")
    git(world.repo, "commit", "-qm", "More")


def card(world, **task):
    """By target, with paths from the repository."""
    request = NewAgent(name="", directory=world.repo, **{"agent": "shell", **task})
    return {entry.target.removeprefix(f"{world.repo}/"): entry for entry in machine.card([request])}


def answer(world, entry, on):
    machine.answer_card(world.repo, [entry.answered(on)])


@pytest.fixture
def with_env(world):
    commit(world, {".gitignore": ".env\n*.pyc\n*.db\nbuild/\n"})
    world.write(world.repo / ".env", "API_TOKEN=canary-0123456789\n")


def test_one_answer_reaches_running_agents_and_later_tasks_ask_nothing(world, with_env, monkeypatch):
    git(world.repo, "clone", "-q", "--bare", ".", "../remote.git")
    git(world.repo, "remote", "add", "origin", str(world.home / "src/remote.git"))
    commit(world, {"package.json": "{}"})
    with Site() as index:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", url := f"http://localhost:{index.port}")
        assert "Answer once" in world.run("new", "a", "--", "sleep", "infinity").stderr
        world.idle("b")
        [asked] = world.cards()
        assert (asked["kind"], asked["target"], asked["held"]) == ("set-up", str(world.repo), 0)
        shown = {(each["target"], each["on"], each["secret"]) for each in asked["entries"]}
        assert shown >= {
            (str(world.repo / ".env"), False, True),
            (str(world.home / "src/remote.git"), True, False),
            (f"localhost:{index.port}", True, False),
        }
        assert world.agent("a")["state"] != "waiting" and "SECRET" in world.ok("inbox")
        assert "has no entry" in world.run("approve", asked["id"], "--on", ".evn").stderr
        assert "for its project" in world.run("approve", asked["id"], "--scope", "once").stderr

        world.ok("approve", asked["id"], "--on", ".env")
        assert world.cards() == []
        world.idle("c")
        assert world.cards() == []
        for name in ("b", "c"):
            done = world.inside(name, f"git fetch -q origin && curl -s --noproxy '' {url} && cat .env")
            assert "hello from the host" in done.output and "canary" in done.output

    world.ok("set-up", "--agent", "shell", "--off", ".env")
    assert "canary" not in world.inside("b", "cat .env", answer="deny").output


def test_a_denied_card_grants_nothing_and_does_not_come_back(world, with_env):
    commit(world, {"go.mod": "module example.test/shop\n"})
    world.idle("a")
    world.ok("deny", world.cards()[0]["id"])
    assert load_config(world.repo).sandbox == load_config(None).sandbox
    world.idle("b")
    assert world.cards() == []
    listed = json.loads(world.ok("set-up", "--agent", "shell", "--json"))
    assert [(each["on"], each["answered"]) for each in listed] == [(False, True)] * 2


def test_skipping_own_prompts_needs_a_restart_and_gives_way_to_a_chosen_mode(world, with_env):
    world.write("bin/claude", '#!/bin/sh\necho "<$*>"; exec sleep infinity\n', 0o755)
    world.configure('[agents.claude]\ncommand = ["~/bin/claude"]\nversion_args = []\n')
    world.ok("new", "a")
    said = world.run("approve", world.cards()[0]["id"], "--on", "own prompts").stderr
    assert "agentdeck resume a" in said
    eventually(lambda: "own prompts" in "".join(world.agent("a")["notices"]))
    assert "--dangerously" not in world.screen("a")
    world.ok("stop", "a")
    world.ok("resume", "a")
    world.see("a", "--dangerously-skip-permissions")

    def skips(**task):
        request = NewAgent(name="b", directory=world.repo, **task)
        return "--dangerously" in machine.preview(request).lines["command"]

    assert skips() and not skips(permission_mode="own") and not skips(sandbox=Backend.NONE)


def test_a_project_that_needs_nothing_has_no_card_but_what_is_left_behind_is_said(world):
    git(world.repo, "remote", "add", "origin", "git@forge.example.test:team/shop.git")
    world.write(world.repo / "README.md", "changed")
    said = world.run("new", "a", "--", "sleep", "infinity").stderr
    assert "uncommitted changes" in said and "README.md" in said
    assert world.cards() == []
    assert not card(world)["forge.example.test:22"].on


def test_only_the_project_file_that_was_shown_is_trusted(world):
    commit(world, {".agentdeck.toml": '[worktree]\ncheck = "make test"\n'})
    shown = card(world)[".agentdeck.toml"]
    assert not shown.on and "worktree.check" in shown.reason
    world.write(world.repo / ".agentdeck.toml", '[sandbox.files]\nwrite = ["~"]\n')
    with pytest.raises(UserError, match="has changed"):
        answer(world, shown, True)
    assert untrusted_project_file(world.repo)

    answer(world, card(world)[".agentdeck.toml"], True)
    assert not untrusted_project_file(world.repo)
    answer(world, card(world)[".agentdeck.toml"], False)
    assert untrusted_project_file(world.repo) and card(world)[".agentdeck.toml"].answer is False
    world.write(world.repo / ".agentdeck.toml", "theme = 'dark'\n")
    assert card(world)[".agentdeck.toml"].is_open
    world.write(world.repo / ".agentdeck.toml", "theme =")
    assert "broken" in card(world)[".agentdeck.toml"].reason


def test_ignored_files_are_offered_or_named_unless_they_are_litter_or_come_anyway(world, with_env):
    for name in ("api/.env", "a.pyc", "dev.db", "build/.env", os.fsdecode(b"\xff.db")):
        world.write(world.repo / name, "x")
    found = card(world)
    assert list(found) == [".env", "api/.env", "other ignored files"]
    assert "dev.db" in found["other ignored files"].reason
    assert card(world, sandbox=Backend.NONE)[".env"].kind == "copy"
    world.configure(f'[worktree]\ncopy = ["*.db", "api"]\n[sandbox.files]\nhide = ["{world.repo}/.env"]\n')
    assert card(world) == {}


@pytest.mark.parametrize(
    ("manifest", "npmrc", "hosts"),
    [
        ("web/package.json", "", ["registry.npmjs.org"]),
        ("package.json", "registry=https://npm.example.test/", ["npm.example.test"]),
        ("package.json", "@a:registry=https://npm.example.test/", ["registry.npmjs.org", "npm.example.test"]),
        ("tests/data/app/package.json", "", []),
    ],
)
def test_the_package_index_is_the_one_that_the_users_tools_would_use(world, manifest, npmrc, hosts):
    commit(world, {manifest: "{}"})
    world.write(".npmrc", npmrc)
    assert [entry.target for entry in card(world).values() if entry.kind == "host"] == [
        f"{host}:443" for host in hosts
    ]


def test_an_answer_is_a_setting_that_can_be_edited_and_a_no_leaves_the_rest(world):
    commit(world, {"go.mod": "module example.test/shop\n"})
    mine = '# mine\n[sandbox.network]\nallow = ["docs.example.test"]\n'
    world.write(answers_path(world.repo), mine)
    index = "proxy.golang.org:443"
    answer(world, card(world)[index], True)
    assert index in load_config(world.repo).sandbox.network.allow and card(world)[index].on
    answer(world, card(world)[index], False)
    assert answers_path(world.repo).read_text() == mine

    answer(world, card(world)[index], True)
    world.write(answers_path(world.repo), mine)
    assert card(world)[index].answer is False


def test_looking_at_the_checkout_runs_no_filter(world):
    commit(world, {".gitattributes": "*.md filter=noisy\n"})
    git(world.repo, "config", "filter.noisy.clean", f"touch {world.home}/ran; cat")
    git(world.repo, "config", "filter.noisy.required", "true")
    world.write(world.repo / "README.md", "HELLO\n")  # of the same size, so git has to read it
    assert "README.md" in card(world)["uncommitted changes"].reason
    assert not (world.home / "ran").exists()
    git(world.repo, "status")
    assert (world.home / "ran").exists()


def test_the_usual_install_command_does_not_displace_the_projects_own(world):
    commit(world, {"package.json": '{"dependencies": {"a": "1"}}', "package-lock.json": "{}"})
    assert card(world)["npm ci"].on
    commit(world, {".agentdeck.toml": '[worktree]\nsetup = "make deps"\n'})
    world.ok("set-up", "--agent", "shell", "--accept", "--on", ".agentdeck.toml")
    assert load_config(world.repo).worktree.setup == "make deps"


def test_another_agents_local_files_bring_no_card(world):
    commit(world, {".gitignore": "*.local.*\n"})
    for name in ("CLAUDE.local.md", "api/.claude/settings.local.json", "app.local.yml"):
        world.write(world.repo / name, "{}")
    found = card(world)
    assert list(found) == ["app.local.yml", "other ignored files"]
    assert "CLAUDE.local.md" in found["other ignored files"].reason


@pytest.fixture
def uninstalled(world, monkeypatch):
    """Agent `a`, started before the card's `npm ci` was accepted. Returns the file that counts installs."""
    commit(world, {"package.json": "{}", "package-lock.json": "{}"})
    script = '#!/bin/sh\necho "$1" >> installs; [ ! -e broken ] || { echo no such package; exit 7; }\n'
    monkeypatch.setenv("PATH", f"{world.write('bin/npm', script, 0o755).parent}:{os.environ['PATH']}")
    world.idle("a")
    return world.worktree("a") / "installs"


def test_an_install_command_that_is_accepted_late_is_run_once(world, uninstalled):
    assert "`npm ci` is running" in world.run("approve", world.cards()[0]["id"]).stderr
    eventually(lambda: uninstalled.exists() and not world.agent("a")["notices"])
    answer(world, card(world)["npm ci"], True)
    world.ok("stop", "a")
    world.ok("resume", "a")
    assert world.inside("a", "cat installs").output == "ci\n"


@pytest.mark.full
def test_a_stopped_agent_installs_at_its_next_start_and_a_failure_is_told(world, uninstalled):
    world.inside("a", "touch broken")
    world.ok("stop", "a")
    answer(world, card(world)["npm ci"], True)
    world.ok("resume", "a")
    eventually(lambda: "status 7 in a (no such package)" in "".join(world.agent("a")["notices"]))


@pytest.mark.full
def test_no_install_is_run_beside_the_agents_own(world, uninstalled):
    world.inside("a", "npm install")
    assert "by itself" in world.run("approve", world.cards()[0]["id"]).stderr
    assert world.inside("a", "cat installs").output == "install\n"


@pytest.mark.full
@pytest.mark.parametrize("world", ["complete"], indirect=True)
def test_an_answer_reaches_containers_too(world, with_env, monkeypatch):
    test_one_answer_reaches_running_agents_and_later_tasks_ask_nothing(world, with_env, monkeypatch)
