"""Keeps the agent's branch the same in its private git directory and in the user's repository.

The two share the worktree's files, and either side may commit. Each sync imports the agent's commits
(`importer`), moves whichever side is behind together with its index (`advance`), and shows the agent the
user's other refs (`mirror`). The ref `synced` is the last commit that both had, which tells who has moved.
If both have, a merge keeps both.

No commit of either side may be lost, and no file is written. A step that fails holds up no other, and the
next sync tries it again.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from agentdeck.api.text import printable, shorten
from agentdeck.git.command import OWN_IDENTITY, GitError, fields, repeated
from agentdeck.git.hooks.git_crypt import link_keys, share_encrypted_copies
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.lent import lend_commit, lend_refs
from agentdeck.git.settings import read_settings
from agentdeck.git.sync import mirror
from agentdeck.git.sync.advance import (
    GitBusy,
    OffBranch,
    advance_host,
    advance_private,
    changed_entries,
    is_mid_operation,
    load_tree,
    set_entries,
)
from agentdeck.git.sync.importer import import_work, imported_ref, repair_refs
from agentdeck.git.worktree import guard
from agentdeck.git.worktree.private import PrivateGit, update_filters
from agentdeck.system.causes import cause_of
from agentdeck.system.nofollow import read_regular

_COMPARE_LIMIT = 64 << 20


@dataclass
class SyncResult:
    notices: list[str] = field(default_factory=list)  # what happened, or a state that lasts
    failures: list[str] = field(default_factory=list)  # these may pass by themselves
    moved: bool = False  # a commit crossed over
    busy: bool = False  # git held a lock, or moved a branch meanwhile


def sync_checkouts(checkouts: list[Checkout], outcome: SyncResult) -> None:
    """Reads from the top down and writes from the bottom up: no commit arrives before its submodules'."""
    rounds = [_CheckoutSync(checkout, outcome) for checkout in checkouts]
    readable = [each for each in rounds if each.read_state()]
    for each in reversed(readable):
        each.exchange()


class _CheckoutSync:
    def __init__(self, checkout: Checkout, outcome: SyncResult) -> None:
        self.checkout = checkout
        self.outcome = outcome
        self.git = checkout.repository_git
        self.inside = PrivateGit(checkout)
        self.view = mirror.MirroredRefs.read(checkout)
        self.host: dict[str, str] = {}
        self.private: dict[str, str] = {}

    def read_state(self) -> bool:
        if not self.checkout.has_repository():
            self._tell(f"The repository {self.checkout.common_dir} is gone. Move it back to get new commits.")
            return False
        self._attempt(self._refresh_guard)
        return self._attempt(self._read_refs)

    def exchange(self) -> None:
        for step in (self._lend, self._repair, self._import, self._reconcile, self._mirror):
            self._attempt(step)

    def _attempt(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except GitBusy:
            self.outcome.busy = True
        except (GitError, OSError) as error:
            self.outcome.failures.append(
                self._sentence(f"Could not sync {self.checkout.branch}: {cause_of(error)}.")
            )
        else:
            return True
        return False

    def _sentence(self, text: str) -> str:
        return shorten(printable(self.checkout.about(text)), 500)

    def _tell(self, text: str) -> None:
        self.outcome.notices.append(self._sentence(text))

    def _refresh_guard(self) -> None:
        checkout, settings = self.checkout, read_settings(self.git)
        if checkout.admin.is_dir():
            link_keys(checkout.admin, checkout.common_dir)
            if not guard.is_installed(checkout, settings):
                with exclusive(checkout.common_dir):
                    guard.install(checkout)
        update_filters(checkout, settings)

    def _read_refs(self) -> None:
        self.host = self.git.refs(*mirror.SHOWN, self.checkout.namespace)
        mirror.update_shallow(self.checkout, self.view)
        self.private = self.inside.refs(*mirror.SHOWN)

    def _lend(self) -> None:
        lend_refs(self.checkout, mirror.shown(self.checkout, self.host))

    def _repair(self) -> None:
        checkout = self.checkout
        if not repair_refs(checkout, self.inside, self.host):
            self._tell(
                f"The last commit of {checkout.branch} is missing from your repository. To go back to the "
                f"agent's: git update-ref {checkout.ref} {imported_ref(checkout, checkout.ref)}"
            )

    def _import(self) -> None:
        checkout = self.checkout
        refused = import_work(checkout, self.inside, self.view, self.host, self.private)
        for ref, error in refused.items():
            name = ref.removeprefix("refs/heads/")
            self.outcome.failures.append(self._sentence(f"Refused the agent's commits on {name}: {error}."))
        head = self.inside.head()
        if head.startswith("refs/") and head != checkout.ref and imported_ref(checkout, head) in self.host:
            self._tell(
                f"The agent works on its own branch {head.removeprefix('refs/heads/')}, not on "
                f"{checkout.branch}. Those commits are at {imported_ref(checkout, head)}."
            )

    def _mirror(self) -> None:
        mirror.update_mirror(self.checkout, self.inside, self.view, self.host, self.private)

    def _reconcile(self) -> None:
        checkout, git = self.checkout, self.git
        agents = self.host.get(imported_ref(checkout, checkout.ref))
        if agents is None or agents != self.private.get(checkout.ref):
            return  # the agent deleted its branch, or its tip was refused
        users = self.host.get(checkout.ref)
        if users is None:
            self._tell(
                f"The branch {checkout.branch} is gone. To bring it back with the agent's commits: "
                f"git branch {checkout.branch} {imported_ref(checkout, checkout.ref)}"
            )
            return
        synced = self.host.get(checkout.synced_ref, checkout.record.start)
        if users == agents:
            if synced != users:
                git.update_refs([f"update {checkout.synced_ref} {users}"])
        elif users == synced:
            self._move_users(users, agents, agents)
        elif agents == synced or git.is_ancestor(agents, users):
            self._move_agents(agents, users)
        elif git.is_ancestor(users, agents):
            self._move_users(users, agents, agents)
        elif self.inside.head() == checkout.ref and not is_mid_operation(checkout.private):
            self._join(synced, users, agents)

    def _join(self, synced: str, users: str, agents: str) -> None:
        merge, overlaps = join(self.checkout, synced, users, agents)
        # With `synced` at the agent's tip, the merge counts as the user's move until the agent has it.
        if not self._move_users(users, merge, agents):
            return
        told = f"You and the agent both committed to {self.checkout.branch}; merge {merge[:12]} keeps both."
        self._tell(told + (f" You both changed {', '.join(overlaps)}: check the result." if overlaps else ""))
        self._move_agents(agents, merge)

    def _move_users(self, old: str, new: str, synced: str) -> bool:
        checkout = self.checkout
        try:
            saved = advance_host(checkout, self.inside, old, new, synced)
        except OffBranch:
            self._tell(
                f"The agent's new commits wait at {imported_ref(checkout, checkout.ref)} until its "
                f"worktree is on {checkout.branch}, with no merge or rebase under way."
            )
            return False
        self.outcome.moved = True
        if saved:
            self._tell(f"The agent committed files that you had staged. What you staged is at {saved}.")
        return True

    def _move_agents(self, old: str, new: str) -> None:
        checkout = self.checkout
        lend_commit(checkout, new)
        share_encrypted_copies(checkout, old, new)
        with suppress(GitError):  # a reset or a merge may have brought in a gitlink
            guard.hide_submodules(checkout.worktree_git)
        try:
            advance_private(checkout, self.inside, old, new)
        except OffBranch:
            return  # its return to the branch starts another round
        self.git.update_refs(
            f"update {ref} {new}" for ref in (checkout.synced_ref, imported_ref(checkout, checkout.ref))
        )


def join(checkout: Checkout, synced: str, users: str, agents: str) -> tuple[str, list[str]]:
    """Merges commits that the user and the agent made at once. A rebase cannot: the files are shared.

    Returns the merge commit, and the paths where their changes overlapped.
    """
    git = checkout.repository_git
    scratch = checkout.state / "join.index"
    for leftover in (scratch, scratch.with_suffix(".index.lock")):
        leftover.unlink(missing_ok=True)
    index = {"GIT_INDEX_FILE": str(scratch)}

    def commit(tree: str, parents: Iterable[str], message: str) -> str:
        options = repeated("-p", parents)
        return git("commit-tree", "--no-gpg-sign", *options, "-m", message, tree, environment=OWN_IDENTITY)

    # Temporary commits make `synced` the merge base even if one side rewrote its history.
    sides = [commit(f"{tip}^{{tree}}", [synced], "temporary") for tip in (agents, users)]
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    # With no rename detection, every conflict stays at a path that one of the sides has.
    merge = ("-c", "merge.renames=false", "-c", "merge.directoryRenames=false", "merge-tree", *options)
    tree, *conflicts = fields(git(*merge, *sides, environment=index, ok=(0, 1)))
    if conflicts:
        merged = changed_entries(git, agents, tree)
        theirs = changed_entries(git, agents, users)
        entries = {path: entry for path, entry in merged.items() if path not in conflicts}
        # Whoever committed last saw the other's edit in the file, so the version on disk has both.
        entries |= {
            path: theirs[path]
            for path in conflicts
            if path in theirs and _on_disk(checkout, path, theirs[path])
        }
        load_tree(git, index, agents)
        set_entries(git, index, entries)
        tree = git("write-tree", "--missing-ok", environment=index)
        scratch.unlink()
    return commit(tree, [agents, users], f"Merge concurrent commits on {checkout.branch}"), conflicts


def _on_disk(checkout: Checkout, path: str, entry: str) -> bool:
    import hashlib  # loads all of OpenSSL

    mode, blob = entry.split()
    try:
        content = read_regular(checkout.files / path, _COMPARE_LIMIT)
    except FileNotFoundError:
        return int(mode) == 0
    except OSError:
        return False
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest() == blob
