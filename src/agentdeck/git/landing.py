"""Lands a reviewed state on one of the user's branches. Whatever refuses, refuses before anything changes."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.git import changes
from agentdeck.git.advance import Busy, Elsewhere, advance_host, is_mid_operation
from agentdeck.git.command import Git, GitError, explained, fields
from agentdeck.git.commits import Committer
from agentdeck.git.fast_forward import fast_forward, require_no_overlap, take_back
from agentdeck.git.importer import transfer
from agentdeck.git.layout import BRANCH_PREFIX
from agentdeck.git.lfs import import_large_files
from agentdeck.git.private import PrivateGit
from agentdeck.git.repository import discover
from agentdeck.git.review import Review, Reviewer, short_name
from agentdeck.git.stale_locks import clear_stale_locks
from agentdeck.git.turns import exclusive
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable
from agentdeck.model.work import ABSENT, GITLINK, FileChange, name_list, storable
from agentdeck.store.documents import UnreadableDocument, read_document, write_document

_ATTEMPT_FORMAT = 1


class Terms(Struct, frozen=True, kw_only=True):
    squash: bool = False
    into: str | None = None  # a branch, in place of the base
    commit: bool | None = None  # whether uncommitted work goes along; None refuses if there is any
    message: str | None = None
    accepted: Collection[str] | None = ()  # the risky files that the user has accepted; None for any


class _Attempt(Struct, frozen=True):
    """On disk while a branch moves, so that the next landing can tidy up after one that was killed."""

    target: str
    old: str
    new: str
    tip: str


class Landing:
    def __init__(self, reviewer: Reviewer, review: Review, terms: Terms, repo: Path, task: str) -> None:
        self.reviewer, self.review, self.terms = reviewer, review, terms
        self.checkout = reviewer.checkout
        self.git = self.checkout.repository_git
        self.committer = Committer(self.checkout, reviewer.store.settings)
        self.repo = repo
        self.task = task  # the subject for a commit that has no better one
        self._attempt = self.checkout.state / "landing.json"

    def merge(self) -> tuple[str, str | None]:
        """Returns the branch, and its new tip unless it had all the work already."""
        with explained("land the work"), exclusive(self.checkout.empty):
            self._conclude_earlier_attempt()
            target = self._target()
            name, old = short_name(target), self.git.refs(target)[target]
            tip = self.prepare_tip()
            tree = self.merged_tree(old, name, tip)
            if not (incoming := changes.list_changes(self.git, old, tree, counted=False)):
                return name, None
            self.require_accepted(incoming)
            place = self._checkout_of(target)
            if place:
                require_no_overlap(place, incoming)
            new = self._result(old, name, tip, tree)
            self._move(place, _Attempt(target, old, new, tip))
            self.give_to_agent(tip)
            return name, new

    def prepare_tip(self) -> str:
        """The commit to land. One that is made here is on no branch yet."""
        review, top, wanted = self.review, self.review.top, self.terms.commit
        if review.mid_operation:
            raise UserError("The agent is in the middle of a merge or a rebase. Let it finish first.")
        if wanted is None and (loose := [*review.uncommitted, *review.loose_submodules]):
            raise UserError(
                f"There is uncommitted work in {name_list(loose)}. "
                "Take it along with --commit, or leave it in the worktree with --committed-only."
            )
        if wanted and (beyond := [*review.loose_submodules, *top.left_out]):
            raise UserError(
                f"The work in {name_list(beyond)} cannot be committed from outside. "
                "Have the agent commit it, or land with --committed-only."
            )
        if not wanted or not review.uncommitted:
            return top.head
        if top.unfiltered:
            raise UserError(
                "One of your git filters fails on the uncommitted work. Have the agent commit it."
            )
        transfer(self.checkout, self.reviewer.store, top.tree, [f"{top.head}^{{tree}}"])
        import_large_files(self.checkout, self.reviewer.store.data)
        return self.committer.commit(top.tree, [top.head], self.terms.message or self.task, sign=False)

    def merged_tree(self, base: str, name: str, tip: str) -> str:
        if landed := self.reviewer.last_landed(base):
            base = self.committer.commit(f"{base}^{{tree}}", [base, landed], "-", sign=False)
        tree, conflicts = changes.merge_trees(self.git, base, tip, may_fetch=True)
        if conflicts:
            raise UserError(
                f"Nothing was changed: the work conflicts with {name} in {name_list(conflicts)}. "
                f"Have the agent rebase on {name}."
            )
        return tree

    def require_accepted(self, incoming: Sequence[FileChange]) -> None:
        """Judged anew from what would really change: a merge can put a file where the review had none."""
        if self.terms.accepted is None:
            return
        shown = {path: change for change in self.review.files for path in (change.path, change.old_path)}
        # What comes along from a base that the branch is behind is not the agent's doing.
        unseen = any(change.path not in shown for change in incoming)
        theirs = self._entries(self.review.origins[0]) if unseen else {}
        submodules = self.reviewer.submodule_paths()
        risks = {change.path: change.risk for change in self.review.risky if change.checkout}
        for change in changes.with_risks(self.git, incoming, self.reviewer.store.settings):
            path = change.path
            if change.mode == GITLINK and path in submodules and path in shown:
                risks[path] = shown[path].risk
            elif path in shown or theirs.get(path) != (None if change.mode == ABSENT else change.blob):
                risks[path] = change.risk
        accepted = set(self.terms.accepted)
        if named := [
            f"{path} ({risk})" for path, risk in risks.items() if risk and storable(path) not in accepted
        ]:
            raise UserError(
                f"Nothing was changed: these can run on your machine later: {name_list(named, 100)}. "
                "Read them, then land with --accept-risky."
            )

    def give_to_agent(self, tip: str) -> None:
        """Puts a commit that was made here on the agent's branch too, unless the agent has gone on."""
        checkout, head, workspace = self.checkout, self.review.top.head, self.reviewer.workspace
        if tip == head:
            return
        with suppress(Busy, Elsewhere, GitError, OSError), exclusive(workspace.state):
            refs = self.git.refs(checkout.ref, checkout.synced_ref)
            if refs.get(checkout.ref) == head:
                advance_host(checkout, PrivateGit(checkout), head, tip, refs.get(checkout.synced_ref, head))
        workspace.sync()

    def squashed(self, tree: str, parent: str, tip: str) -> str:
        known = [parent, *filter(None, [self.reviewer.last_landed(parent)])]
        message = self.terms.message or self.committer.summary(tip, known, self.task)
        return self.committer.commit(tree, [parent], message)

    def _move(self, place: Git | None, attempt: _Attempt) -> None:
        reason = f"merge {self.checkout.branch}"
        write_document(self._attempt, attempt, version=_ATTEMPT_FORMAT)
        try:
            if place:
                fast_forward(place, attempt.target, attempt.new, reason)
            else:
                self.git.update_refs([f"update {attempt.target} {attempt.new} {attempt.old}"], reason)
        except GitError:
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
        if now and self.git.commit_of(attempt.new) and self.git.commit_of(attempt.tip):  # or gc took them
            if self.git.is_ancestor(attempt.new, now):
                self._note_landed(attempt)
            elif now == attempt.old and (place := self._checkout_of(attempt.target)):
                take_back(place, attempt.old, attempt.new, self.checkout.state / "landing.index")
        self._attempt.unlink(missing_ok=True)

    def _entries(self, commit: str) -> dict[str, str]:
        rows = (row.partition("\t") for row in fields(self.git("ls-tree", "-r", "-z", commit)))
        return {path: about.split()[2] for about, _, path in rows}

    def _result(self, old: str, name: str, tip: str, tree: str) -> str:
        if self.terms.squash:
            return self.squashed(tree, old, tip)
        signed = self.committer.signed(tip, old)
        if (
            self.git.is_ancestor(old, signed)
            and dict(self.reviewer.store.settings).get("merge.ff") != "false"
        ):
            return signed
        message = self.terms.message or f"Merge branch '{self.checkout.branch}' into {name}"
        return self.committer.commit(tree, [old, signed], message)

    def _target(self) -> str:
        into = self.terms.into
        target = f"refs/heads/{into}" if into else self.review.target
        if not target:
            raise UserError(
                f"The agent started from {self.review.base}, which is no branch of yours. "
                "Say where to land with --into BRANCH."
            )
        if target not in self.git.refs("refs/heads"):
            raise UserError(f"There is no branch {short_name(target)}. `git branch` lists them.")
        if target.startswith(f"refs/heads/{BRANCH_PREFIX}"):
            raise UserError(
                f"{short_name(target)} is an agent's branch. Name one of yours with --into BRANCH."
            )
        return target

    def _checkout_of(self, target: str) -> Git | None:
        """The user's checkout that is on the branch, if one is."""
        common, name = self.checkout.common_dir, short_name(target)
        for git_dir in (common, *common.glob("worktrees/*")):
            for state in git_dir.glob("rebase-*/head-name"):
                if os.fsdecode(state.read_bytes()).strip() == target:
                    raise UserError(f"{name} is being rebased. Finish that first.")
        worktrees = self.git("worktree", "list", "--porcelain", "-z").split("\0\0")
        for number, facts in enumerate(worktree.split("\0") for worktree in worktrees):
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
