"""What goes along with an agent to another machine, and what stays."""

import json
import os
import subprocess

import pytest

from tests.support import real_agents
from tests.support.model_server import FINISHED
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

REFRESH = "sk-ant-ort01-" + "r3Fr9" * 12
SKILL = "---\nname: {}\ndescription: Knows the sea\n---\nSwim.\n"


def found_there(other, text):
    """With grep, which goes on where a running agent moves a file meanwhile."""
    return subprocess.run(["grep", "-rlsF", "--", text, other.home], capture_output=True).stdout.splitlines()


def install_there(other):
    tools = f"{real_agents.BIN}:{real_agents.TOOLS}/node/bin"
    other.program.write_text(other.program.read_text().replace("exec ", f"PATH={tools}:$PATH exec ", 1))


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_real_agent_has_its_settings_and_after_one_answer_its_key(world, model, other, agent):
    install_there(other)
    world.write(".claude/CLAUDE.md", "Always mention the walrus.\n")
    world.write(".codex/AGENTS.md", "Always mention the walrus.\n")
    world.write(f".{agent}/skills/narwhal/SKILL.md", SKILL.format("narwhal"))
    world.write(".agents/skills/manatee/SKILL.md", SKILL.format("manatee"))
    world.write(".claude/.credentials.json", json.dumps({"mcpOAuth": {"x": {"refreshToken": REFRESH}}}))
    world.write(".codex/.credentials.json", json.dumps({"x": {"refresh_token": REFRESH}}))

    hook = world.write(".claude/hooks/note.sh", "#!/bin/sh\necho The orca says hello\n", 0o755)
    world.write(".claude/guard.sh", "#!/bin/sh\n~/.claude/scripts/inner\n", 0o755)
    world.write(".claude/scripts/inner", "#!/bin/sh\necho So does the beluga\n", 0o755)
    commands = [{"type": "command", "command": each} for each in (str(hook), "~/.claude/guard.sh")]
    hooks = {"UserPromptSubmit": [{"hooks": commands}]}
    world.write(".claude/settings.json", json.dumps({"hooks": hooks}))

    world.write(world.repo / "CLAUDE.local.md", "And the dugong.\n")
    world.write(world.repo / "AGENTS.override.md", "And the dugong.\n")

    said = world.run("new", "bare", "--on", "big", "--agent", agent).stderr
    assert "login" in said and "--send-keys" in said, said
    assert not found_there(other, real_agents.API_KEY)
    world.ok("rm", "bare")

    task = ("--agent", agent, "--prompt", "run: touch made.txt", "--permission-mode", "sandbox-only")
    world.ok("new", "a", "--on", "big", "--send-keys", *task)
    eventually(lambda: world.agent("a")["last_answer"] == FINISHED, lambda: world.screen("a"), timeout=120)
    assert "made.txt" in world.ok("diff", "a")
    words = ["walrus", "narwhal", "dugong", *(["orca", "beluga"] if agent == "claude" else ["manatee"])]
    assert [word for word in words if word in str(model.requests)] == words
    assert not found_there(other, REFRESH)
    assert not os.path.exists(other.home / f".{agent}/skills")
    assert "with their keys" in world.ok("new", "b", "--on", "big", "--agent", agent, "--dry-run")


def test_a_key_helper_goes_only_with_the_keys(world, other):
    world.write(".claude/key.sh", "#!/bin/sh\necho the-porpoise\n", 0o755)
    world.write(".claude/scripts/unnamed", "#!/bin/sh\necho the-vaquita\n", 0o755)
    world.write(".claude/scripts/line", "#!/bin/sh\necho the-dolphin\n", 0o755)
    line = {"type": "command", "command": "~/.claude/scripts/line"}
    world.write(".claude/settings.json", json.dumps({"apiKeyHelper": "~/.claude/key.sh", "statusLine": line}))
    for program in (other.program.with_name("claude"), world.home.parent / "ssh-bin/claude"):
        world.write(program, "#!/bin/sh\n", 0o755)

    assert "~/.claude/key.sh" in world.run("new", "a", "--on", "big", "--agent", "claude").stderr
    assert found_there(other, "the-dolphin") and not found_there(other, "the-porpoise")
    world.ok("new", "b", "--on", "big", "--agent", "claude", "--send-keys")
    assert found_there(other, "the-porpoise") and not found_there(other, "the-vaquita")
