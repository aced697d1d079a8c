"""Takes turns with other agentdeck processes, and with the git commands that outlive a killed one."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from agentdeck.system.linux.nofollow import closing_fd

held: ContextVar[tuple[int, ...]] = ContextVar("held", default=())  # descriptors, for git to inherit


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
