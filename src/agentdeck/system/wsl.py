"""Recognises the Windows Subsystem for Linux, and finds its drives and its users."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Each is a way to start a Windows program, or a socket of the desktop or of a container engine.
INTEROP = (
    *("/init", "/run/WSL", "/mnt/wslg"),
    *(f"/mnt/wsl/{name}" for name in ("docker-desktop", "podman-sockets", "rancher-desktop")),
    "/mnt/wsl/resolv.conf",  # /etc/resolv.conf leads there, and every lookup would be asked about
)

# What a Windows profile has beside the dot files of a Linux home.
PROFILE_CREDENTIALS = {
    "AppData/Roaming/Microsoft/Credentials": "Windows passwords",
    "AppData/Local/Microsoft/Credentials": "Windows passwords",
    "AppData/Roaming/Microsoft/Protect": "Windows' master keys",
    "AppData/Roaming/GitHub CLI": "a GitHub token",
    "AppData/Roaming/gcloud": "Google Cloud credentials",
    "AppData/Roaming/Mozilla": "browser cookies and passwords",
    "AppData/Local/Google/Chrome": "browser cookies and passwords",
    "AppData/Local/Microsoft/Edge": "browser cookies and passwords",
}
PROFILE_START_UP = (
    "AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Startup",
    *("Documents/PowerShell", "Documents/WindowsPowerShell", ".wslconfig"),
)

_NOBODYS = ("All Users", "Default", "Default User", "Public")


def wsl_version(kernel_release: str) -> int | None:
    """WSL1 calls itself `4.4.0-19041-Microsoft`, and WSL2 `6.6.87.2-microsoft-standard-WSL2`."""
    if kernel_release.endswith("-Microsoft"):
        return 1
    return 2 if "microsoft" in kernel_release.lower() or "WSL2" in kernel_release else None


def windows_drives(mounts: str) -> list[str]:
    """Their mount points, from the text of /proc/mounts."""
    rows = [line.split() for line in mounts.splitlines()]
    return [
        re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), row[1])
        for row in rows
        if len(row) > 3 and (row[2] in ("drvfs", "virtiofs") or "aname=drvfs" in row[3])
    ]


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
            users = [entry.name for entry in entries if os.path.isdir(entry) and entry.name not in _NOBODYS]
            profiles += [f"{drive}/Users/{user}" for user in sorted(users)]
    return Windows(tuple(drives), tuple(profiles))
