"""Finds the repositories that an agent has made in its worktree.

`guard` cannot reach those: a repository's own config beats any that is set for it from outside. So the user
is told of them. A review would miss one in a directory that has tracked files.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from agentdeck.api.review import about
from agentdeck.api.work import name_list, storable
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.security.sandbox.git_directories import is_git_directory
from agentdeck.system.nofollow import read_regular

_POINTER_BYTES = 8192
_NAMED = 3


def warning_of_nested(workspace: Workspace, directories: Iterable[Path]) -> str | None:
    """If the user's git, run in one of these directories, would take its config from the agent."""
    if not workspace.private:
        return None
    top, guarded = workspace.worktree, {checkout.git_file for checkout in workspace.checkouts}
    found = [each for each in directories if _is_repository(each, guarded) and top in each.parents]
    if not found:
        return None
    names = name_list(sorted(storable(str(each.relative_to(top))) for each in found), _NAMED)
    return about(
        workspace.prefix,
        f"Do not run your own git in {names}: the agent made a repository there, whose config can run"
        " programs outside the sandbox. Use `agentdeck shell`.",
    )


def _is_repository(directory: Path, guarded: Collection[bytes]) -> bool:
    if not os.path.lexists(pointer := f"{directory}/.git"):
        return is_git_directory(str(directory))
    try:
        return read_regular(pointer, _POINTER_BYTES) not in guarded
    except OSError:  # a directory or a link
        return True
