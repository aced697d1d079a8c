"""Finds the other agents whose commits conflict with this one's."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile

from agentdeck.api.review import Review
from agentdeck.api.work import Clash, brief
from agentdeck.git.command import Git, GitError, fields, lines
from agentdeck.git.review.changes import merge_trees


def find_clashes(git: Git, review: Review, heads: Mapping[str, str]) -> list[Clash]:
    """`heads` are the others' commits, by their names.

    Files that this agent has not changed are left out: there the other conflicts with the base.
    """
    own = {path for change in review.changed for path in (change.path, change.old_path)}
    conflicts = dict(_conflicts(git, review.top.head, set(heads.values()))) if heads else {}
    return [
        Clash(name, head, brief(files))
        for name, head in heads.items()
        if (files := [path for path in conflicts.get(head, ()) if path in own])
    ]


def _conflicts(git: Git, ours: str, others: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """One git does all the merges. With a process for each, many agents would keep the machine busy."""
    merge = ("merge-tree", "--stdin", "--name-only", "--no-messages", "-z")
    try:
        words = iter(fields(git(*merge, input=lines(f"{ours} {each}" for each in others), timeout=300)))
    except GitError:  # one that cannot be merged ends them all, and git 2.38 has no `--stdin`
        for other in others:
            with suppress(GitError):
                yield other, merge_trees(git, ours, other)[1]
    else:
        for other in others:  # each has a status, a tree, its files, and an empty word
            yield other, list(takewhile(bool, words))[2:]
