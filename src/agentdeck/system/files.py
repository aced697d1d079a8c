"""Writing and locking files that agentdeck owns."""

import fcntl
import os
import re
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def make_private_dir(path: Path) -> None:
    """Creates `path` and its missing parents, for the user's eyes only."""
    if not path.is_dir():
        make_private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def write_atomically(path: Path, data: bytes, *, mode: int = 0o600, durable: bool = True) -> None:
    """Readers see the old content or the new. With `durable`, so does a machine that lost power."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError):  # a failed write names no file, and the temporary name says nothing
            error.filename = str(path)
        raise


def remove_unfinished(path: Path) -> None:
    """Deletes what a killed `write_atomically` left beside it. The caller keeps other writers out."""
    for name in os.listdir(path.parent):
        if re.fullmatch(rf"\.{re.escape(path.name)}\.[0-9a-f]{{8}}\.tmp", name):
            path.with_name(name).unlink()


def write_all(descriptor: int, data: bytes) -> None:
    """Also where someone else has made the descriptor non-blocking."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """An exclusive lock, which the kernel releases if the process dies. May raise BlockingIOError."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may still share the descriptor
        os.close(descriptor)


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for a Unix socket that fits `sun_path` (108 bytes), however long `path` is."""
    directory = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)
