"""The user is told of a repository in an agent's worktree that their own git would obey."""

from pathlib import Path

import pytest

from agentdeck.git.worktree.nested import warning_of_nested
from tests.support.git_lab import create, inside, outside
from tests.support.waiting import eventually
from tests.support.world import make_repo

pytestmark = pytest.mark.guard


def test_each_one_is_named_but_a_submodule_of_the_users_which_is_guarded(home):
    repo, canary = make_repo(home / "shop"), home / "canary"
    add = f"git -c protocol.file.allow=always submodule -q add {make_repo(home / 'lib')}"
    outside(repo, f"{add}; git commit -qm lib")
    workspace = create(home, repo)
    top = workspace.worktree

    def warning():
        return warning_of_nested(workspace, [top, *filter(Path.is_dir, top.iterdir())])

    plant = f"git config core.fsmonitor 'touch {canary}; false'"
    inside(workspace, f"mkdir plain; cd lib; {plant}")
    outside(top / "lib", "git status")
    assert warning() is None and not canary.exists()
    inside(
        workspace,
        f"""git init -q --bare bare; mkdir pointing; echo gitdir: ../bare >pointing/.git
        git init -q clone; cd clone; {plant}""",
    )
    assert " in bare, clone, pointing: " in warning()
    outside(top / "clone", "git status")
    assert canary.exists()


@pytest.mark.full
def test_the_notice_comes_and_goes_with_the_repository(world):
    world.outside("mkdir src; touch src/tracked; git add src; git commit -qm src")

    def is_told(name):
        return any("Do not run your own git in src: " in each for each in world.agent(name)["notices"])

    world.idle("a")
    assert not is_told("a")
    world.inside("a", "git init -q src")
    eventually(lambda: is_told("a"))
    world.inside("a", "rm -rf src/.git")
    eventually(lambda: not is_told("a"))
    world.new("brief", "git init -q src")
    world.finish("brief")
    eventually(lambda: is_told("brief"))
