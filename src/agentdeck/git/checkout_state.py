"""What the user's own checkout holds that a new worktree does not, and where it fetches from."""

from pathlib import Path
from typing import NamedTuple

from agentdeck.git.command import Git, fields, repeated

_TIMEOUT = 5  # starting an agent waits for this


class LeftBehind(NamedTuple):
    uncommitted: list[str]  # a directory that is wholly new or ignored is one name, which ends in a slash
    ignored: list[str]


def left_behind(git: Git) -> LeftBehind:
    """It runs none of the user's filters, which can be slow or ask for a passphrase, and takes no lock."""
    drivers = git("config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.(clean|process)$", ok=(0, 1))
    off = [
        f"{key.rpartition('.')[0]}.{setting}"
        for key in fields(drivers)
        for setting in ("clean=", "process=", "required=false")
    ]
    listing = git(
        *repeated("-c", off),
        "--no-optional-locks",
        *("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty"),
        *("--untracked-files=normal", "--ignored=matching"),
        timeout=_TIMEOUT,
    )
    found = LeftBehind([], [])
    for line in fields(listing):
        (found.ignored if line.startswith("!!") else found.uncommitted).append(line[3:])
    return found


def tracked_names(git: Git, depth: int) -> set[str]:
    """The base names of the tracked files that lie at most `depth` directories down."""
    patterns = [f":(glob){'*/' * level}*" for level in range(depth + 1)]
    return {Path(name).name for name in fields(git("ls-files", "-z", "--", *patterns, timeout=_TIMEOUT))}


def fetch_urls(git: Git) -> dict[str, str]:
    """By remote, with `insteadOf` applied."""
    rows = (line.partition("\t") for line in git("remote", "-v").split("\n"))
    return {name: url.rpartition(" (fetch)")[0] for name, _, url in rows if " (fetch)" in url}
