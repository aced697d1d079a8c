from pathlib import Path

from msgspec import Struct


class Bind(Struct, frozen=True):
    """A file or directory of the host, shown at `target` in a sandbox."""

    source: Path
    target: Path
    writable: bool = False
    copy_on_write: bool = False  # what is written never reaches the source
