"""Deletes the objects of snapshots that nobody needs any more.

Each look at a worktree stores the files that have changed, so a large file that keeps changing would
fill the disk unless its old copies went at once. Yet the runner, dashboards and commands all use one
store at the same time, and `git prune` cannot tell what another process is about to read.

So each user of the store has a lease: a file, locked for as long as that user lives, which lists the
snapshots that it took. These always stay:

- what a live lease lists, what is held under a name (the reviewed and the checked state), and the index;
- packs, where the checkpoints are;
- other objects, such as trial merges, if they are newer than the oldest live lease.

Confined git writes the object directories, so they are walked by descriptor.
"""

import fcntl
import os
import re
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.git.command import Git, lines, revision_range
from agentdeck.git.worktree.private import OBJECT_ID
from agentdeck.system.nofollow import closing_fd

_WORTH_PRUNING = 1 << 20  # bytes stored since the last time
_CLOCK_SLACK = 2  # seconds; some file systems round their times
_POINTER_BYTES = 1024  # the largest that Git LFS takes for a pointer
_TIMEOUT = 300.0


class Lease:
    """It ends when this object is collected, or its process dies."""

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._descriptor: int | None = None
        path = git_dir / "leases" / f"{int(time.time())}-{os.urandom(6).hex()}"
        with suppress(OSError):  # where nothing can be written, nothing is pruned either
            path.parent.mkdir(exist_ok=True)
            unlocked = path.with_name(f".{path.name}")  # under its real name it would pass for dead
            self._descriptor = os.open(unlocked, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            weakref.finalize(self, _end_lease, path, self._descriptor)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            unlocked.rename(path)
            self._list(_held(git_dir))  # a landing goes on with the reviewed state while a pane replaces it

    def add(self, tree: str) -> None:
        """For a snapshot that was just taken. The caller holds the store's lock."""
        self._list([tree])
        if tree not in _read_ids(self._git_dir / "taken"):
            with (self._git_dir / "taken").open("a") as taken:
                taken.write(f"{tree}\n")

    def _list(self, objects: Iterable[str]) -> None:
        if self._descriptor is not None:
            os.write(self._descriptor, lines(objects).encode())


def is_worth_pruning(git_dir: Path, data: Path) -> bool:
    try:
        last = (git_dir / "pruned").stat().st_mtime
    except FileNotFoundError:
        last = 0
    if last > time.time():  # the clock was set back
        return True
    stored = (status for top in (data / "objects", data / "lfs") for _, _, _, status in _files(top))
    return sum(status.st_blocks * 512 for status in stored if status.st_mtime >= last) > _WORTH_PRUNING


def prune(store: Git, data: Path, start: str) -> None:
    """The caller holds the store's lock. All that the commit `start` reaches is in the user's repository."""
    # Leases first: whoever holds a state under a name does so before its lease ends.
    leased, oldest_lease = _live_leases(store.git_dir)
    roots = {*leased, *_held(store.git_dir)}
    taken = set(_read_ids(store.git_dir / "taken"))
    needed = _reachable(store, roots, start, index=data / "index")
    superseded = _reachable(store, taken - roots, start)
    for folder, name, descriptor, status in _files(data / "objects"):
        is_old = status.st_mtime < oldest_lease - _CLOCK_SLACK
        object_id = os.path.basename(folder) + name
        is_loose = name.startswith("tmp_") or OBJECT_ID.fullmatch(object_id)  # a killed git leaves the first
        if is_loose and object_id not in needed and (is_old or object_id in superseded):
            os.unlink(name, dir_fd=descriptor)
    _prune_large_files(store, data)
    (store.git_dir / "taken").write_text(lines(taken & roots))
    (store.git_dir / "pruned").touch()


def _prune_large_files(store: Git, data: Path) -> None:
    """Git LFS stores each version that it is shown. One stays for as long as its pointer does."""
    if os.path.islink(data / "lfs") or not any(_files(data / "lfs/objects")):
        return
    own_only = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": ""}
    listing = store("cat-file", "--batch-all-objects", "--batch-check", environment=own_only)
    rows = (row.split() for row in listing.splitlines())
    small = [name for name, kind, size in rows if kind == "blob" and int(size) <= _POINTER_BYTES]
    contents = store("cat-file", "--batch", input=lines(small), timeout=_TIMEOUT)
    pointed_at = set(re.findall(r"^oid sha256:(\w+)$", contents, re.MULTILINE))
    for _, name, descriptor, _ in _files(data / "lfs/objects"):
        if name not in pointed_at:
            os.unlink(name, dir_fd=descriptor)


def _reachable(store: Git, roots: set[str], start: str, index: Path | None = None) -> set[str]:
    options = ["--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any"]
    listing = store(
        *("rev-list", *options, *(["--indexed-objects"] if index else []), "--stdin"),
        input=revision_range(roots, [start]),
        environment={"GIT_INDEX_FILE": str(index)} if index else {},
        timeout=_TIMEOUT,
    )
    return set(listing.split())


def _live_leases(git_dir: Path) -> tuple[list[str], float]:
    """What they list, and when the oldest began. Those of dead processes are deleted."""
    listed, oldest = [], time.time()
    for path in git_dir.glob("leases/[0-9]*"):
        with suppress(FileNotFoundError), closing_fd(os.open(path, os.O_RDONLY)) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                listed += _read_ids(path)
                oldest = min(oldest, int(path.name.partition("-")[0]))
            else:
                path.unlink()
    return listed, oldest


def _end_lease(path: Path, descriptor: int) -> None:
    with suppress(OSError):  # it may have gone to the trash meanwhile
        path.unlink()
    os.close(descriptor)


def _held(git_dir: Path) -> list[str]:
    return [name for path in git_dir.glob("refs/tags/*") for name in _read_ids(path)]


def _read_ids(path: Path) -> list[str]:
    try:
        return list(filter(OBJECT_ID.fullmatch, path.read_text(errors="replace").split()))
    except FileNotFoundError:
        return []


def _files(top: Path) -> Iterator[tuple[str, str, int, os.stat_result]]:
    """Each file's folder, its name, the folder's descriptor and the file's status."""
    with suppress(FileNotFoundError):
        for folder, _, names, descriptor in os.fwalk(top):
            for name in names:
                with suppress(FileNotFoundError):
                    yield folder, name, descriptor, os.lstat(name, dir_fd=descriptor)
