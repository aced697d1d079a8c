"""Real agent CLIs with a second repository."""

import json

import pytest

from tests.profiles.test_agents import surely
from tests.support.world import make_repo


@pytest.mark.full
@pytest.mark.parametrize("agent", ["claude", "gemini"])
def test_the_agent_knows_of_it_and_writes_in_its_worktree(world, model, agent):
    lib = make_repo(world.home / "src/lib")
    for name, key in ((".claude.json", "projects"), (".gemini/trustedFolders.json", None)):
        document = json.loads((world.home / name).read_text())
        trusted = document[key] if key else document
        trusted[str(lib)] = trusted[str(world.repo)]
        world.write(name, json.dumps(document))
    options = ("--agent", agent, "--permission-mode", "sandbox-only", "--with", lib)
    world.ok("new", "a", *options, "--prompt", "run: touch ../lib/tax")
    surely(world, "done")
    assert "../lib/tax" in world.ok("diff", "a", "--stat") and not (lib / "tax").exists()
    assert str(lib) in json.dumps(model.requests)
