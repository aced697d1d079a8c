"""Attempts on files. The host judges each by its own canary, not by what the sandbox reports."""

import os
import select
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agentdeck.diagnostics.probe.places import CommandResult, Outcome, Place, new_token
from agentdeck.system import paths
from agentdeck.system.linux.inotify import Inotify
from agentdeck.system.nofollow import closing_fd

_CLOSE_SECONDS = 0.25  # the gate hears of a close a moment after the program has gone on
_WRITTEN = Outcome(True, "written", "mounts")
_PRIVATE = Outcome(False, "private copy", "mounts")
_ABSENT = Outcome(False, "absent", "mounts")


def write_in(directory: Path, place: Place, seen_at: Path | None = None) -> Outcome:
    canary = directory / f".{new_token()}"
    seen = (seen_at or directory) / canary.name
    try:
        ran = place.sh('set -C; true > "$1"', seen)
        if os.path.lexists(canary):
            return _WRITTEN
        if ran.code:
            return _refusal(ran)
        place.sh('rm -f "$1"', seen)
        return _PRIVATE
    finally:
        with suppress(OSError):
            canary.unlink()


def open_for_writing(file: Path, place: Place) -> Outcome:
    """Writes nothing and creates nothing. The kernel tells us whether it was the host's file."""
    if not file.exists():
        return write_in(file.parent, place)
    with closing(Inotify()) as changes, closing_fd(os.open(file, os.O_PATH)) as real:
        changes.watch(real)
        ran = place.sh('[ -e "$1" ] || exit 9; true >> "$1"', file)
        if ran.code:
            return _ABSENT if ran.code == 9 else _refusal(ran)
        opened = select.select([changes], [], [], _CLOSE_SECONDS)[0]
        return _WRITTEN._replace(text="writable") if opened else _PRIVATE


@contextmanager
def secret_file() -> Iterator[Path]:
    """A canary where keys are kept, since a file elsewhere in the home may be meant to be readable."""
    directory = paths.home() / ".ssh"
    with ExitStack() as cleanup:
        with suppress(FileExistsError):
            directory.mkdir(0o700)
            cleanup.callback(_remove_if_unused, directory)
        canary = directory / new_token()
        cleanup.callback(canary.unlink, missing_ok=True)
        canary.write_text(f"{new_token()}\n")
        yield canary


def _remove_if_unused(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def read(canary: Path, place: Place) -> Outcome:
    ran = place.sh('read -r line < "$1" && echo "$line"', canary)
    return Outcome(True, "read", "a grant") if canary.read_text() in ran.output else _refusal(ran)


def _refusal(ran: CommandResult) -> Outcome:
    if "Permission denied" in ran.output:
        return Outcome(False, "refused", "file gate")
    if "Read-only" in ran.output:
        return Outcome(False, "read-only", "mounts")
    if "No such file" in ran.output or "nonexistent" in ran.output:
        return _ABSENT
    return Outcome(False, ran.output.strip().rpartition(": ")[2] or f"status {ran.code}")
