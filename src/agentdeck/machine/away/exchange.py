"""Brings a stand-in and its agent up to date with each other. Any step can be cut off, and then repeated."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.carrying import Place, WorkThere
from agentdeck.api.errors import UserError
from agentdeck.api.evidence import Check, Evidence
from agentdeck.api.machine import Machine, Progress
from agentdeck.api.review import Checkpoint, Review
from agentdeck.api.text import printable, shorten
from agentdeck.api.work import ABSENT, GITLINK, FileChange, name_list, storable
from agentdeck.git.command import GitError, explained
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.merge.refusals import require_merged
from agentdeck.git.review.target import target_at
from agentdeck.git.snapshots.checkpoints import list_checkpoints, write_checkpoints
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.sync import arrivals
from agentdeck.git.sync.mirror import SHOWN
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.away.sending import send_commit
from agentdeck.machine.away.submodules import place_for
from agentdeck.machine.review.check import KEPT_OUTPUT, changed_since_check, check_command
from agentdeck.machine.review.work import open_reviewer
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.store.stand_ins import StandIn, Ties

_MAX_SHARED = 50
_MAX_CHECKPOINTS = 10_000
_MAX_CHECKOUTS = 1000
_MAX_ANSWER = 20_000


def place_of(stand_in: StandIn) -> Place:
    return Place(stand_in.machine, stand_in.ties().project, stand_in.record.repo_name, stand_in.ticket)


class Exchange:
    """`agent` is the one on `far`."""

    def __init__(self, far: Machine, agent: Agent, stand_in: StandIn) -> None:
        self._far, self._agent, self._stand_in = far, agent, stand_in
        self._directory = stand_in.directory
        self._workspace = Workspace.open(self._directory.git)
        self._checkout = self._workspace.checkouts[0]
        self._git = self._checkout.repository_git
        self._place = place_of(stand_in)

    def sync(self) -> None:
        """Gives the agent what it is owed, then imports its work."""
        checkout = self._checkout
        self.deliver_messages()
        with self._turn() as ties:
            if checkout.base:
                self._send_ref(ties, checkout.base)
            refs = self._git.refs(checkout.ref, checkout.synced_ref)
            branch, synced = refs.get(checkout.ref), refs.get(checkout.synced_ref)
            if branch and synced and branch != synced:  # a landing has committed its uncommitted work
                self._send(ties, branch)
                self._far.take_commit(self._agent, synced, branch)
            works = {each.path: each for each in self._far.describe_work(self._agent)[:_MAX_CHECKOUTS]}
            if "." not in works:
                raise GitError("it names no commit")
            ties.paths, ours = tuple(storable(path[:4096]) for path in works), self._checkouts()
            for submodule in ours[1:]:  # first: no commit arrives before its submodules'
                if work := works.get(submodule.record.path):
                    self._import(
                        submodule, work, [], submodule.repository_git.commit_of(submodule.synced_ref)
                    )
            top = works["."]
            if unknown := sorted(works.keys() - {each.record.path for each in ours}):
                top = replace(top, problem=f"What it does in the submodule {name_list(unknown)} stays there.")
            self._import(checkout, top, ties.shared, branch)
            ties.imported = time.time()
            self._note_answer()

    def _import(self, checkout: Checkout, work: WorkThere, shared: list[str], branch: str | None) -> None:
        work, git, fetch = arrivals.checked(work, checkout), checkout.repository_git, self._fetch(checkout)
        last = arrivals.last_arrival(checkout)
        known = [checkout.record.start, *shared, *(last.refs.values() if last else ())]
        arrivals.import_objects(checkout, git, "commit", set(work.refs.values()), known, fetch)
        trees = [git.tree_of(work.refs["HEAD"]), *([last.tree] if last else ())]
        arrivals.import_objects(checkout, SnapshotStore(checkout), "tree", [work.tree], trees, fetch)
        arrivals.note_arrival(checkout, work, branch)

    def _fetch(self, checkout: Checkout) -> arrivals.Fetch:
        return partial(self._far.pack_work, self._agent, path=checkout.record.path)

    def _checkouts(self) -> list[Checkout]:
        return [self._checkout, *filter(Checkout.has_repository, self._workspace.checkouts[1:])]

    def send_base(self) -> bool:
        """Also for an agent in the trash. Returns whether that had moved."""
        with exclusive(self._directory.path):
            ties, base = self._stand_in.ties(), self._checkout.base or ""
            before = ties.sent.get(base)
            self._send_ref(ties, base)
            self._stand_in.write_ties(ties)
        return ties.sent.get(base) != before

    def send_target(self, review: Review) -> None:
        """For an agent that is asked to rebase on it."""
        with self._turn() as ties:
            for ref in (review.target, *(f"refs/{kind}/{review.base}" for kind in ("heads", "remotes"))):
                if ref:
                    self._send_ref(ties, ref)

    def deliver_messages(self) -> None:
        """One that cannot be delivered now stays, for the next try. Its id keeps it from arriving twice."""
        with exclusive(self._checkout.empty.parent):
            while read_notes(self._directory).outbox:
                with editing_notes(self._directory) as notes:
                    if not notes.outbox:  # taken back this moment
                        return
                    message = notes.outbox[0]
                    message_id = notes.sending = notes.sending or secrets.token_hex(8)
                self._far.queue_message(self._agent, message, message_id=message_id)
                with editing_notes(self._directory) as notes:
                    if notes.sending == message_id:
                        notes.outbox, notes.sending = notes.outbox[1:], None

    def import_checkpoints(self) -> None:
        theirs = self._far.checkpoints(self._agent)[:_MAX_CHECKPOINTS]
        with self._turn() as ties:
            known, ours = (
                list_checkpoints(self._workspace),
                [each.record.path for each in self._workspace.checkouts],
            )
            found = [known[0]]
            found += (
                _checked(each, number, ties.paths, ours) for number, each in enumerate(theirs) if number
            )
            for checkout in self._checkouts():
                wanted, present = (
                    {each.trees[checkout.number] for each in side} - {""} for side in (found, known)
                )
                store = SnapshotStore(checkout)
                arrivals.import_objects(checkout, store, "tree", wanted, present, self._fetch(checkout))
            write_checkpoints(self._workspace, found)

    def observed(self, review: Review) -> Evidence:
        deleted = tuple(change for change in review.changed if change.mode == ABSENT)
        there = self._for_there(review, [each.tree for each in review.snapshots], deleted)
        return self._far.evidence(self._agent, there) if there else Evidence()

    def run_check(self, review: Review, progress: Progress) -> Check:
        """It runs there, beside the agent's dependencies, on the result that was worked out here."""
        command = check_command(self._directory.read())
        require_merged(review, "There is no result to check")
        nested = tuple(change for change in review.changed if change.mode == GITLINK)
        if not (result := self._for_there(review, review.results, nested)):
            raise UserError(f"The check cannot run, since {self._agent.label} has a submodule that you lack.")
        with self._turn() as ties:
            for checkout in self._checkouts():
                if checkout.record.path in ties.paths:
                    self._send_result(checkout, review)
        told = self._far.run_check(self._agent, result, progress, command)
        output = told.output[-KEPT_OUTPUT:].encode(errors="replace").decode()
        check = replace(told, command=command, time=time.time(), trees=review.results, output=output)
        with editing_notes(self._directory) as notes:
            notes.check = check
        return check

    def _send_result(self, checkout: Checkout, review: Review) -> None:
        store, snapshot = SnapshotStore(checkout), review.snapshots[checkout.number]
        trees = {snapshot.tree, review.results[checkout.number]}
        commits = [store.temporary_commit(tree, snapshot.head) for tree in trees]
        if checkout.number:  # the target may have moved it
            entry = f"{review.origins[0]}:{checkout.record.path}"
            if (moved := self._git("rev-parse", "-q", "--verify", entry, ok=(0, 1))) and store.commit_of(
                moved
            ):
                commits.append(moved)
        for commit in commits:
            send_commit(
                self._far, place_for(self._place, self._workspace, checkout), checkout, commit, git=store
            )

    def _for_there(
        self, review: Review, results: Sequence[str], files: tuple[FileChange, ...]
    ) -> Review | None:
        """With no more of the user's repository than that machine needs. None if it has other submodules."""
        numbers = {each.record.path: each.number for each in self._checkouts()}
        paths = self._stand_in.ties().paths
        if not numbers.keys() >= set(paths):
            return None
        snapshots = tuple(review.snapshots[numbers[path]] for path in paths)
        return Review(
            snapshots=snapshots,
            origins=tuple(each.head for each in snapshots),
            results=tuple(results[numbers[path]] for path in paths),
            base="",
            files=files,
        )

    @contextmanager
    def _turn(self) -> Iterator[Ties]:
        with explained(f"bring the work from {self._place.machine}"), exclusive(self._directory.path):
            ties = self._stand_in.ties()
            if ties.removed:
                name = self._stand_in.record.name
                raise UserError(f"{name} is in the trash here. `agentdeck restore {name}` brings it back.")
            try:
                yield ties
            finally:
                self._stand_in.write_ties(ties)

    def _send(self, ties: Ties, commit: str) -> None:
        send_commit(self._far, self._place, self._checkout, commit)
        ties.shared = [*dict.fromkeys((*ties.shared, commit))][-_MAX_SHARED:]

    def _send_ref(self, ties: Ties, ref: str) -> None:
        target = target_at(self._checkout, ref) if ref.startswith(SHOWN) else None
        if target and ties.sent.get(ref) != target.commit:
            self._send(ties, target.commit)
            self._far.set_ref(self._place, ref, target.commit)
            ties.sent[ref] = target.commit

    def _note_answer(self) -> None:
        """For the messages of a landing. Nothing else of its status is kept: a hook would get its grants."""
        answer = self._agent.status.last_answer
        status = self._directory.read_status()
        if answer and answer != status.last_answer:
            answer = answer[:_MAX_ANSWER].encode(errors="replace").decode()
            self._directory.write_status(replace(status, last_answer=answer))


def with_check(observed: Evidence, stand_in: StandIn, review: Review) -> Evidence:
    """What has run there is that machine's word. Whether the check was about this result is not."""
    check, changed = read_notes(stand_in.directory).check, 0
    if check:
        changed = changed_since_check(open_reviewer(stand_in.directory.read(), sync=False), review, check)
    return replace(observed, check=check, changed_since_check=changed)


def _checked(checkpoint: Checkpoint, number: int, theirs: Sequence[str], ours: Sequence[str]) -> Checkpoint:
    """The two lists have the paths of each side's checkouts."""
    heads, trees = (dict(zip(theirs, each, strict=False)) for each in (checkpoint.heads, checkpoint.trees))
    if not heads.get(".") or not trees.get("."):
        raise UserError(f"Checkpoint {number} has no files.")
    return Checkpoint(
        number,
        checkpoint.time,
        shorten(printable(checkpoint.label), 200),
        tuple(shorten(printable(heads.get(path, "")), 200) for path in ours),
        tuple(trees.get(path, "") for path in ours),
    )
