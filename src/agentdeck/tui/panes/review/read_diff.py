"""Fetches the diffs of files from the machine, and keeps the latest."""

import tempfile
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import IO, TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.review import Review
from agentdeck.api.work import FileChange
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.tui.context import Context
from agentdeck.tui.panes.review.diff_rows import DiffRows

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_PATCH_BYTES_IN_MEMORY = 1 << 18
_MAX_CACHED = 32


class DiffCache:
    """It reads one at a time, in the background. A diff is None until it has been read."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._reading = False
        self._diffs: dict[Hashable, Highlighted] = {}

    def of_change(self, agent: Agent, review: Review, change: FileChange) -> "Highlighted | None":
        key = change.path, change.old_blob, change.blob, change.old_mode, change.mode
        patch = partial(self._ctx.machine.patch, agent, review, change)
        return self.get(key, partial(read_diff, change, patch))

    def get(self, key: Hashable, read: Callable[[], "Highlighted"]) -> "Highlighted | None":
        def keep(diff: "Highlighted") -> None:
            self._reading, self._diffs[key] = False, diff
            if len(self._diffs) > _MAX_CACHED:
                del self._diffs[next(iter(self._diffs))]

        if key not in self._diffs and not self._reading:
            self._reading = True
            self._ctx.jobs.run(read, keep, lambda problem: keep(note(problem)))
        return self._diffs.get(key)


def read_diff(change: FileChange, patch: Callable[[], Iterable[bytes]]) -> "Highlighted":
    """Blocks."""
    from agentdeck.tui.panes.review.syntax import Highlighted  # Pygments is slow to import

    if not change.blob:
        return note("Git cannot take this in: it is unreadable, too large, or a repository with no commit.")
    rows = DiffRows(_fetch(patch()))
    return Highlighted(change.path, rows) if rows else note("There is no text to show.")


def note(text: str) -> "Highlighted":
    """To show in place of a diff."""
    from agentdeck.tui.panes.review.syntax import Highlighted

    return Highlighted("", DiffRows.note(text))


def _fetch(pieces: Iterable[bytes]) -> IO[bytes]:
    """A large one goes beside the dashboard's own files, since /tmp may be memory too."""
    make_private_dir(paths.state_dir())
    with ExitStack() as on_failure:
        patch = on_failure.enter_context(
            tempfile.SpooledTemporaryFile(_PATCH_BYTES_IN_MEMORY, dir=str(paths.state_dir()))
        )
        for piece in pieces:
            patch.write(piece)
        patch.seek(0)
        on_failure.pop_all()
    return patch
