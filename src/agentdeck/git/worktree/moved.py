"""A worktree that the user has moved with `git worktree move`. Its sandbox needs it at the old path."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from agentdeck.api.text import printable
from agentdeck.git.layout import Checkout
from agentdeck.git.worktree.trash import move_tree
from agentdeck.system.files import write_atomically
from agentdeck.system.linux.nofollow import read_regular, replace_file

_POINTER_LIMIT = 8192


def moved_to(checkout: Checkout) -> Path | None:
    """Where its files are, if they have left their place and git knows where they went."""
    if not os.path.lexists(checkout.files):
        with suppress(OSError):
            place = _registered_place(checkout)
            if _admin_of(place) == checkout.admin:
                return place
    return None


def advice_on_missing(checkout: Checkout) -> str:
    """A sentence on how to get a worktree back that is not in its place."""
    trash_and_back = f"`agentdeck rm {checkout.name}` and `agentdeck restore {checkout.name}`"
    if place := moved_to(checkout):
        command = shlex.join(["git", "worktree", "move", "-f", "-f", str(place), str(checkout.files)])
        return printable(f"To bring it back, run `{command}`, or {trash_and_back}.")
    return printable(f"Move it back to {checkout.files}, or run {trash_and_back} for a fresh one.")


def move_back(checkout: Checkout) -> None:
    """Also tells git of files that came back without it. The agent must be dead."""
    if place := moved_to(checkout):
        move_tree(place, checkout.files)
    with suppress(FileNotFoundError):
        if _registered_place(checkout) != checkout.files and os.path.lexists(checkout.files / ".git"):
            replace_file(checkout.files / ".git", b"gitdir: %s\n" % bytes(checkout.admin), 0o644)
            write_atomically(checkout.admin / "gitdir", b"%s\n" % bytes(checkout.files / ".git"), mode=0o644)


def _registered_place(checkout: Checkout) -> Path:
    """Both this path and the next may be relative, under `worktree.useRelativePaths`."""
    pointer = os.fsdecode((checkout.admin / "gitdir").read_bytes()).removesuffix("\n")
    return Path(os.path.normpath(checkout.admin / pointer)).parent


def _admin_of(place: Path) -> Path:
    text = os.fsdecode(read_regular(place / ".git", _POINTER_LIMIT))
    return Path(os.path.normpath(place / text.removeprefix("gitdir: ").removesuffix("\n")))
