"""Hands an agent's work to the machine that started it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, cast

from agentdeck.api.agent import Agent
from agentdeck.api.carrying import WorkThere
from agentdeck.api.errors import UserError
from agentdeck.api.review import Snapshot
from agentdeck.git.command import LONG_TIMEOUT, explained, revision_range
from agentdeck.git.objects.packs import present
from agentdeck.git.review.reviewer import is_amid_operation
from agentdeck.git.snapshots.handover import move_branch
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.machine.review.work import open_reviewer, update_summary

_PIECE_BYTES = 1 << 18


def describe_work(agent: Agent) -> list[WorkThere]:
    reviewer = open_reviewer(agent)
    snapshots = reviewer.snapshots()
    return [_describe(store, snapshots[number]) for number, store in reviewer.stores.items()]


def _describe(store: SnapshotStore, snapshot: Snapshot) -> WorkThere:
    checkout = store.checkout
    store.hold("sent", snapshot.tree)
    with explained("read the commits"):
        refs = checkout.repository_git.refs(checkout.ref, checkout.imports)
    made = {
        "refs/" + ref.removeprefix(checkout.imports): tip for ref, tip in refs.items() if ref != checkout.ref
    }
    branches = {ref: tip for ref, tip in made.items() if ref.startswith("refs/heads/")}
    return WorkThere(
        path=checkout.record.path,
        refs={**branches, checkout.ref: refs.get(checkout.ref, snapshot.head), "HEAD": snapshot.head},
        tree=snapshot.tree,
        left_out=snapshot.left_out,
        unfiltered=snapshot.unfiltered,
        mid_operation=is_amid_operation(checkout),
        problem=None if checkout.files.is_dir() else "Its worktree is gone, so only commits are shown.",
    )


def pack_work(agent: Agent, wanted: Sequence[str], known: Sequence[str], path: str) -> Iterator[bytes]:
    stores = open_reviewer(agent, sync=False).stores.values()
    (store,) = (each for each in stores if each.checkout.record.path == path)
    options = ("--revs", "--stdout", "--quiet", "--delta-base-offset", "--no-use-bitmap-index")
    with explained("pack the work"), tempfile.TemporaryFile(dir=store.git_dir) as pack:
        revisions = revision_range(wanted, present(store, known))
        store("pack-objects", *options, input=revisions, output=cast(BinaryIO, pack), timeout=LONG_TIMEOUT)
        pack.seek(0)
        while piece := pack.read(_PIECE_BYTES):
            yield piece


def take_commit(agent: Agent, old: str, new: str) -> None:
    reviewer = open_reviewer(agent)
    checkout = reviewer.checkout
    with suppress(UserError):  # its git is at work, so it is going on
        if checkout.repository_git.commit_of(checkout.ref) == old:
            move_branch(reviewer.workspace, checkout, old, new)
    reviewer.workspace.sync()
    update_summary(agent)
