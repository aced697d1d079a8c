"""What a machine has of Windows, if it is WSL."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from agentdeck.system.wsl import windows_drives, wsl_version

_NOBODYS = ("All Users", "Default", "Default User", "Public")


class Windows(NamedTuple):
    drives: tuple[str, ...]
    profiles: tuple[str, ...]  # the homes of Windows' users


@cache
def find_windows(root: Path = Path("/")) -> Windows | None:
    if not wsl_version((root / "proc/sys/kernel/osrelease").read_text().strip()):
        return None
    drives, profiles = windows_drives(os.fsdecode((root / "proc/mounts").read_bytes())), []
    for drive in drives:
        with suppress(OSError), os.scandir(f"{root}/{drive}/Users") as entries:
            users = [entry.name for entry in entries if entry.is_dir() and entry.name not in _NOBODYS]
            profiles += [f"{drive}/Users/{user}" for user in sorted(users)]
    return Windows(tuple(drives), tuple(profiles))
