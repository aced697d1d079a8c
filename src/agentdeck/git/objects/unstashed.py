"""A repository's objects without stashes and rewritten commits, for a command in the user's own checkout.

Such a command reads the user's real refs, so it gets all that they and the index reach. Of the stashes it
gets the commits and the trees, without which `git log --all` would fail, and no file's content.
"""

from pathlib import Path

from agentdeck.git.branch import made_by_agents
from agentdeck.git.command import Git
from agentdeck.git.layout import Checkout, CheckoutRecord, WorkspaceRecord
from agentdeck.git.objects.history import history_dir
from agentdeck.git.objects.lent import copy_objects, lend_commit, lend_refs
from agentdeck.git.objects.packs import HEADS, objects_beyond, present
from agentdeck.git.repository import Repository
from agentdeck.git.sync.mirror import SHOWN

STASH = "refs/stash"
_NO_COMMIT = "0" * 40
# These may name a commit that a reset or a rebase has done away with.
_HEADS = [name for name in HEADS if name not in ("ORIG_HEAD", "REBASE_HEAD")]


class UnstashedObjects:
    def __init__(self, repository: Repository, state: Path) -> None:
        self._repository, self._state = repository, state
        layout = self._checkout_at(_NO_COMMIT)
        layout.empty.mkdir(parents=True)
        self._own = Git(repository.git_dir, layout.empty)  # a submodule's own work tree may be gone
        self.top = layout.lent  # has `objects` and `lfs/objects`, as a git directory does
        self.is_first = not history_dir(layout).exists()  # then all of the history has to be copied
        self._single: set[str] = set()

    def update(self) -> None:
        """Adds what the user has committed, fetched or staged since. Raises UserError or OSError."""
        git = self._own
        checkout = self._checkout_at(git.commit_of("HEAD") or _NO_COMMIT)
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
        tips = {*refs.values(), *_commits(git, [*_HEADS, *heads, *(f"{each}^" for each in stashes)])}
        lend_commit(checkout, *tips)
        single = set(objects_beyond(git, [], ["HEAD^{tree}"], "--indexed-objects"))
        single.update(objects_beyond(git, stashes, tips, "--filter=blob:none"))
        copy_objects(checkout, single - self._single, self.top)
        self._single |= single

    def _checkout_at(self, start: str) -> Checkout:
        root, common_dir = self._repository.root, self._repository.common_dir
        is_partial = any(common_dir.glob("objects/pack/*.promisor"))
        record = CheckoutRecord(path=".", common_dir=str(common_dir), start=start, partial=is_partial)
        workspace = WorkspaceRecord(
            name="run", id="", worktree=str(root), private=False, base=None, checkouts=[record]
        )
        return Checkout(self._state, workspace, 0)


def _commits(git: Git, revisions: list[str]) -> list[str]:
    found = present(git, revisions)
    return git("rev-parse", *found).split() if found else []
