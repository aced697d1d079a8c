"""Gives an agent a copy of the user's hooks, so that they run inside the sandbox."""

import os
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.git.layout import Checkout
from agentdeck.git.linked import Source
from agentdeck.git.settings import Settings
from agentdeck.system.nofollow import replace_file

_SIZE_LIMIT = 16 << 20


def carry_hooks(checkout: Checkout, source: Source, settings: Settings) -> str:
    """Returns the value for `core.hooksPath` inside."""
    configured = PurePath(
        os.path.expanduser(dict(settings).get("core.hookspath", source.common_dir / "hooks"))
    )
    if configured.is_absolute() or {"..", ".git"} & set(configured.parts):
        if checkout.guarded:
            _copy(source.files / configured, checkout.private / "hooks")
        return str(checkout.inside / "hooks")
    # Husky's `.husky/_` is ignored by git, and without it every hook is skipped in silence.
    if not os.path.lexists(checkout.files / configured):
        _copy(source.files / configured, checkout.files / configured)
    return str(configured)


def _copy(source: Path, destination: Path) -> None:
    for directory, _, names in os.walk(source):
        for path in (Path(directory, name) for name in names if not name.endswith(".sample")):
            # Unreadable hooks do not run for the user either, and the commit may have a link in the way.
            with suppress(OSError):
                if path.is_file() and (status := path.stat()).st_size <= _SIZE_LIMIT:
                    replace_file(
                        destination / path.relative_to(source), path.read_bytes(), status.st_mode & 0o777
                    )
