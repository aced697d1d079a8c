import pytest

from agentdeck.git.review.clashes import find_clashes
from agentdeck.git.review.reviewer import Reviewer
from tests.support.git_lab import create, inside, outside


@pytest.mark.parametrize("unrelated", [False, True])
def test_each_rival_gets_its_own_conflicts(home, repo, unrelated):
    scripts = {"clean": "save c", "both": "save a 1; save b 1", "apart": "save d", "one": "save b 2"}
    heads = {
        name: outside(repo, f"git checkout -q --detach main; {script}; git rev-parse HEAD")
        for name, script in scripts.items()
    }
    if unrelated:  # git refuses to merge it
        heads["orphan"] = outside(repo, "git commit-tree -m orphan HEAD^{tree}")
    outside(repo, "git checkout -q main")
    workspace = create(home, repo)
    inside(workspace, "save a; save b")
    workspace.sync()
    reviewer = Reviewer(workspace)
    found = find_clashes(reviewer.store, reviewer.review(), heads)
    assert {clash.name: clash.files for clash in found} == {"both": ("a", "b"), "one": ("b",)}
