"""Compares two agents' work with each other.

What an agent has not committed exists only in its own snapshot store. So git runs in one of the two stores,
and is shown the other's objects as well, read-only. Nothing is copied, and neither agent sees the other's.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.review import Review, Snapshot
from agentdeck.api.text import git_quoted, printable
from agentdeck.api.work import name_list
from agentdeck.git.review.joint import joined
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.shared_sandbox import Invocation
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
    ) -> Invocation:
        command, binds, variables = super().invocation(arguments, environment, files)
        variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] += "".join(
            f":{git_quoted(str(each))}" for each in self._borrowed
        )
        return Invocation(command, binds, variables)


def _same_checkouts(own: Reviewer, other: Reviewer) -> dict[int, int]:
    """Of one repository and its submodules: the other's numbers, by ours."""
    theirs = {store.checkout.prefix: number for number, store in other.stores.items()}
    ours = {number: store.checkout.prefix for number, store in own.stores.items()}
    return {number: theirs[prefix] for number, prefix in ours.items() if prefix in theirs}


def _counterparts(own: Reviewer, other: Reviewer) -> list[Reviewer | None]:
    """For each repository of our task, the other's reviewer of it."""
    if own.checkout.common_dir != other.checkout.common_dir:
        names = f"{own.checkout.name} and {other.checkout.name}"
        raise UserError(f"{names} work on different repositories, so there is nothing to compare.")
    theirs = {each.checkout.common_dir: each for each in other.parts}
    return [theirs.get(each.checkout.common_dir) for each in own.parts]


class _JointReviewer(Reviewer):
    """Reads what either of two reviewers has."""

    def __init__(self, own: Reviewer, other: Reviewer | None, others: Sequence[Reviewer] = ()) -> None:
        self.workspace, self.checkout, self._others = own.workspace, own.checkout, list(others)
        self.stores = own.stores
        if other:
            numbers = _same_checkouts(own, other).items()
            self.stores = {
                ours: _JointStore(own.stores[ours], other.stores[theirs]) for ours, theirs in numbers
            }
        self.store = self.stores[0]


def joint_reviewer(own: Reviewer, other: Reviewer) -> Reviewer:
    _, *rest = zip(own.parts, _counterparts(own, other), strict=True)
    return _JointReviewer(own, other, [_JointReviewer(*pair) for pair in rest])


def review_against(own: Reviewer, other: Reviewer) -> Review:
    """From the other's work to this one's. A repository that the other lacks counts as untouched by it."""
    counterparts = _counterparts(own, other)
    parts = [
        _compare(each, theirs) if theirs else _without_history(each.review())
        for each, theirs in zip(own.parts, counterparts, strict=True)
    ]
    found = joined(own, parts)
    remarks = [found.problem] if found.problem else []
    if left := [each.workspace.prefix for each in other.parts if each not in counterparts]:
        remarks.append(f"Only {other.checkout.name} works on {name_list(left)}, which is left out.")
    return replace(found, base=printable(other.checkout.name), problem=" ".join(remarks) or None)


def _without_history(review: Review) -> Review:
    return replace(review, files=tuple(review.changed))


def _compare(own: Reviewer, other: Reviewer) -> Review:
    """Where both would land on one commit, this compares what each would make of that.

    Otherwise all that the base has gained would show as a difference, as soon as one of them has rebased.
    """
    numbers, mine, theirs = _same_checkouts(own, other), own.review(), other.review()
    land_alike = mine.origins[0] == theirs.origins[0]

    def side(review: Review, number: int | None) -> Snapshot:
        if number is None:
            return Snapshot("", "")
        taken = review.snapshots[number]
        return Snapshot(taken.head, review.results[number]) if land_alike else taken

    ours = range(len(mine.snapshots))
    old, new = (
        tuple(side(theirs, numbers.get(each)) for each in ours),
        tuple(side(mine, each) for each in ours),
    )
    unread = {
        change.path
        for review, shared in ((mine, numbers.keys()), (theirs, numbers.values()))
        for change in review.changed
        if not change.blob or change.checkout not in shared
    }
    remarks = []
    if not land_alike:
        remarks.append("They may build on different commits. If so, this also shows how those differ.")
    if unread:
        remarks.append(f"These could not be compared: {name_list(sorted(unread))}.")
    found, submodules = _JointReviewer(own, other).between(old, new), own.submodule_paths()
    # A submodule that the two have at different commits is not a nested repository.
    files = tuple(replace(each, risk=None) if each.path in submodules else each for each in found.files)
    return replace(found, files=files, problem=" ".join(remarks) or None)
