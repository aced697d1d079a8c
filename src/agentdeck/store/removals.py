"""What a runner saw leave the worktree. A file that is gone cannot tell when it went."""

from pathlib import Path

from msgspec import Struct

from agentdeck.system.documents import read_cache, write_cache

_FORMAT = 1


class Removal(Struct, frozen=True, array_like=True):
    path: bytes  # from the top of the worktree; a directory's ends in a slash
    created: float  # no later than it really was; 0 if that is not known
    removed: float  # no earlier than it really was


class Removals(Struct):
    """Complete for each directory in `watched`, from its time there up to `until`."""

    until: float = 0
    watched: dict[bytes, float] = {}
    seen: list[Removal] = []


def read_removals(directory: Path) -> Removals:
    return read_cache(directory / "removals.json", Removals, version=_FORMAT)


def write_removals(directory: Path, removals: Removals) -> None:
    write_cache(directory / "removals.json", removals, version=_FORMAT)
