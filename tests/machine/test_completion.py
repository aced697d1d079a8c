"""What the form's fields and the shell complete to."""

from pathlib import Path

from agentdeck.api.tasks import Completing, NewAgent
from agentdeck.machine.local import LocalMachine
from tests.support.world import git, make_repo


def test_refs_complete_by_their_start_and_then_by_any_part(home):
    repo = make_repo(home / "shop")
    for ref in ("heads/hotfix", "heads/fix/login", "remotes/origin/fix/cart", "tags/fixed"):
        git(repo, "update-ref", f"refs/{ref}", "HEAD")
    complete = LocalMachine().complete
    assert complete(Completing.BASE, "fix", repo) == ["fix/login", "fixed", "hotfix", "origin/fix/cart"]
    assert complete(Completing.BRANCH, "fix/", Path("~/shop")) == ["fix/login", "fix/cart"]
    assert complete(Completing.BASE, "", home / "nowhere") == []


def test_the_machine_says_what_a_tilde_means(home):
    repo, machine = make_repo(home / "src/shop"), LocalMachine()
    for name in ("src/shelf", "src/.hidden"):
        (home / name).mkdir()
    assert machine.complete(Completing.REPOSITORY, "~/src/", repo) == ["~/src/shelf/", "~/src/shop"]
    assert machine.complete(Completing.REPOSITORY, "../sho", repo) == ["../shop"]
    assert machine.complete(Completing.REPOSITORY, "~/\0/", repo) == []
    assert machine.offer(Path("~/src/shop")).repo == str(repo)
    request = NewAgent(name="a", directory=Path("~/src/shop"), command=("true",))
    assert machine.preview(request).record.repo == str(repo)
