"""Lands a reviewed state on one of the user's branches.

The state is reviewed once more against the branch as it is now, and the tree that this works out is the
one that is committed. It has to make the change that the user was shown. Whatever refuses, refuses before
anything changes in any of the task's repositories. Only then does `moves.py` move the branches. Landings
on one repository take turns.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.review import Review, Snapshots, Terms, short_name
from agentdeck.api.text import printable
from agentdeck.api.work import FileChange, ShownChange
from agentdeck.git.command import GitError, explained
from agentdeck.git.hooks.run import ProposedCommit
from agentdeck.git.layout import BRANCH_PREFIX
from agentdeck.git.locks import exclusive
from agentdeck.git.merge import refusals
from agentdeck.git.merge.commits import Committer, verify_commit
from agentdeck.git.merge.fast_forward import require_no_overlap
from agentdeck.git.merge.messages import summary
from agentdeck.git.merge.moves import Move, Mover, conclude, move_together, taking_turns
from agentdeck.git.review import changes
from agentdeck.git.review.joint import in_repository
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
from agentdeck.git.sync.advance import GitBusy, OffBranch, advance_host
from agentdeck.git.sync.importer import import_large_files, transfer
from agentdeck.git.worktree.private import PrivateGit


def merge(landings: Sequence["Landing"]) -> list[tuple[Review, str | None]]:
    """For each repository: what has landed, and the branch's new tip unless it had all the work already."""
    movers = [landing.mover for landing in landings]
    with explained("land the work"), taking_turns(movers):
        conclude(movers)
        plans, moves = [], {}
        for landing in landings:
            with landing.explaining():
                plans.append(landing.plan())
        for landing, (review, target) in zip(landings, plans, strict=True):
            if target:
                with landing.explaining():
                    moves[landing.mover] = landing.commit(review, target)
        move_together(moves)
    outcomes = []
    for landing, (review, _) in zip(landings, plans, strict=True):
        if move := moves.get(landing.mover):
            landing.give_to_agent(move.tip)
        outcomes.append((review, move.new if move else None))
    return outcomes


class Landing:
    def __init__(
        self,
        reviewer: Reviewer,
        state: Snapshots,
        shown: ShownChange | None,
        terms: Terms,
        repo: Path,
        task: str,
        answer: str,
    ) -> None:
        """`shown` is None if the user has asked for no review."""
        self.reviewer, self.terms = reviewer, terms
        self.checkout = reviewer.checkout
        self.git = self.checkout.repository_git
        self.committer = Committer(self.checkout, reviewer.store.settings)
        self.repo = repo
        self.task = task  # the subject for a commit that has no better one
        self._answer = answer  # the agent's last
        self.left_behind: list[str] = []  # uncommitted work
        self._state, self._shown = state, shown
        self.mover = Mover(self.checkout, repo)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        with in_repository(self.reviewer.workspace.prefix), explained("land the work"):
            yield

    def plan(self) -> tuple[Review, Target | None]:
        """What would land, and where, unless the branch has it all. Raises if it may not."""
        branch, target = self._target()
        review, incoming = self.examine(target, upstream_of(self.checkout, branch))
        if incoming and (place := self.mover.checkout_of(branch)):
            require_no_overlap(place, incoming)
        return review, target if incoming else None

    def commit(self, review: Review, target: Target) -> Move:
        """Runs the user's hooks and makes the commits. No branch has them yet."""
        assert target.ref
        tip = self.bring_in(review, target)
        return Move(target.ref, target.commit, self._new_tip(review, target, tip), tip)

    def examine(
        self, target: Target, upstream: str | None = None, *, may_conflict: bool = False
    ) -> tuple[Review, list[FileChange]]:
        """Returns what would land on the target, and the files that it would get. Raises if it may not."""
        review = self._review(target)
        if review.unmergeable or not may_conflict:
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

    def summary(self, tip: str, known: Sequence[str]) -> str:
        return summary(self.git, tip, known, self.task, self._answer)

    def squashed(
        self, tree: str, parent: str, tip: str, branch: str | None = None, merged: Sequence[str] = ()
    ) -> str:
        """`merged` are further parents."""
        known = [parent, *merged, *already_landed(self.reviewer.store, parent, tip).commits]
        message = self.terms.message or self.summary(tip, known)
        message = self._verified(ProposedCommit(head=parent, tree=tree, ref=branch), message)
        return self.committer.commit(tree, [parent, *merged], message)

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
