"""A ref update with a step of our own in its middle."""

import io
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from agentdeck.git.command import Git, lines


def update_refs_after(git: Git, instructions: Sequence[str], step: Callable[[], None]) -> None:
    """Runs `step` once the refs are locked and verified, and moves them only if it succeeds."""
    reading, writing = os.pipe()
    with open(reading, "rb") as orders, open(writing, "wb", buffering=0) as to_git:
        to_git.write(os.fsencode(lines(["start", *instructions, "prepare"])))
        replies = _Replies(to_git, step)
        with git.claiming(instructions=instructions):
            git("update-ref", "--no-deref", "-m", "agentdeck: sync", "--stdin", input=orders, output=replies)
    if replies.error:
        raise replies.error


class _Replies(io.BytesIO):
    def __init__(self, to_git: BinaryIO, step: Callable[[], None]) -> None:
        super().__init__()
        self._to_git = to_git
        self._step = step
        self.error: OSError | None = None

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        if not self._to_git.closed and self.getvalue().endswith(b"prepare: ok\n"):
            with self._to_git:  # at the end of its input, git aborts and removes its own locks
                try:
                    self._step()
                except OSError as error:
                    self.error = error
                else:
                    self._to_git.write(b"commit\n")
        return count
