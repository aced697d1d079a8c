"""Lands a reviewed state on one of the user's branches.

The state is reviewed once more against the branch as it is now, and the tree that this works out is the
one that is committed. It has to make the change that the user was shown. Whatever refuses, refuses before
anything changes, and a move that fails halfway is taken back. Landings on one repository take turns.
"""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.api.errors import UserError
from agentdeck.api.review import Review, Snapshots, Terms, short_name
from agentdeck.api.text import printable
from agentdeck.api.work import FileChange, ShownChange
from agentdeck.git.command import Git, GitError, explained
from agentdeck.git.hooks.run import ProposedCommit
from agentdeck.git.layout import BRANCH_PREFIX
from agentdeck.git.locks import clear_stale_locks, exclusive
from agentdeck.git.merge import refusals
from agentdeck.git.merge.commits import Committer, verify_commit
from agentdeck.git.merge.fast_forward import fast_forward, require_no_overlap, take_back
from agentdeck.git.repository import discover
from agentdeck.git.review import changes
from agentdeck.git.review.landed import already_landed
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.review.target import (
    Target,
    default_target,
    describe_commits,
    landing_branch,
    target_at,
    upstream_of,
)
from agentdeck.git.sync.advance import GitBusy, OffBranch, advance_host, is_mid_operation
from agentdeck.git.sync.importer import import_large_files, transfer
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.system.documents import UnreadableDocument, read_document, write_document

_ATTEMPT_FORMAT = 1


class _Attempt(Struct, frozen=True):
    """On disk while a branch moves, so that the next landing can tidy up after one that was killed."""

    target: str
    old: str
    new: str
    tip: str


class Landing:
    def __init__(
        self,
        reviewer: Reviewer,
        state: Snapshots,
        shown: ShownChange | None,
        terms: Terms,
        repo: Path,
        task: str,
    ) -> None:
        """`shown` is None if the user has asked for no review."""
        self.reviewer, self.terms = reviewer, terms
        self.checkout = reviewer.checkout
        self.git = self.checkout.repository_git
        self.committer = Committer(self.checkout, reviewer.store.settings)
        self.repo = repo
        self.task = task  # the subject for a commit that has no better one
        self.left_behind: list[str] = []  # uncommitted work
        self._state, self._shown = state, shown
        self._attempt = self.checkout.state / "landing.json"

    def merge(self) -> tuple[Review, str | None]:
        """Returns what has landed, and the branch's new tip unless it had all the work already."""
        # The lock on the repository itself is taken by every sync, so its object store stands in.
        with explained("land the work"), exclusive(self.checkout.common_dir / "objects"):
            self._conclude_earlier_attempt()
            branch, target = self._target()
            review, incoming = self.examine(target, upstream_of(self.checkout, branch))
            if not incoming:
                return review, None
            place = self._checkout_of(branch)
            if place:
                require_no_overlap(place, incoming)
            tip = self.bring_in(review, target)
            new = self._new_tip(review, target, tip)
            self._move(place, _Attempt(branch, target.commit, new, tip))
        self.give_to_agent(tip)
        return review, new

    def examine(self, target: Target, upstream: str | None = None) -> tuple[Review, list[FileChange]]:
        """Returns what would land on the target, and the files that it would get. Raises if it may not."""
        review = self._review(target)
        refusals.require_merged(review)
        incoming = changes.list_changes(self.reviewer.store, target.commit, review.results[0], counted=False)
        if not incoming:
            return review, []
        squash = self.terms.squash
        own = list(review.files)
        pulled = self._unpulled(target, upstream)
        source = short_name(upstream or "")
        if pulled and (squash or (self._shown and self._shown.target == source)):
            raise UserError(
                f"Nothing was changed: the work is built on commits of {source} that {target.name} lacks: "
                f"{describe_commits(self.checkout, pulled)}. Pull them first."
            )
        if self._shown:
            refusals.require_as_shown(
                self.reviewer, review, target, self._shown, squash=squash, staying=self.left_behind
            )
        elif pulled and upstream == self.checkout.base and review.carried[:1] == (pulled[0],):
            own = self._beyond(pulled[0], review)  # the rest is what `git pull` would bring
        else:
            refusals.require_only_own_work(self.reviewer, review, target)
        refusals.require_no_nested_repository(self.reviewer, review, own)
        risky = [change for change in own if change.risks(squash=squash)]
        refusals.require_accepted(risky, self.terms.accepted, squash=squash)
        return review, incoming

    def bring_in(self, review: Review, target: Target) -> str:
        """Copies the result to the repository. Returns the work's last commit, which may be made here."""
        top, store = review.top, self.reviewer.store
        known = [f"{commit}^{{tree}}" for commit in (top.head, target.commit)]
        if review.uncommitted or review.behind:
            for tree in {top.tree, review.results[0]}:
                transfer(self.checkout, store, tree, known)
        if not review.uncommitted:
            return top.head
        import_large_files(self.checkout, store.data)
        message = self.terms.message or self.task
        if not self.terms.squash:  # or else the hooks see this work in the squash
            message = self._verified(ProposedCommit(head=top.head, tree=top.tree), message)
        return self.committer.commit(top.tree, [top.head], message, sign=False)

    def _verified(self, commit: ProposedCommit, message: str) -> str:
        return verify_commit(self.checkout, commit, message) if self.terms.verify else message

    def _review(self, target: Target) -> Review:
        if self.checkout.record.partial:  # only the user's own git can fetch the blobs that merging needs
            changes.merge_trees(self.git, target.commit, self._state[0].head, may_fetch=True)
        review = self.reviewer.review(self._state, target, thorough=True)
        refusals.require_settled(review, self.terms.commit)
        if self.terms.commit is not False or not (review.uncommitted or review.loose_submodules):
            return review
        self.left_behind = [*review.uncommitted, *review.loose_submodules]
        committed = self.reviewer.without_uncommitted(self._state)
        return self.reviewer.review(committed, target, thorough=True)

    def _unpulled(self, target: Target, upstream: str | None) -> list[str]:
        """The commits that the work has from the target's upstream, and the target lacks."""
        if not upstream or not self.git.commit_of(upstream):
            return []
        shared = self.git("merge-base", "--all", self._state[0].head, upstream, ok=(0, 1)).split()
        return self.git("rev-list", "--topo-order", *shared, "--not", target.commit, "--").split()

    def _beyond(self, commit: str, review: Review) -> list[FileChange]:
        """The review's files, but for those that `commit` and its history account for."""
        paths = set(changes.changed_paths(self.reviewer.store, commit, review.results[0]))
        return [
            change
            for change in review.files
            if change.checkout
            or change.path in paths
            or (change.commit and not self.git.is_ancestor(change.commit, commit))
        ]

    def give_to_agent(self, tip: str) -> None:
        """Puts a commit that was made here on the agent's branch too, unless the agent has gone on."""
        checkout, head, workspace = self.checkout, self._state[0].head, self.reviewer.workspace
        if tip == head:
            return
        with suppress(GitBusy, OffBranch, GitError, OSError), exclusive(workspace.state):
            refs = self.git.refs(checkout.ref, checkout.synced_ref)
            if refs.get(checkout.ref) == head:
                advance_host(checkout, PrivateGit(checkout), head, tip, refs.get(checkout.synced_ref, head))
        workspace.sync()

    def squashed(self, tree: str, parent: str, tip: str, branch: str | None = None) -> str:
        known = [parent, *already_landed(self.checkout, parent, tip)]
        message = self.terms.message or self.committer.summary(tip, known, self.task)
        message = self._verified(ProposedCommit(head=parent, tree=tree, ref=branch), message)
        return self.committer.commit(tree, [parent], message)

    def _move(self, place: Git | None, attempt: _Attempt) -> None:
        reason = f"merge {self.checkout.branch}"
        write_document(self._attempt, attempt, version=_ATTEMPT_FORMAT)
        try:
            if place:
                fast_forward(place, attempt.target, attempt.new, reason)
            else:
                self.git.update_refs([f"update {attempt.target} {attempt.new} {attempt.old}"], reason)
        except BaseException:
            with suppress(UserError, OSError):  # then the next landing tries again
                self._conclude_earlier_attempt()
            raise
        with suppress(GitError, OSError):  # it has landed, and the next landing notes that
            self._note_landed(attempt)

    def _note_landed(self, attempt: _Attempt) -> None:
        checkout = self.checkout
        self.git.update_refs(
            [f"update {checkout.landed_tip} {attempt.tip}", f"update {checkout.landed_as} {attempt.new}"]
        )
        self._attempt.unlink()

    def _conclude_earlier_attempt(self) -> None:
        try:
            attempt = read_document(self._attempt, _Attempt, version=_ATTEMPT_FORMAT)
        except (FileNotFoundError, UnreadableDocument):
            return
        clear_stale_locks()
        now = self.git.commit_of(attempt.target)
        if now and all(map(self.git.commit_of, (attempt.old, attempt.new, attempt.tip))):  # or gc took them
            if self.git.is_ancestor(attempt.new, now):
                self._note_landed(attempt)
            elif place := self._checkout_of(attempt.target):
                take_back(place, attempt.old, attempt.new, now, self.checkout.state / "landing.index")
        self._attempt.unlink(missing_ok=True)

    def _new_tip(self, review: Review, target: Target, tip: str) -> str:
        old, tree = target.commit, review.results[0]
        if self.terms.squash:
            return self.squashed(tree, old, tip, target.ref)
        signed = self.committer.signed(tip, old)
        may_skip_merge = dict(self.reviewer.store.settings).get("merge.ff") != "false"
        if may_skip_merge and tree == review.top.tree and self.git.is_ancestor(old, signed):
            return signed
        message = self.terms.message or f"Merge branch '{self.checkout.branch}' into {target.name}"
        message = self._verified(ProposedCommit(head=old, tree=tree, ref=target.ref, merging=signed), message)
        return self.committer.commit(tree, [old, signed], message)

    def _target(self) -> tuple[str, Target]:
        into = self.terms.into
        branch = f"refs/heads/{into}" if into else landing_branch(self.checkout)
        target = target_at(self.checkout, branch) if branch else None
        if into and not target:
            raise UserError(f"There is no branch {printable(into)}. `git branch` lists them.")
        if not branch or not target:
            raise UserError(
                f"The agent started from {default_target(self.checkout).name}, which is no branch of yours. "
                "Say where to land with --into BRANCH."
            )
        if branch.startswith(f"refs/heads/{BRANCH_PREFIX}"):
            raise UserError(f"{target.name} is an agent's branch. Name one of yours with --into BRANCH.")
        return branch, target

    def _checkout_of(self, target: str) -> Git | None:
        """The user's checkout that is on the branch, if one is."""
        common, name = self.checkout.common_dir, short_name(target)
        for git_dir in (common, *common.glob("worktrees/*")):
            for state in git_dir.glob("rebase-*/head-name"):
                if os.fsdecode(state.read_bytes()).strip() == target:
                    raise UserError(f"{name} is being rebased. Finish that first.")
        for number, facts in enumerate(self.git.worktrees()):
            path = Path(facts[0].removeprefix("worktree ")) if number else self.repo
            if f"branch {target}" not in facts or not path.is_dir():
                continue
            if any(fact.startswith("locked in use by agentdeck/") for fact in facts):
                raise UserError(f"{name} is checked out in an agent's worktree, {printable(str(path))}.")
            found = discover(path)
            if is_mid_operation(found.git_dir):
                raise UserError(
                    f"A merge or a rebase is under way in {printable(str(path))}. Finish that first."
                )
            return Git(found.git_dir, found.checkout) if found.checkout else None
        return None
