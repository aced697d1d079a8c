"""Compares an agent's work with its base."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.git import changes
from agentdeck.git.advance import is_mid_operation
from agentdeck.git.command import GitError, explained, fields
from agentdeck.git.importer import imported_ref
from agentdeck.git.layout import Checkout
from agentdeck.git.private import PrivateGit
from agentdeck.git.snapshots import Snapshot, SnapshotStore
from agentdeck.git.workspace import Workspace
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable
from agentdeck.model.work import GITLINK, Clash, FileChange, Work, brief

Snapshots = tuple[Snapshot, ...]  # one for each checkout


class Review(Struct, frozen=True, kw_only=True):
    snapshots: Snapshots
    origins: tuple[str, ...]  # what each snapshot is compared with
    base: str  # in words
    base_tip: str = ""  # what its ref holds; nothing if it never was one, or is gone
    target: str | None = None  # the branch that it would land on
    files: tuple[FileChange, ...] = ()
    uncommitted: tuple[str, ...] = ()
    masked: tuple[str, ...] = ()  # committed and changed again, so the committed version does not show
    loose_submodules: tuple[str, ...] = ()  # with work that the commits above them do not record
    ahead: int = 0
    behind: int = 0
    landed: bool = False
    conflicts: tuple[str, ...] = ()
    mid_operation: bool = False
    problem: str | None = None

    @property
    def top(self) -> Snapshot:
        return self.snapshots[0]

    @property
    def risky(self) -> list[FileChange]:
        return [change for change in self.files if change.risk]

    def in_brief(self, clashes: Sequence[Clash] = ()) -> Work:
        return Work(
            head=self.top.head,
            tree=self.top.tree,
            base=self.base_tip,
            files=len(self.files),
            added=sum(change.added or 0 for change in self.files),
            removed=sum(change.removed or 0 for change in self.files),
            ahead=self.ahead,
            behind=self.behind,
            landed=self.landed,
            risky=brief([change.path for change in self.risky]),
            conflicts=brief(self.conflicts),
            clashes=tuple(clashes),
            problem=self.problem,
        )


class Reviewer:
    """Holds the user's settings as they were when it was made, so make one for each look."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.checkout, *submodules = workspace.checkouts
        with explained("read the repository"):
            if not self.checkout.has_repository():
                raise UserError(
                    f"The repository {printable(str(self.checkout.common_dir))} was moved or deleted. "
                    f"Move it back. The agent's files are still in {printable(str(workspace.worktree))}."
                )
            self.store = SnapshotStore(self.checkout)
            self.stores = {0: self.store} | {
                each.number: SnapshotStore(each) for each in submodules if each.has_repository()
            }

    def snapshots(self, also: Mapping[int, Sequence[str]] | None = None) -> Snapshots:
        taken = []
        with explained("read the worktree"):
            for checkout in self.workspace.checkouts:
                if not (store := self.stores.get(checkout.number)):
                    taken.append(Snapshot("", ""))
                elif os.path.isdir(checkout.files) and not os.path.islink(checkout.files):
                    taken.append(store.take(head_of(checkout), (also or {}).get(checkout.number, ())))
                else:
                    head = head_of(checkout)
                    taken.append(Snapshot(head, store("rev-parse", f"{head}^{{tree}}")))
        return tuple(taken)

    def without_uncommitted(self) -> Snapshots:
        with explained("read the commits"):
            heads = {number: head_of(store.checkout) for number, store in self.stores.items()}
            return tuple(
                Snapshot(heads[number], self.stores[number]("rev-parse", f"{heads[number]}^{{tree}}"))
                if number in heads
                else Snapshot("", "")
                for number in range(len(self.workspace.checkouts))
            )

    def review(self, snapshots: Snapshots | None = None) -> Review:
        """Of the worktree as it is now, or of earlier snapshots."""
        snapshots = snapshots or self.snapshots()
        with explained("compare the work with its base"):
            return self._with_submodules(self._compare(snapshots))

    def between(self, old: Snapshots, new: Snapshots) -> Review:
        with explained("compare the checkpoints"):
            files = [
                change
                for number in self.stores
                if old[number].tree and new[number].tree
                for change in self._files(number, old[number].tree, new[number])
            ]
        origins = tuple(snapshot.tree for snapshot in old)
        return Review(snapshots=new, origins=origins, base="", files=_in_order(files))

    def patch(self, review: Review, change: FileChange | None = None) -> str:
        """Of one file, or of all."""
        parts = []
        with explained("read the diff"):
            for number in sorted({each.checkout for each in ([change] if change else review.files)}):
                prefix = _prefix(self.stores[number].checkout)
                names = filter(None, (change.path, change.old_path)) if change else ()
                old, new = review.origins[number], review.snapshots[number].tree
                paths = [name.removeprefix(prefix) for name in names]
                parts.append(changes.patch(self.stores[number], old, new, paths, prefix))
        return "\n".join(filter(None, parts))

    def paths(self, snapshots: Snapshots, *, directories: bool = False) -> list[str]:
        """All the files that git does not ignore, or the directories that hold them."""
        options = ("-r", "-z", "--name-only", *(["-d"] if directories else []))
        with explained("list the files"):
            return [
                _prefix(store.checkout) + path
                for number, store in self.stores.items()
                if snapshots[number].tree
                for path in fields(store("ls-tree", *options, snapshots[number].tree))
            ]

    def clash_with(self, review: Review, name: str, head: str) -> Clash | None:
        """Files that this agent has not changed are left out: there the other conflicts with the base."""
        with suppress(GitError):
            _, conflicts = changes.merge_trees(self.store, review.top.head, head)
            own = {path for change in review.files for path in (change.path, change.old_path)}
            if files := [path for path in conflicts if path in own]:
                return Clash(name, head, brief(files))
        return None

    def target(self) -> str | None:
        """The base, or for a remote branch, the local one that follows it."""
        base = self.checkout.base or ""
        if not base.startswith("refs/remotes/"):
            return base if base.startswith("refs/heads/") else None
        listing = self.checkout.repository_git(
            "for-each-ref", "--format=%(refname) %(upstream)", "refs/heads"
        )
        followers = [ref for ref, _, up in (row.partition(" ") for row in listing.split("\n")) if up == base]
        namesake = "refs/heads/" + base.split("/", 3)[-1]
        return namesake if namesake in followers else None

    def last_landed(self, base: str) -> str | None:
        """The commit that was landed on `base` last. After a squash, history does not tell."""
        checkout, git = self.checkout, self.checkout.repository_git
        refs = git.refs(checkout.landed_tip, checkout.landed_as)
        return (
            refs[checkout.landed_tip]
            if len(refs) == 2 and git.is_ancestor(refs[checkout.landed_as], base)
            else None
        )

    def _compare(self, snapshots: Snapshots) -> Review:
        checkout, store, top = self.checkout, self.store, snapshots[0]
        git, start, target = checkout.repository_git, checkout.record.start, self.target()
        refs = git.refs(checkout.ref, *filter(None, (checkout.base, target)))
        base_ref = checkout.base if checkout.base in refs else None
        # The local branch is the one to compare with, unless it is behind the remote one.
        if (
            target in refs
            and target != base_ref
            and (not base_ref or git.is_ancestor(refs[base_ref], refs[target]))
        ):
            base_ref = target
        base = git.commit_of(refs[base_ref]) if base_ref else None
        if not base:  # with no branch to go by, the last landing tells what is new
            base = git.commit_of(checkout.landed_as) or start
        landed_tip = self.last_landed(base)
        against = store.stand_in(f"{base}^{{tree}}", base, landed_tip) if landed_tip else base
        origin = store("merge-base", against, top.head, ok=(0, 1)) or start
        ahead = int(git("rev-list", "--count", top.head, "--not", base, *filter(None, [landed_tip]), "--"))
        behind = int(git("rev-list", "--count", f"{top.head}..{base}", "--"))
        trees = git("rev-parse", *(f"{commit}^{{tree}}" for commit in (top.head, base, start))).split()
        uncommitted = [*changes.changed_paths(store, trees[0], top.tree), *top.left_out]
        merged, conflicts = top.tree, list[str]()
        if behind:
            with suppress(GitError):  # no common history, or blobs that a partial clone lacks
                tip = store.stand_in(top.tree, top.head) if uncommitted else top.head
                merged, conflicts = changes.merge_trees(store, against, tip)
        files = _in_order(self._files(0, origin, top, uncommitted))
        committed = set(changes.changed_paths(store, origin, top.head)) if uncommitted else set()
        masked = tuple(path for path in uncommitted if path in committed)
        has_worked = top.head != start or top.tree != trees[2]
        # Commits that were undone again, by others or in the files, have not landed for that.
        is_whole = not (masked or top.left_out or (ahead and not files))
        return Review(
            snapshots=snapshots,
            origins=(origin, *(each.record.start for each in self.workspace.checkouts[1:])),
            base=short_name(base_ref) if base_ref else base[:12],
            base_tip=refs[base_ref] if base_ref else "",
            target=target if target in refs else None,
            files=files,
            masked=masked,
            uncommitted=tuple(uncommitted),
            ahead=ahead,
            behind=behind,
            landed=has_worked and merged == trees[1] and not conflicts and is_whole,
            conflicts=tuple(conflicts),
            mid_operation=is_mid_operation(checkout.private if checkout.guarded else checkout.admin),
            problem=self._problem(refs),
        )

    def _files(
        self, number: int, origin: str, now: Snapshot, uncommitted: Sequence[str] = ()
    ) -> list[FileChange]:
        store, loose = self.stores[number], set(uncommitted)
        found = changes.list_changes(store, origin, now.tree) + [
            FileChange(
                path=path.rstrip("/"), mode=GITLINK if path.endswith("/") else "100644", uncommitted=True
            )
            for path in now.left_out
        ]
        found = changes.with_risks(store, found, store.settings)
        prefix, submodules = _prefix(store.checkout), self.submodule_paths()
        return [
            replace(
                change,
                path=prefix + change.path,
                old_path=change.old_path and prefix + change.old_path,
                checkout=number,
                uncommitted=change.uncommitted or change.path in loose,
                risk=None if self._is_listed(prefix + change.path, change, submodules) else change.risk,
            )
            for change in found
        ]

    def submodule_paths(self) -> dict[str, Checkout]:
        return {store.checkout.record.path: store.checkout for number, store in self.stores.items() if number}

    @staticmethod
    def _is_listed(path: str, change: FileChange, submodules: Mapping[str, Checkout]) -> bool:
        """Whether it moves a submodule to the very commit whose files the review shows."""
        return change.mode == GITLINK and path in submodules and head_of(submodules[path]) == change.blob

    def _with_submodules(self, review: Review) -> Review:
        files, loose = list(review.files), []
        for path, checkout in self.submodule_paths().items():
            now, store = review.snapshots[checkout.number], self.stores[checkout.number]
            if not now.tree:
                continue
            uncommitted = [*changes.changed_paths(store, now.head, now.tree), *now.left_out]
            moved = now.head != checkout.record.start and not self._is_recorded(review, checkout)
            if uncommitted or moved:
                loose.append(path)
            if uncommitted or moved or any(change.path == path for change in files):
                files += self._files(checkout.number, checkout.record.start, now, uncommitted)
        return replace(
            review, files=_in_order(files), loose_submodules=tuple(loose), landed=review.landed and not loose
        )

    def _is_recorded(self, review: Review, submodule: Checkout) -> bool:
        path = submodule.record.path
        above = [store for store in self.stores.values() if path.startswith(_prefix(store.checkout))]
        parent = max(above, key=lambda store: len(_prefix(store.checkout)))
        entry = (
            f"{review.snapshots[parent.checkout.number].head}:{path.removeprefix(_prefix(parent.checkout))}"
        )
        return (
            parent("rev-parse", "-q", "--verify", entry, ok=(0, 1)) == review.snapshots[submodule.number].head
        )

    def _problem(self, refs: Mapping[str, str]) -> str | None:
        checkout = self.checkout
        name = checkout.branch.partition("/")[2]
        if not checkout.files.is_dir():
            return (
                "Its worktree was moved or deleted, so only commits are shown. Move it back, or run "
                f"`agentdeck rm {name}` and `agentdeck restore {name}` for a fresh one."
            )
        if checkout.ref not in refs:
            return (
                "Its branch was deleted or renamed. To bring it back: "
                f"git branch {checkout.branch} {head_of(checkout)[:12]}"
            )
        if checkout.base and checkout.base not in refs:
            return (
                f"Its base {short_name(checkout.base)} is gone. To land: agentdeck merge {name} --into BRANCH"
            )
        return None


def head_of(checkout: Checkout) -> str:
    """The commit that the agent stands on, as far as it has reached the user's repository."""
    candidates = [checkout.ref, imported_ref(checkout, checkout.ref), checkout.synced_ref]
    if not checkout.guarded:
        if checkout.admin.is_dir() and (head := checkout.worktree_git.commit_of("HEAD")):
            return head
    elif (own := PrivateGit(checkout).head()) != checkout.ref:
        candidates.insert(0, imported_ref(checkout, own if own.startswith("refs/") else "HEAD"))
    refs = checkout.repository_git.refs(checkout.ref, checkout.namespace)
    if not checkout.admin.is_dir():  # in the trash, its branch's name may be another agent's
        candidates.insert(0, checkout.removed_ref)
    return next((refs[ref] for ref in candidates if ref in refs), checkout.record.start)


def short_name(ref: str) -> str:
    return printable(ref.split("/", 2)[-1])


def _prefix(checkout: Checkout) -> str:
    return f"{checkout.record.path}/" if checkout.number else ""


def _in_order(files: Sequence[FileChange]) -> tuple[FileChange, ...]:
    return tuple(sorted({change.path: change for change in files}.values(), key=lambda change: change.path))
