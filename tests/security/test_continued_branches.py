import pytest

from agentdeck.git.branch import BranchStart
from agentdeck.git.repository import discover
from agentdeck.git.worktree.workspace import Workspace
from tests.support.git_lab import outside
from tests.support.servers import Site
from tests.support.world import git


@pytest.mark.guard
@pytest.mark.full
def test_a_forks_commit_chooses_no_host_for_the_checkout_to_contact(world):
    def continue_as(name):
        places = {"worktree": world.home / name, "state": world.home / "state" / name}
        Workspace.create(
            discover(world.repo), name, **places, base=None, private=True, branch=BranchStart(name, tip)
        )

    with Site() as site:
        outside(
            world.repo,
            f"""git lfs install; git checkout -q --detach; save .gitattributes '*.bin filter=lfs -text'
            save a.bin; git config -f .lfsconfig lfs.url http://127.0.0.1:{site.port}
            git add .; git commit -qm Theirs; git tag tip; git checkout -q main; rm -r .git/lfs""",
        )
        tip = git(world.repo, "rev-parse", "tip")
        git(world.repo, "tag", "-d", "tip")
        continue_as("first")
        continue_as("second")  # nor does the first agent's branch vouch for it
        assert site.connections == 0
        git(world.repo, "branch", "mine", tip)
        world.outside("git checkout -q mine")
        assert site.connections
