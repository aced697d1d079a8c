"""Copies an agent's Git LFS files to the user's repository, since its commits only point to them."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from agentdeck.git.layout import Checkout
from agentdeck.system.linux.nofollow import closing_fd, open_nofollow

_LEVELS = (re.compile(r"[0-9a-f]{2}"), re.compile(r"[0-9a-f]{2}"), re.compile(r"[0-9a-f]{64}"))


def import_large_files(checkout: Checkout, git_dir: Path) -> None:
    """Each is named by its hash. One that does not match is left where it is."""
    for source in _entries(git_dir / "lfs/objects", _LEVELS):
        target = checkout.common_dir / "lfs/objects" / source.name[:2] / source.name[2:4] / source.name
        if not target.exists():
            _copy_checked(source, target)


def _entries(directory: Path, levels: tuple[re.Pattern[str], ...]) -> Iterator[Path]:
    try:
        with closing_fd(open_nofollow(directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor:
            found = [directory / name for name in os.listdir(descriptor) if levels[0].fullmatch(name)]
    except OSError:
        return
    for path in found:
        yield from _entries(path, levels[1:]) if levels[1:] else [path]


def _copy_checked(source: Path, target: Path) -> None:
    try:
        descriptor = open_nofollow(source, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    with closing_fd(descriptor):
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial, digest = target.with_name(f".{os.urandom(4).hex()}.tmp"), hashlib.sha256()
        try:
            with partial.open("wb") as copy:
                while chunk := os.read(descriptor, 1 << 20):
                    digest.update(chunk)
                    copy.write(chunk)
            if digest.hexdigest() == target.name:
                partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)
