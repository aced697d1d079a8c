"""Deletes and moves whole directory trees."""

import errno
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.system.programs import find_program


def remove_tree(path: Path) -> None:
    """Also one with closed directories in it, such as an overlay's work area or Go's module cache."""
    if not os.path.lexists(path):
        return
    with suppress(PermissionError):
        shutil.rmtree(path)
        return
    closed = ("-type", "d", "!", "-perm", "-u=rwx")  # no file: it may be a hard link to one of the user's
    opening = (
        find_program("find"),
        path.absolute(),
        *closed,
        "-exec",
        find_program("chmod"),
        "u+rwx",
        "{}",
        ";",
    )
    subprocess.run(opening, capture_output=True, cwd="/")
    try:
        shutil.rmtree(path)
    except PermissionError:  # a container's changes, under an id that only its namespace has
        if shutil.which("podman"):
            removal = [find_program("podman"), "--remote=false", "unshare", "rm", "-rf", "--", str(path)]
            subprocess.run(removal, capture_output=True, cwd="/")
        if os.path.lexists(path):
            raise


def move_tree(source: Path, destination: Path) -> None:
    """A rename, or across file systems a copy that is whole before the source goes."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.rename(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    else:
        return
    partial = aside(destination)
    remove_tree(partial)
    copy = subprocess.run([find_program("cp"), "-a", "--", source, partial], capture_output=True, cwd="/")
    if copy.returncode:
        remove_tree(partial)
        cause = printable(os.fsdecode(copy.stderr).partition("\n")[0])
        raise UserError(f"Could not copy the worktree, so it stays where it is: {cause}")
    partial.rename(destination)
    source.rename(aside(source))
    remove_tree(aside(source))


def aside(tree: Path) -> Path:
    """Where it is while it is written or deleted. What is found there later is a copy, and can go."""
    return tree.with_name(f".{tree.name}.partial")
