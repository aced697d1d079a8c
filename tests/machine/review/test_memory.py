"""What an agent adds to its memory is offered back, and goes back only as it was shown."""

import json
import re

import pytest

from tests.support.tmux import Tmux
from tests.support.waiting import eventually


@pytest.fixture
def index(world):
    """The user's own memory of the project, with an agent that has a copy of it."""
    project = re.sub(r"\W|_", "-", str(world.repo))
    file = world.write(f".claude/projects/{project}/memory/MEMORY.md", "- old\n")
    world.idle("a", "--agent", "claude")
    return file


def test_additions_are_offered_at_review_and_kept_as_shown(world, index):
    assert "memory" not in world.run("diff", "a").stderr
    secret = world.write("private.md", "canary")
    world.inside("a", f"cd {index.parent}; echo '- new' >> MEMORY.md; echo topic > a.md; ln -s {secret} b.md")
    assert "agentdeck memory a" in world.run("diff", "a").stderr and index.read_text() == "- old\n"
    shown = world.ok("memory", "a")
    assert "+- new" in shown and "+topic" in shown and "canary" not in shown

    world.inside("a", f"echo '- unseen' >> {index}")
    world.ok("memory", "a", "--keep")
    assert index.read_text() == "- old\n- new\n" and index.with_name("a.md").read_text() == "topic\n"

    index.write_text("- mine")
    assert [each["after"] for each in json.loads(world.ok("memory", "a", "--json"))] == ["- mine\n- unseen\n"]
    index.write_text("- mine again")
    assert "has changed since" in world.run("memory", "a", "--keep").stderr
    world.ok("memory", "a", "--drop")
    assert (world.ok("memory", "a", "--json").strip(), index.read_text()) == ("[]", "- mine again")


@pytest.mark.full
def test_the_review_pane_offers_it(world, index):
    world.inside("a", f"printf -- '- use uv\\u200b\\n' >> {index}")
    with Tmux.dashboard(world) as tmux:
        tmux.command("g")
        tmux.see("It has added to its memory.")
        tmux.press("M")
        tmux.see("MEMORY.md", "+- use uv\\u200b")
        tmux.press("Enter")
        tmux.see("Keep it")
        tmux.press("Enter")
        eventually(lambda: "use uv" in index.read_text())
        tmux.see_no("It has added to its memory.")


@pytest.mark.full
@pytest.mark.parametrize(
    ("agent", "name"),
    [("opencode", ".config/opencode/AGENTS.md"), ("copilot", ".copilot/copilot-instructions.md")],
)
def test_additions_to_the_users_instructions_are_offered(world, agent, name):
    file = world.write(name, "- old\n")
    world.idle("a", "--agent", agent)
    assert "memory" not in world.run("diff", "a").stderr
    world.inside("a", f"echo '- new' >> {file}")
    assert "+- new" in world.ok("memory", "a") and file.read_text() == "- old\n"
    world.ok("memory", "a", "--keep")
    assert file.read_text() == "- old\n- new\n"


@pytest.mark.full
def test_gemini_finds_what_was_kept_for_a_project_that_was_new_to_it(world, model):
    others = world.write(".gemini/tmp/shop/memory/MEMORY.md", "of another shop")
    world.write(".gemini/tmp/shop/.project_root", "/elsewhere/shop")
    note = "run: cd ~/.gemini/tmp/shop && mkdir -p memory && echo MARK-learned > memory/MEMORY.md"
    world.ok("new", "a", "--agent", "gemini", "--permission-mode", "sandbox-only", "--prompt", note)
    eventually(lambda: "+MARK-learned" in world.ok("memory", "a"), lambda: world.screen("a"), timeout=120)
    world.ok("memory", "a", "--keep")
    world.ok("stop", "a")
    assert others.read_text() == "of another shop" and world.ok("memory", "a", "--json").strip() == "[]"
    model.requests.clear()
    with Tmux(["gemini", "--prompt-interactive=hello"], world.repo) as terminal:
        assert "MARK-learned" in json.dumps(eventually(lambda: model.requests, terminal.screen, timeout=120))
