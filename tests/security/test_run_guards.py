"""`agentdeck run` keeps a command from planting what the host would run later."""

import shlex

import pytest

from tests.support.world import AGENTDECK, git, make_repo

pytestmark = pytest.mark.guard


RUN = shlex.join([*AGENTDECK, "run"])


def test_git_and_tool_configuration_are_read_only(world):
    make_repo(world.repo / "vendor/nested")
    for name in (".vscode/tasks.json", ".mcp.json", ".claude/settings.json", "secrets.env"):
        world.write(world.repo / name, "A=1\n")
    world.configure(f'[sandbox.env]\nfiles = ["{world.repo}/secrets.env"]\n')
    acts = [
        "touch .git/hooks/planted",
        "touch vendor/nested/.git/planted",
        "echo >> .vscode/tasks.json",
        "echo >> .mcp.json",
        "touch .claude/planted",
        "rm secrets.env",
        "mv vendor moved",
        "mv .vscode old-settings",
    ]
    script = "".join(f"({act}) 2>/dev/null && echo did; " for act in acts) + "touch vendor/nested/fine"
    assert world.ok("run", "sh", "-c", script) == ""
    assert world.outside(script).output.count("did") == len(acts)


def test_a_file_given_as_input_cannot_be_opened_for_writing(world):
    note = world.write("docs/note", "canary\n")
    act = "sh -c 'echo planted >> /proc/self/fd/0'"
    world.outside(f"{RUN} {act} < {note}")
    assert note.read_text() == "canary\n"
    world.outside(f"{act} < {note}")
    assert "planted" in note.read_text()


def test_a_planted_git_file_does_not_open_another_repository(world):
    plain = world.write("plain/file", "").parent
    world.write(plain / ".git", f"gitdir: {world.repo}/.git\n")
    assert "Start" not in world.run("run", "--no-ask", "git", "log", cwd=plain).stdout
    assert "Start" in git(plain, "log")


def test_linked_configuration_and_hooks_in_the_checkout_are_read_only(world):
    world.write(world.repo / "scripts/hooks/pre-commit", "")
    git(world.repo, "config", "core.hooksPath", "scripts/hooks")
    (world.repo / ".mcp.json").symlink_to(world.write(world.repo / "cfg/mcp.json", "{}"))
    acts = ["echo >> .mcp.json", "rm .mcp.json", "echo >> scripts/hooks/pre-commit"]
    script = "cat .mcp.json; " + "".join(f"({act}) 2>/dev/null && echo did; " for act in acts) + "true"
    assert world.ok("run", "sh", "-c", script) == "{}"
    assert world.outside(script).output.count("did") == len(acts)
