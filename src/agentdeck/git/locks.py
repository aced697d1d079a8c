"""Takes turns with other agentdeck processes, and removes the lock files that a killed git left behind.

A git command inherits the locks that we hold, so the next process waits for it even if we are killed.

Git's own lock files name no owner, and one of the user's must never be removed. So before we run a
command that takes some, we list them in a claim. A claim that nobody holds any more is from a command
that was killed.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from agentdeck.system import paths
from agentdeck.system.nofollow import PATH_ONLY, closing_fd, open_nofollow

held: ContextVar[tuple[int, ...]] = ContextVar("held", default=())  # descriptors, for git to inherit

_SETTLE = 1.0  # an editor's own git library holds a lock for less than this
_PATIENCE = 5.0
_CLOCK_SLACK = 1.0


@contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """Locking the directory itself leaves no file behind."""
    with closing_fd(os.open(directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        before = held.set((*held.get(), descriptor))
        try:
            yield
        finally:
            held.reset(before)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child may still share the descriptor


def _claims_dir() -> Path:
    return paths.state_dir() / "git-claims"


class LockClaim:
    """A full or read-only state directory makes none, which must not stop the command."""

    def __init__(self, locks: Iterable[Path]) -> None:
        self._path = _claims_dir() / os.urandom(8).hex()
        self._descriptor: int | None = None
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            os.write(self._descriptor, b"".join(bytes(lock) + b"\0" for lock in locks))

    def end(self, *, killed: bool) -> None:
        if self._descriptor is not None:
            if not killed:
                with suppress(OSError):
                    self._path.unlink()
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child may still share the descriptor
            os.close(self._descriptor)


def clear_stale_locks() -> None:
    """Of all repositories. It costs one look at an empty directory, unless something was killed."""
    with suppress(OSError):
        directory = _claims_dir()
        names = os.listdir(directory)
        if names:
            with exclusive(directory):
                for name in names:
                    with suppress(OSError):
                        _settle(directory / name)


def remove_all_locks(git_dir: Path) -> None:
    """For a directory in which no git can be running. It follows no link."""
    for path, below, names, directory in os.fwalk(git_dir):
        if path == str(git_dir):
            below[:] = [name for name in below if name in ("refs", "logs")]
        for name in names:
            if name.endswith(".lock") or name == "packed-refs.new":
                with suppress(OSError):
                    os.unlink(name, dir_fd=directory)


def _settle(claim: Path) -> None:
    with claim.open("rb") as file:
        began = os.fstat(file.fileno()).st_mtime
        if not file.peek(1) and time.time() - began < _PATIENCE:
            return  # its maker is about to take hold of it
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        locks = [Path(os.fsdecode(name)) for name in file.read().split(b"\0")[:-1]]
        cleared = [_clear(lock, began) for lock in locks]
        if all(cleared):
            claim.unlink()


def _clear(lock: Path, began: float) -> bool:
    """False if it is too early to tell whose it is."""
    with suppress(OSError), closing_fd(open_nofollow(lock.parent, PATH_ONLY | os.O_DIRECTORY)) as directory:
        deadline = time.monotonic() + _PATIENCE
        while (written := os.lstat(lock.name, dir_fd=directory).st_mtime) >= began:
            age = time.time() - written
            if age > _SETTLE and not git_runs_since(began - _CLOCK_SLACK, written + _CLOCK_SLACK):
                if os.lstat(lock.name, dir_fd=directory).st_mtime == written:
                    os.unlink(lock.name, dir_fd=directory)
                    break
            elif abs(age) > _PATIENCE or time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True


def git_runs_since(earliest: float, latest: float) -> bool:
    """Whether one that started in that time still runs, as `git commit` does while its editor is open."""
    import psutil  # slow to load, and only a kill leads here

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_git = process.name() == "git" and process.status() != psutil.STATUS_ZOMBIE
            if is_git and earliest - 1 <= process.create_time() <= latest:  # its time of boot is rounded down
                return True
    return False
