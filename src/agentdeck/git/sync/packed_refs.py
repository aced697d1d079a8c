"""Gives the agent many new refs at once, by adding them to its `packed-refs` file.

Git would write a file for each, and then read them all at every sync. The file is the agent's, so it is
opened without following links, and its lines are only carried over.
"""

import os
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from agentdeck.git.command import Git, lines
from agentdeck.system.nofollow import closing_fd, open_nofollow, read_regular, replace_file

_SIZE_LIMIT = 64 << 20
_LOCK = "packed-refs.lock"


def packed(refs: Mapping[str, str]) -> bytes:
    """The content of a file that has these. Since it is sorted, git finds a ref without reading it all."""
    return b"# pack-refs with: sorted \n" + os.fsencode(
        lines(f"{refs[ref]} {ref}" for ref in sorted(refs, key=os.fsencode))
    )


def add_packed(inside: Git, new: Mapping[str, str], present: Collection[str]) -> set[str]:
    """Returns those that it added. Whatever is in doubt is left for git, which can say what is wrong."""
    path = inside.path_of("packed-refs")
    with (
        suppress(OSError),
        inside.claiming(_LOCK),
        closing_fd(open_nofollow(path.parent, os.O_PATH | os.O_DIRECTORY)) as directory,
    ):
        os.close(open_nofollow(_LOCK, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=directory))
        try:
            content = read_regular(path.name, _SIZE_LIMIT, dir_fd=directory)
            if len(content) < _SIZE_LIMIT:
                old = _parsed(content)
                free = _free(new, {*present, *old})
                replace_file(path, packed(old | {ref: new[ref] for ref in free}), 0o644)
                return free
        finally:
            os.unlink(_LOCK, dir_fd=directory)
    return set()


def _parsed(content: bytes) -> dict[str, str]:
    """Without the heading and the commits that tags point to, which git works out again."""
    rows = (line.partition(" ") for line in os.fsdecode(content).split("\n") if not line.startswith("#"))
    return {ref: tip for tip, _, ref in rows if ref}


def _free(refs: Iterable[str], taken: set[str]) -> set[str]:
    """`a` and `a/b` cannot both exist."""
    in_order = sorted(taken)

    def has_refs_below(ref: str) -> bool:
        place = bisect_left(in_order, f"{ref}/")
        return place < len(in_order) and in_order[place].startswith(f"{ref}/")

    return {ref for ref in set(refs) - taken if taken.isdisjoint(_parents(ref)) and not has_refs_below(ref)}


def _parents(ref: str) -> Iterator[str]:
    while ref := ref.rpartition("/")[0]:
        yield ref
