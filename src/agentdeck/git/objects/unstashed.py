"""A repository's objects without what its stashes hold, for a command that runs in the user's own checkout.

Such a command reads the user's real refs, so it gets all that they and the index reach. Of the stashes it
gets the commits and the trees, without which `git log --all` would fail, and no file's content.
"""

from pathlib import Path

from agentdeck.git.branch import made_by_agents
from agentdeck.git.command import Git
from agentdeck.git.layout import Checkout, CheckoutRecord, WorkspaceRecord
from agentdeck.git.objects.lent import copy_objects, lend_commit, lend_refs
from agentdeck.git.objects.packs import HEADS, objects_beyond, present
from agentdeck.git.repository import Repository
from agentdeck.git.sync.mirror import SHOWN

STASH = "refs/stash"


class UnstashedObjects:
    def __init__(self, repository: Repository, state: Path) -> None:
        self._own = Git(repository.git_dir)
        start = self._own.commit_of("HEAD") or self._own("rev-parse", f"{STASH}^")
        record = CheckoutRecord(
            path=".",
            common_dir=str(repository.common_dir),
            start=start,
            partial=any(repository.common_dir.glob("objects/pack/*.promisor")),
        )
        workspace = WorkspaceRecord(
            name="run", id="", worktree=str(repository.checkout), private=False, base=None, checkouts=[record]
        )
        self._checkout = Checkout(state, workspace, 0)
        self._checkout.empty.mkdir(parents=True)
        self.top = self._checkout.lent  # has `objects` and `lfs/objects`, as a git directory does
        self._single: set[str] = set()

    def update(self) -> None:
        """Adds what the user has committed, fetched or staged since. Raises UserError or OSError."""
        checkout, git = self._checkout, self._own
        refs = git.refs()
        stashes = (
            [refs.pop(STASH), *git("rev-list", "--walk-reflogs", STASH).split()] if STASH in refs else []
        )
        of_agents = made_by_agents(checkout, refs)
        lend_refs(
            checkout, {ref: refs[ref] for ref in refs if ref.startswith(SHOWN) and ref not in of_agents}
        )
        facts = (fact for worktree in git.worktrees() for fact in worktree)
        heads = [fact.removeprefix("HEAD ") for fact in facts if fact.startswith("HEAD ")]
        tips = {*refs.values(), *_commits(git, [*HEADS, *heads, *(f"{each}^" for each in stashes)])}
        lend_commit(checkout, *tips)
        single = set(objects_beyond(git, [], ["HEAD^{tree}"], "--indexed-objects"))
        single.update(objects_beyond(git, stashes, tips, "--filter=blob:none"))
        copy_objects(checkout, single - self._single, self.top)
        self._single |= single


def _commits(git: Git, revisions: list[str]) -> list[str]:
    found = present(git, revisions)
    return git("rev-parse", *found).split() if found else []
