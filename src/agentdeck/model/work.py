"""What an agent has changed, and how that stands against its base and the other agents."""

import os
from collections.abc import Sequence

from msgspec import Struct

from agentdeck.model.text import printable, shorten

ABSENT, EXECUTABLE, SYMLINK, GITLINK = "000000", "100755", "120000", "160000"


class FileChange(Struct, frozen=True, kw_only=True):
    path: str  # from the top of the worktree
    old_path: str | None = None  # if it was renamed
    old_mode: str = ABSENT
    mode: str = ABSENT
    old_blob: str = ""
    blob: str = ""
    added: int | None = None  # None for a binary file
    removed: int | None = None
    checkout: int = 0  # above 0, it is in a submodule
    uncommitted: bool = False
    risk: str | None = None  # how it could come to run on the host

    @property
    def status(self) -> str:
        if self.old_path:
            return "renamed"
        return "added" if self.old_mode == ABSENT else "deleted" if self.mode == ABSENT else "modified"


class Clash(Struct, frozen=True):
    """Another agent's commits conflict with these."""

    name: str
    head: str  # the other's; the clash is old news once that has moved
    files: tuple[str, ...]


class Work(Struct, frozen=True, kw_only=True):
    """A review in brief. Its lists are cut to BRIEF_LIMIT names."""

    head: str = ""
    tree: str = ""
    base: str = ""  # what the base's ref held
    files: int = 0
    added: int = 0
    removed: int = 0
    ahead: int = 0
    behind: int = 0
    landed: bool = False
    risky: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()  # with the base
    clashes: tuple[Clash, ...] = ()
    problem: str | None = None


BRIEF_LIMIT = 20


def describe_work(work: Work | None) -> str:
    if not work or work.problem or work.landed or not work.files:
        return (work and (work.problem or "landed" * work.landed)) or ""
    flags = ", risky" * bool(work.risky) + ", conflicts" * bool(work.conflicts)
    return f"+{work.added} -{work.removed}{flags}"


def brief(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(shorten(storable(path), 200) for path in paths[:BRIEF_LIMIT])


def storable(path: str) -> str:
    """JSON cannot hold the bytes that git allows in a name."""
    return os.fsencode(path).decode(errors="backslashreplace")


def name_list(paths: Sequence[str], limit: int = BRIEF_LIMIT) -> str:
    more = f" and {len(paths) - limit:,} more" if len(paths) > limit else ""
    return ", ".join(printable(shorten(path, 200)) for path in paths[:limit]) + more
