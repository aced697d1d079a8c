"""What an agent has changed, and how that stands against its base and the other agents."""

import os
from collections.abc import Sequence

from msgspec import Struct

from agentdeck.api.text import printable, shorten

ABSENT, EXECUTABLE, SYMLINK, GITLINK = "000000", "100755", "120000", "160000"
LARGE_FILE = 4 << 20  # bytes; a larger text is compared only when its diff is asked for


class FileChange(Struct, frozen=True, kw_only=True):
    path: str  # from the top of the worktree
    old_path: str | None = None  # if it was renamed
    old_mode: str = ABSENT
    mode: str = ABSENT
    old_blob: str = ""
    blob: str = ""
    added: int | None = None  # None for a binary file, and for a change within a large one
    removed: int | None = None
    repo: int = 0  # above 0, it is in another of the task's repositories, and its path leads there
    checkout: int = 0  # above 0, it is in a submodule
    uncommitted: bool = False
    large: bool = False
    turned_binary: bool = False
    risk: str | None = None  # why it needs consent, however it lands
    history_risk: str | None = None  # why it does if the agent's commits land too
    only_in_history: bool = False  # the target's files would not change here
    commit: str = ""  # the one that has this version, or that `history_risk` is about

    @property
    def blobs(self) -> list[str]:
        """Those of its two sides that are files."""
        sides = (self.old_mode, self.old_blob), (self.mode, self.blob)
        return [blob for mode, blob in sides if blob and mode not in (ABSENT, GITLINK)]

    def risks(self, *, squash: bool = False) -> str:
        """In words; empty if there are none."""
        past = f"in its history: {self.history_risk}" if self.history_risk and not squash else None
        return "; ".join(filter(None, (self.risk, past)))

    @property
    def status(self) -> str:
        if self.old_path:
            return "renamed"
        return "added" if self.old_mode == ABSENT else "deleted" if self.mode == ABSENT else "modified"


class ShownChange(Struct, frozen=True):
    """What a review has said that its target would get."""

    target: str  # in words
    origin: str  # the commit that it compared with
    result: str  # the tree that it compared
    history: tuple[str, ...]  # the files that have a `history_risk`


class Clash(Struct, frozen=True):
    """Another agent's commits conflict with these."""

    name: str
    head: str  # the other's; the clash is old news once that has moved
    files: tuple[str, ...]
    repo: str = ""  # that they are in, unless it is the task's first


class WorkState(Struct, frozen=True):
    """In one repository. Its fields mean what they do in `Work`."""

    head: str
    tree: str
    base: str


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
    reverted: bool = False  # the base has merged commits of it, and undone them
    risky: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()  # with the base
    clashes: tuple[Clash, ...] = ()
    problem: str | None = None
    others: tuple[WorkState, ...] = ()  # in its other repositories, which the counts and the lists include

    @property
    def heads(self) -> tuple[str, ...]:
        return self.head, *(each.head for each in self.others)


BRIEF_LIMIT = 20


def describe_work(work: Work | None) -> str:
    if not work or work.problem or work.landed or not work.files:
        return (work and (work.problem or "landed" * work.landed or "reverted" * work.reverted)) or ""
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
