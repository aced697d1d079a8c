import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct


class Bind(Struct, frozen=True):
    """A file or directory of the host, shown at `target` in a sandbox."""

    source: Path
    target: Path
    writable: bool = False
    copy_on_write: bool = False  # what is written never reaches the source


class CommandMounts(Struct, frozen=True):
    """Binds that one command sees over its sandbox's. The paths are bytes, so that any can be sent."""

    layers: bytes  # a directory for what it writes to those that are copy-on-write
    entries: tuple[tuple[bytes, bytes, bool, bool], ...]

    @classmethod
    def of(cls, binds: Iterable[Bind], layers: Path) -> "CommandMounts":
        entries = ((bytes(b.source), bytes(b.target), b.writable, b.copy_on_write) for b in binds)
        return cls(bytes(layers), tuple(entries))

    @property
    def binds(self) -> list[Bind]:
        return [
            Bind(Path(os.fsdecode(source)), Path(os.fsdecode(target)), writable, copy_on_write)
            for source, target, writable, copy_on_write in self.entries
        ]
