"""Finds the git commands that are under way in a worktree, though they may hold no lock.

`git commit` reads HEAD and the index first, and locks each only to write it. If the branch moves in between,
the commit fails and its message is lost. It may also write the old index back, so that the next commit
undoes what was synced.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

if sys.platform == "linux":
    from agentdeck.system.linux import procfs

_READ_BEFORE_LOCKING = {b"commit", b"reset", b"stash", b"merge", b"rebase", b"cherry-pick", b"revert", b"am"}
_OPTIONS_WITH_A_VALUE = {b"-c", b"-C", b"--git-dir", b"--work-tree", b"--namespace", b"--config-env"}
_PATIENCE = 10.0


def open_commands(pointer: Path) -> list[int]:
    """Their pids. Git changes into the top of the worktree, where it sees `pointer` as `.git`."""
    found = []
    for pid in _gits():
        with suppress(OSError):
            if _command_of(pid) in _READ_BEFORE_LOCKING and os.path.samestat(
                os.lstat(f"/proc/{pid}/cwd/.git"), os.lstat(pointer)
            ):
                found.append(pid)
    return found


def outlast_open_commands(pointer: Path) -> None:
    """For the holder of `index.lock`, on which they will fail."""
    deadline = time.monotonic() + _PATIENCE
    for pid in open_commands(pointer):
        while procfs.start_time(pid) and time.monotonic() < deadline:
            time.sleep(0.005)


def _gits() -> Iterator[int]:
    names = os.listdir("/proc") if sys.platform == "linux" else []  # elsewhere, no agent has a worktree
    for name in filter(str.isdigit, names):
        try:
            if os.readlink(f"/proc/{name}/exe").endswith("/git"):
                yield int(name)
        except OSError:  # another user's, or gone
            continue


def _command_of(pid: int) -> bytes:
    words = iter(procfs.read(pid, "cmdline").split(b"\0")[1:])
    for word in words:
        if word in _OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif not word.startswith(b"-"):
            return word
    return b""
