"""Fetches one file's diff from the machine. It blocks."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING

from agentdeck.api.errors import UserError
from agentdeck.api.work import FileChange
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.tui.panes.review.diff_rows import DiffRows

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_PATCH_BYTES_IN_MEMORY = 1 << 18


def read_diff(change: FileChange, patch: Callable[[], Iterable[bytes]]) -> "Highlighted":
    from agentdeck.tui.panes.review.syntax import Highlighted  # Pygments is slow to import

    if not change.blob:
        return note("Git cannot take this in: it is unreadable, too large, or a repository with no commit.")
    try:
        rows = DiffRows(_fetch(patch()))
    except (UserError, OSError) as error:
        return note(str(error))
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
