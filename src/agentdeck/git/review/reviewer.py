"""Works out what a branch would become with an agent's work, and compares the two.

The result is a tree: the target merged with a snapshot of the worktree. The review lists the difference
between the target and that tree, the check runs on it, and a landing commits it. Nothing else merges, so
the three cannot disagree. Work that conflicts has no result; its review shows the agent's own changes.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.review import Review, Snapshot, Snapshots, short_name
from agentdeck.api.text import printable
from agentdeck.api.work import GITLINK, FileChange
from agentdeck.git.command import GitError, explained, fields
from agentdeck.git.hooks.executed import executed_paths
from agentdeck.git.layout import Checkout
from agentdeck.git.review import changes, history
from agentdeck.git.review.landed import already_landed, rewritten
from agentdeck.git.review.target import Target, carried_commits, default_target, landing_branch
from agentdeck.git.shared_sandbox import sharing_sandboxes
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.sync.advance import is_mid_operation
from agentdeck.git.sync.arrivals import last_arrival
from agentdeck.git.sync.importer import imported_ref
from agentdeck.git.worktree.linked import advice_on_missing
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.system.nofollow import closing_fd, open_nofollow

DIRECTORY_LIMIT = 20_000


class Reviewer:
    """Holds the user's settings as they were when it was made, so make one for each look."""

    def __init__(self, workspace: Workspace, *others: Workspace) -> None:
        """Its methods look at `workspace` alone. `joint.py` puts the task's repositories together."""
        self._others = [Reviewer(each) for each in others]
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

    @property
    def parts(self) -> list["Reviewer"]:
        """One for each repository of the task."""
        return [self, *self._others]

    def snapshots(self, also: Mapping[int, Sequence[str]] | None = None) -> Snapshots:
        taken = []
        with explained("read the worktree"):
            for checkout in self.workspace.checkouts:
                store = self.stores.get(checkout.number)
                if not store:
                    taken.append(Snapshot("", ""))
                elif checkout.stand_in and (work := last_arrival(checkout)):
                    taken.append(Snapshot(work.refs["HEAD"], work.tree, work.left_out, work.unfiltered))
                elif (
                    not checkout.stand_in
                    and os.path.isdir(checkout.files)
                    and not os.path.islink(checkout.files)
                ):
                    taken.append(store.take(head_of(checkout), (also or {}).get(checkout.number, ())))
                else:
                    head = head_of(checkout)
                    taken.append(Snapshot(head, store.tree_of(head)))
        return tuple(taken)

    def without_uncommitted(self, snapshots: Snapshots = ()) -> Snapshots:
        """The last commits of earlier snapshots, or of the worktree as it is now."""
        with explained("read the commits"):
            committed = [Snapshot("", "")] * len(self.workspace.checkouts)
            for number, store in self.stores.items():
                head = snapshots[number].head if snapshots else head_of(store.checkout)
                if head:
                    committed[number] = Snapshot(head, store.tree_of(head))
        return tuple(committed)

    @sharing_sandboxes()
    def review(
        self, snapshots: Snapshots | None = None, target: Target | None = None, *, thorough: bool = False
    ) -> Review:
        """Of the worktree as it is now, or of earlier snapshots.

        A `thorough` one also looks for secrets and carried commits, which costs too much for a summary.
        """
        snapshots = snapshots or self.snapshots()
        with explained("compare the work with its base"):
            target = target or default_target(self.checkout)
            return self._complete(self._with_submodules(self._compare(snapshots, target)), target, thorough)

    @sharing_sandboxes()
    def deepen(self, brief: Review) -> Review:
        """Makes a thorough review of one that is not, without reading the worktree again."""
        with explained("compare the work with its base"):
            target = default_target(self.checkout)
            if (target.name, target.commit) != (brief.base, brief.origins[0]):
                return self.review(brief.snapshots, target, thorough=True)
            return self._complete(replace(brief, files=tuple(brief.changed)), target, thorough=True)

    def _complete(self, review: Review, target: Target, thorough: bool) -> Review:
        if review.landed:
            return review
        review = self._with_history(review, target, thorough)
        carried = carried_commits(self.checkout, review.top.head, target) if thorough else []
        return replace(review, carried=tuple(carried))

    def between(self, old: Snapshots, new: Snapshots) -> Review:
        with explained("compare the checkpoints"):
            files = [
                change
                for number in self.stores
                if old[number].tree and new[number].tree
                for change in self._files(number, old[number].tree, new[number].tree)
            ]
        origins, results = (tuple(snapshot.tree for snapshot in side) for side in (old, new))
        return Review(snapshots=new, origins=origins, results=results, base="", files=_in_order(files))

    def paths(self, snapshots: Snapshots, *, directories: bool = False) -> list[str]:
        """All the files that git does not ignore, or the directories that hold them."""
        options = ("-r", "-z", "--name-only", *(["-d"] if directories else []))
        with explained("list the files"):
            return [
                store.checkout.prefix + path
                for number, store in self.stores.items()
                if snapshots[number].tree
                for path in fields(store("ls-tree", *options, snapshots[number].tree))
            ]

    def _compare(self, snapshots: Snapshots, target: Target) -> Review:
        checkout, store, git = self.checkout, self.store, self.checkout.repository_git
        top = snapshots[0]
        start, onto = checkout.record.start, target.commit
        # After a squash, a temporary commit on the target tells git which commits it has in effect.
        landed, reverts = already_landed(store, onto, top.head)
        against = store.temporary_commit(f"{onto}^{{tree}}", onto, *landed) if landed else onto
        ahead, behind = map(
            int, git("rev-list", "--count", "--left-right", f"{top.head}...{onto}", "--").split()
        )
        if landed:
            ahead = int(git("rev-list", "--count", top.head, "--not", onto, *landed, "--"))
        fork = (store("merge-base", against, top.head, ok=(0, 1)) or start) if behind or landed else onto
        head_tree, target_tree, start_tree, fork_tree = git(
            "rev-parse", *(f"{commit}^{{tree}}" for commit in (top.head, onto, start, fork))
        ).split()
        uncommitted = [*changes.changed_paths(store, head_tree, top.tree), *top.left_out]

        origin, result = onto, top.tree
        conflicts: list[str] = []
        unmergeable = None
        if behind:
            # What it has amended away since a landing is a removal too.
            replaced = rewritten(git, landed, onto, top.head)
            tip = (
                store.temporary_commit(top.tree, top.head, *replaced) if uncommitted or replaced else top.head
            )
            try:
                result, conflicts = changes.merge_trees(store, against, tip)
            except GitError as error:  # no common history, or blobs that a partial clone lacks
                unmergeable = str(error)
            if conflicts or unmergeable:
                origin, result = fork, top.tree

        committed = set(changes.changed_paths(store, fork, top.head)) if uncommitted else set()
        masked = tuple(path for path in uncommitted if path in committed)
        has_worked = top.head != start or top.tree != start_tree
        # Commits that were undone again, by others or in the files, have not landed for that.
        is_whole = not (masked or top.left_out or reverts or (ahead and top.tree == fork_tree))
        branch = landing_branch(checkout)
        refs = git.refs(checkout.ref, *filter(None, (checkout.base, branch)))
        return Review(
            snapshots=snapshots,
            origins=(origin, *(each.record.start for each in self.workspace.checkouts[1:])),
            results=(result, *(snapshot.tree for snapshot in snapshots[1:])),
            base=target.name,
            base_tip=target.tip,
            target=branch if branch in refs else None,
            files=_in_order(self._files(0, origin, result, top.left_out, uncommitted)),
            masked=masked,
            uncommitted=tuple(uncommitted),
            ahead=ahead,
            behind=behind,
            landed=has_worked and result == target_tree and not conflicts and is_whole,
            reverts=tuple(reverts),
            conflicts=tuple(conflicts),
            unmergeable=unmergeable,
            mid_operation=is_amid_operation(checkout),
            problem=self._problem(refs),
        )

    def _with_history(self, review: Review, target: Target, thorough: bool) -> Review:
        """Commits that were squashed before count too: a merge would bring them after all."""
        store, top = self.store, review.top
        if not review.ahead and not review.uncommitted:
            return review
        tip = store.temporary_commit(top.tree, top.head) if review.uncommitted and thorough else top.head
        versions = history.versions_in(store, tip, target.commit)
        own = [change for change in review.files if not change.checkout]
        own += history.vanished_files(store, versions, own, review.results[0])
        if thorough:
            own = history.with_secrets(store, versions, own)
            own += history.messages_with_secrets(store, top.head, target.commit)
        return replace(review, files=_in_order([*own, *(each for each in review.files if each.checkout)]))

    def _files(
        self, number: int, old: str, new: str, left_out: Sequence[str] = (), uncommitted: Sequence[str] = ()
    ) -> list[FileChange]:
        store, loose = self.stores[number], set(uncommitted)
        found = changes.list_changes(store, old, new) + [
            FileChange(
                path=path.rstrip("/"), mode=GITLINK if path.endswith("/") else "100644", uncommitted=True
            )
            for path in left_out
        ]
        if not found:
            return []
        prefix, submodules = store.checkout.prefix, self.submodule_paths()
        return [
            replace(
                change,
                path=prefix + change.path,
                old_path=change.old_path and prefix + change.old_path,
                checkout=number,
                uncommitted=change.uncommitted or change.path in loose,
                risk=None if self._is_listed(prefix + change.path, change, submodules) else change.risk,
            )
            for change in changes.with_risks(store, found, executed_paths(store.checkout))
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
                files += self._files(
                    checkout.number, checkout.record.start, now.tree, now.left_out, uncommitted
                )
        return replace(
            review, files=_in_order(files), loose_submodules=tuple(loose), landed=review.landed and not loose
        )

    def _is_recorded(self, review: Review, submodule: Checkout) -> bool:
        path = submodule.record.path
        above = [store for store in self.stores.values() if path.startswith(store.checkout.prefix)]
        parent = max(above, key=lambda store: len(store.checkout.prefix))
        entry = f"{review.snapshots[parent.checkout.number].head}:{path.removeprefix(parent.checkout.prefix)}"
        recorded = parent("rev-parse", "-q", "--verify", entry, ok=(0, 1))
        return recorded == review.snapshots[submodule.number].head

    def _problem(self, refs: Mapping[str, str]) -> str | None:
        checkout, name = self.checkout, self.checkout.name
        if checkout.stand_in and (work := last_arrival(checkout)) and work.problem:
            return work.problem
        if not checkout.files.is_dir() and not checkout.stand_in:
            advice = advice_on_missing(checkout)
            return f"Its worktree was moved or deleted, so only commits are shown. {advice}"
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
    if checkout.stand_in and (work := last_arrival(checkout)):
        return work.refs["HEAD"]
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


def is_amid_operation(checkout: Checkout) -> bool:
    """Whether the agent is in the middle of a merge or a rebase."""
    if checkout.stand_in:
        return bool((work := last_arrival(checkout)) and work.mid_operation)
    return is_mid_operation(checkout.private if checkout.guarded else checkout.admin)


def _in_order(files: Sequence[FileChange]) -> tuple[FileChange, ...]:
    return tuple(sorted({change.path: change for change in files}.values(), key=lambda change: change.path))


def unignored_directories(reviewer: Reviewer, snapshots: Snapshots) -> list[Path]:
    """Those in which a change can matter: empty ones too, and no link. Ignored ones are never entered."""
    top = reviewer.workspace.worktree
    known = set(reviewer.paths(snapshots, directories=True))
    submodules = {path: checkout.number for path, checkout in reviewer.submodule_paths().items()}
    if not top.is_dir():
        return [top.parent]  # where it may come back
    found: list[str] = []
    pending = [("", 0)]
    while pending and len(found) < DIRECTORY_LIMIT:
        unknown: dict[int, list[str]] = {}
        for directory, number in pending:
            found.append(directory)
            for path in _subdirectories(top, directory):
                if path in known:
                    pending.append((path, submodules.get(path, number)))
                else:
                    unknown.setdefault(number, []).append(path)
        pending = []
        for number, paths in unknown.items():
            store = reviewer.stores[number]
            names = {os.path.relpath(path, store.checkout.record.path): path for path in paths}
            pending += [(names[name], number) for name in names.keys() - store.ignored(names)]
    return [top / directory for directory in found[:DIRECTORY_LIMIT]]


def _subdirectories(top: Path, directory: str) -> Iterator[str]:
    with (
        suppress(OSError),
        closing_fd(open_nofollow(top / directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor,
        os.scandir(descriptor) as entries,
    ):
        for entry in entries:
            if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                yield os.path.join(directory, entry.name)
