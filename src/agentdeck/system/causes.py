"""Words the cause of a failure for the user."""

import os
import re
from contextlib import suppress

from agentdeck.system import paths

_NEXT_TO_NOTHING = 1 << 20  # what a failed step wrote has been deleted again by now
_WITH_ERRNO = re.compile(r"\[Errno \d+\] ([^:]+): '([^']+)'")


def cause_of(error: Exception) -> str:
    """With no full stop. Git often says only that it could not write, so a full disk is looked for."""
    text = str(error).rstrip(".")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, OSError) and (first := _WITH_ERRNO.search(text)):  # `copytree` lists every file
        return f"{first[2]}: {first[1]}"
    for place in (".", paths.state_dir(), paths.data_dir()):
        with suppress(OSError):
            disk = os.statvfs(place)
            is_full = disk.f_bavail * disk.f_frsize < _NEXT_TO_NOTHING and not disk.f_flag & os.ST_RDONLY
            if is_full and disk.f_blocks and "space" not in text:
                return f"{text} (there is no space left in {os.path.abspath(place)})"
    return text
