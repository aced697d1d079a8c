"""Compares two agents' work with each other.

What an agent has not committed exists only in its own snapshot store. So git runs in one of the two stores,
and is shown the other's objects as well, read-only. Nothing is copied, and neither agent sees the other's.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.review import Review, Snapshot
from agentdeck.api.text import printable
from agentdeck.api.work import name_list
from agentdeck.git.layout import Checkout
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.settings import quoted
from agentdeck.git.snapshots.store import SnapshotStore


class _JointStore(SnapshotStore):
    """Only for reading: what it wrote could depend on objects that go with the other agent."""

    def __init__(self, one: SnapshotStore, other: SnapshotStore) -> None:
        if other.checkout.guarded:  # git runs confined if it reads anything from a sandbox
            one, other = other, one
        super().__init__(one.checkout)
        self._borrowed: list[Path] = [other.data / "objects", other.git_dir / "objects"]
        self._stores = [*dict.fromkeys((*self._stores, *other._stores, *self._borrowed))]

    def invocation(
        self, arguments: Sequence[str], environment: Mapping[str, str], files: Bind | None
    ) -> tuple[list[str], list[Bind], dict[str, str]]:
        command, binds, variables = super().invocation(arguments, environment, files)
        variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] += "".join(
            f":{quoted(str(each))}" for each in self._borrowed
        )
        return command, binds, variables


def _place(checkout: Checkout) -> tuple[str, Path]:
    return checkout.prefix, checkout.common_dir


def _counterparts(own: Reviewer, other: Reviewer) -> dict[int, int]:
    """The numbers of the checkouts that both have: theirs, by ours."""
    if _place(own.checkout) != _place(other.checkout):
        names = f"{own.checkout.name} and {other.checkout.name}"
        raise UserError(f"{names} work on different repositories, so there is nothing to compare.")
    theirs = {_place(store.checkout): number for number, store in other.stores.items()}
    ours = {number: _place(store.checkout) for number, store in own.stores.items()}
    return {number: theirs[place] for number, place in ours.items() if place in theirs}


def joint_reviewer(own: Reviewer, other: Reviewer) -> Reviewer:
    """One that can read what either has."""
    joint = copy(own)
    joint.stores = {
        number: _JointStore(own.stores[number], other.stores[theirs])
        for number, theirs in _counterparts(own, other).items()
    }
    joint.store = joint.stores[0]
    return joint


def review_against(own: Reviewer, other: Reviewer) -> Review:
    """From the other's work to this one's.

    Where both would land on one commit, it compares what each would make of that. Otherwise all that the base
    has gained would show as a difference, as soon as one of them has rebased.
    """
    numbers, mine, theirs = _counterparts(own, other), own.review(), other.review()
    land_alike = mine.origins[0] == theirs.origins[0]

    def side(review: Review, number: int) -> Snapshot:
        taken = review.snapshots[number]
        return Snapshot(taken.head, review.results[number]) if land_alike else taken

    count = len(mine.snapshots)
    old = tuple(side(theirs, numbers[each]) if each in numbers else Snapshot("", "") for each in range(count))
    found = joint_reviewer(own, other).between(old, tuple(side(mine, each) for each in range(count)))
    unread = [
        change.path
        for review, shared in ((mine, numbers.keys()), (theirs, numbers.values()))
        for change in review.changed
        if not change.blob or change.checkout not in shared
    ]
    remarks = []
    if not land_alike:
        remarks.append("They build on different commits, so this also shows how those differ.")
    if unread:
        remarks.append(f"These could not be compared: {name_list(sorted(set(unread)))}.")
    return replace(found, base=printable(other.checkout.name), problem=" ".join(remarks) or None)
