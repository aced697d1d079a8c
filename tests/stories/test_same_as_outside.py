"""Inside is the same as outside, or the difference is on the set-up card.

Each test does the same thing twice in a cluttered home: first as the user, and then in a sandbox whose card
has been answered with yes. The results have to be equal, with no prompt. So every difference
is on the card. Each test also lists what its card may ask, since all else has to arrive unasked.
"""

import json
import os
import re

import pytest

from agentdeck.profiles.catalog import find_profile
from tests.support import clutter
from tests.support.real_agents import TOOLS
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import git, is_running, requests_of

# Agents do not wait for an MCP server, so the command does.
TASK = "run: zsh -ic 'until [ -e mcp-ready ]; do sleep 0.1; done; printenv FROM_PLUGIN FROM_SOURCED'"
EVERY_AGENT = {"home", "docs", "variable", "plugin", "sourced"}
# The marks that reach the model outside, which shows that the clutter works; and what the card asks.
AGENTS = {
    "claude": (
        {"skill", "tracked", "parent", "import", "local", "asked", "settings", "memory", "hook"},
        {"notes/project.md"},
    ),
    "codex": ({"skill", "import", "local", "settings", "shared"}, set()),
    "pi": ({"skill", "tracked", "parent", "local", "shared"}, set()),
    "gemini": ({"skill", "tracked", "import", "hook", "memory", "shared"}, set()),
    "opencode": ({"skill", "tracked", "import", "shared"}, set()),
    "copilot": ({"skill", "tracked", "local"}, set()),
    "qwen": ({"tracked", "import", "local"}, set()),
}


def first_and_in_full(first, *others):
    return [first, *(pytest.param(name, marks=pytest.mark.full) for name in others)]


def say_yes_to_the_card(world, *options):
    """Returns what it asked for, with paths taken from the home."""
    entries = json.loads(world.ok("set-up", "--json", *options))
    targets = [entry["target"] for entry in entries if entry["kind"] not in ("note", "skip", "host")]
    hosts = [
        f"--off={entry['target']}" for entry in entries if entry["kind"] == "host"
    ]  # none is needed here
    world.ok("set-up", "--accept", *(f"--on={target}" for target in targets), *hosts, *options)
    return {target.removeprefix(f"{world.home}/") for target in targets}


def what_reached(model, screen):
    """Once the model has the output of its command."""

    def answered():
        assert not (held := [each for each in requests_of("a") if each.held]), held
        return [request for request in model.requests if "MARK-plugin" in json.dumps(request[1])]

    path, body = eventually(answered, screen, timeout=60)[0]
    tools = [
        inner
        for tool in body["tools"]
        for inner in tool.get("functionDeclarations") or tool.get("tools") or [tool]
    ]
    return {
        "marks": set(re.findall(r"(?:MARK|\bmark)-([a-z]+)", json.dumps(body))),
        "tools": {tool.get("function", tool).get("name") or tool["type"] for tool in tools}
        - {"WaitForMcpServers"},
        "provider": (path, body.get("model"), set(model.authorizations)),
    }


@pytest.mark.parametrize("agent", first_and_in_full(*AGENTS))
def test_the_model_gets_the_same_instructions_tools_and_permissions(world, model, agent):
    clutter.furnish(world)
    getattr(clutter, agent)(world)
    marks, asked = AGENTS[agent]
    profile = find_profile(agent, world.repo)
    task = [word.replace("{prompt}", TASK) for word in profile.prompt_args]
    # These keep it from calling home, or from starting a daemon that would outlive the test.
    variables = [f"{name}={value}" for name, value in profile.env.items()]
    flags = [word for flag in profile.sandbox_flags for word in flag.add]
    with Tmux(["env", *variables, *profile.command, *flags, *task], world.repo) as terminal:
        outside = what_reached(model, terminal.screen)
        pid = int(terminal.ask("pane_pid"))
    eventually(lambda: not is_running(pid), "the agent to end")  # it saves its settings as it does
    model.requests.clear()
    model.authorizations.clear()
    (world.repo / "mcp-ready").unlink()
    assert outside["marks"] >= EVERY_AGENT | marks
    assert agent == "copilot" or outside["tools"].isdisjoint(
        ("WebFetch", "web_fetch", "webfetch")
    )  # denied by the project

    assert say_yes_to_the_card(world, "--agent", agent) == asked
    world.ok("new", "a", "--agent", agent, "--prompt", TASK)
    assert what_reached(model, lambda: world.screen("a")) == outside


@pytest.mark.full
@pytest.mark.parametrize("world", ["complete"], indirect=True)
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_so_it_does_from_a_container(world, model, agent):
    test_the_model_gets_the_same_instructions_tools_and_permissions(world, model, agent)


def python_project(world):
    world.write(world.repo / "src/shop/__init__.py", "")
    world.write(
        world.repo / "test_shop.py",
        """import pathlib, unittest, shop, dep
class Test(unittest.TestCase):
    def test(self):
        print("RESULT", shop.__file__, dep.NAME, pathlib.Path(".env").read_text())
""",
    )
    world.write(world.repo / ".env", "MODE=test")
    assert world.outside("python3 -m venv --without-pip .venv").code == 0
    (packages,) = world.repo.glob(".venv/lib/*/site-packages")
    world.write(packages / "shop.pth", f"{world.repo}/src\n")
    world.write(packages / "dep.py", "NAME = 'installed'\n")
    return ".venv/bin/python -m unittest", {"src/shop/.env"}


def node_project(world):
    world.write(".npmrc", "script-shell=/bin/bash\n")
    world.write(world.repo / "package.json", '{"scripts": {"test": "runner"}}')
    script = "#!/usr/bin/env node\nconsole.log('RESULT', process.cwd(), process.env.npm_config_script_shell)"
    runner = world.write(world.repo / "node_modules/runner/cli.js", script, 0o755)
    (world.repo / "node_modules/.bin").mkdir()
    (world.repo / "node_modules/.bin/runner").symlink_to(f"../runner/{runner.name}")
    return "npm test", set()


def rust_project(world):
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    world.write(".cargo/config.toml", '[env]\nFROM_CONFIG = "configured"\n')
    world.write("src/lib/Cargo.toml", package.format("dep"))
    world.write("src/lib/src/lib.rs", 'pub const NAME: &str = "neighbour";')
    world.write(
        world.repo / "Cargo.toml", package.format("shop") + '[dependencies]\ndep = { path = "../lib" }'
    )
    test = '#[test] fn t() { println!("\\nRESULT {} {}", dep::NAME, env!("FROM_CONFIG")); }'
    world.write(world.repo / "src/lib.rs", test)
    return "cargo test --offline --lib -- --nocapture", {"src/lib"}


def go_project(world):
    world.write(".config/go/env", "GOFLAGS=-tags=mine\n")
    world.write("src/lib/go.mod", "module dep\ngo 1.19\n")
    world.write("src/lib/dep.go", 'package dep\nconst Name = "neighbour"\n')
    world.write(world.repo / "go.mod", "module shop\ngo 1.19\nrequire dep v0.0.0\nreplace dep => ../lib\n")
    test = 'import ("dep"; "testing")\nfunc TestShop(t *testing.T) { println("RESULT", dep.Name) }\n'
    world.write(world.repo / "shop_test.go", f"//go:build mine\n\npackage shop\n{test}")
    return "go test -vet=off -count=1 -v .", {"src/lib"}


@pytest.mark.parametrize("project", first_and_in_full(python_project, node_project, rust_project, go_project))
def test_a_projects_tests_give_the_same_result(world, project):
    def result(outcome):
        assert outcome.code == 0, outcome.output
        return re.search(r"RESULT .*", outcome.output)[0]

    os.environ["PATH"] = f"{TOOLS}/node/bin:{os.environ['PATH']}"
    clutter.furnish(world)
    world.write(world.repo / ".gitignore", ".env\n.venv\nnode_modules\ntarget\n__pycache__\n")
    command, asked = project(world)
    outside = result(world.outside(f"zsh -ic '{command}'"))
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Project")

    assert say_yes_to_the_card(world, "--agent", "shell") == asked
    world.idle("a")
    assert result(world.inside("a", f"zsh -ic '{command}'")) == outside
