"""One review of all the repositories of a task.

Each repository is reviewed by itself. The joint review holds those as its `parts`, and names the files of
the others as the agent reaches them from its first worktree, such as `../lib/tax.py`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.review import Review, Snapshots, about
from agentdeck.git.review.reviewer import Reviewer

T = TypeVar("T")


@contextmanager
def in_repository(prefix: str) -> Iterator[None]:
    """An error then says which repository it is about."""
    try:
        yield
    except UserError as error:
        error.args = (about(prefix, str(error)),)
        raise


def for_each(reviewer: Reviewer, look: Callable[[Reviewer], T]) -> list[T]:
    found = []
    for each in reviewer.parts:
        with in_repository(each.workspace.prefix):
            found.append(look(each))
    return found


def pairs(reviewer: Reviewer, review: Review) -> Iterator[tuple[Reviewer, Review]]:
    """A repository that was added after the review is left out."""
    return zip(reviewer.parts, review.each, strict=False)


def is_untouched(reviewer: Reviewer, snapshots: Snapshots) -> bool:
    """Whether the agent has neither committed nor changed anything in this repository."""
    for number, store in reviewer.stores.items():
        now, start = snapshots[number], store.checkout.record.start
        if now.left_out or (now.head, now.tree) != (start, store.tree_of(start)):
            return False
    return True


def joined(reviewer: Reviewer, reviews: Sequence[Review]) -> Review:
    if len(reviews) == 1:
        return reviews[0]
    prefixes = (each.workspace.prefix for each in reviewer.parts)
    parts = tuple(replace(review, prefix=prefix) for review, prefix in zip(reviews, prefixes, strict=False))

    def paths(field: str) -> tuple[str, ...]:
        return tuple(part.prefix + path for part in parts for path in getattr(part, field))

    def first(field: str) -> str | None:
        return next((about(part.prefix, text) for part in parts if (text := getattr(part, field))), None)

    files = tuple(
        replace(
            change,
            repo=number,
            path=part.prefix + change.path,
            old_path=change.old_path and part.prefix + change.old_path,
        )
        for number, part in enumerate(parts)
        for change in part.files
    )
    with_work = [
        part for part in parts if part.landed or part.reverts or part.files or part.uncommitted or part.ahead
    ]
    return replace(
        parts[0],
        parts=parts,
        files=files,
        uncommitted=paths("uncommitted"),
        masked=paths("masked"),
        loose_submodules=paths("loose_submodules"),
        conflicts=paths("conflicts"),
        ahead=sum(part.ahead for part in parts),
        behind=sum(part.behind for part in parts),
        landed=bool(with_work) and all(part.landed for part in with_work),
        unmergeable=first("unmergeable"),
        mid_operation=any(part.mid_operation for part in parts),
        problem=first("problem"),
    )
