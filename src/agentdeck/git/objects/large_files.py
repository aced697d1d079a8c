"""Gives a directory of copied objects the Git LFS files that its pointers name, and no others."""

import os
import re
import shutil
from pathlib import Path

from agentdeck.git.command import lines
from agentdeck.git.objects.history import history_dir
from agentdeck.git.objects.packs import Packs
from agentdeck.system.files import write_atomically

_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_POINTER_SIZES = range(120, 400)


def add_large_files(packs: Packs, stores: list[Path]) -> None:
    """`stores` are the repository's object directories. Git LFS keeps its files beside each."""
    sources = [each for store in stores if any((each := store.parent / "lfs/objects").glob("??"))]
    if not sources:
        return
    cache = history_dir(packs.checkout) / "large-files"
    cache.mkdir(parents=True, exist_ok=True)
    for name in {name for pack in packs.names() for name in _named_in(packs, pack, cache)}:
        place = Path(name[:2], name[2:4], name)
        target = packs.top / "lfs/objects" / place
        found = None if target.exists() else next(filter(Path.is_file, (s / place for s in sources)), None)
        if found:
            target.parent.mkdir(parents=True, exist_ok=True)
            _link(found, target, cache)


def _named_in(packs: Packs, pack: str, cache: Path) -> list[str]:
    """A pack is named for its content, so the answer holds for every agent that has it."""
    answer = cache / pack
    if not answer.exists():
        listing = packs.git("cat-file", "--batch-check", input=lines(packs.objects_in(pack)))
        rows = (line.split(" ") for line in listing.splitlines())
        small = (name for name, kind, size in rows if kind == "blob" and int(size) in _POINTER_SIZES)
        names = _POINTER.findall(packs.git("cat-file", "--batch", input=lines(small)))
        write_atomically(answer, lines(names).encode(), durable=False)
    return answer.read_text().split()


def _link(source: Path, target: Path, cache: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # the repository is on another file system: one copy serves all its agents
        copy, partial = cache / source.name, cache / f"{source.name}.{os.getpid()}"
        if not copy.exists():
            shutil.copyfile(source, partial)
            partial.rename(copy)
        os.link(copy, target)
