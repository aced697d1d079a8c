from agentdeck.git.checkpoints import roll_back, save_checkpoint
from agentdeck.git.review import Reviewer
from tests.support.git_lab import create, outside


def test_tidying_drops_passing_snapshots_and_keeps_the_rest(world):
    workspace = create(world.home, world.repo)
    reviewer, file = Reviewer(workspace), workspace.worktree / "a"
    states = {}
    for text in ("saved", "passing", "reviewed", "present"):
        file.write_text(text)
        states[text] = reviewer.snapshots()
    save_checkpoint(reviewer, states["saved"], "turn")
    reviewer.store.hold("reviewed", states["reviewed"][0].tree)
    outside(reviewer.store.data, "find objects -type f -exec touch -d '2 hours ago' {} +")
    reviewer.store.tidy()
    left = [reviewer.store("cat-file", "-p", f"{state[0].tree}:a", ok=(0, 128)) for state in states.values()]
    assert left[:3] == ["saved", "", "reviewed"]
    assert reviewer.snapshots() == states["present"]
    roll_back(reviewer, 1)
    assert file.read_text() == "saved"
