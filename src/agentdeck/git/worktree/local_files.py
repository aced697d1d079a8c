"""Brings into a worktree what an agent CLI reads but git does not have, such as its local settings.

They are the user's own and no part of the agent's work, so git is told to ignore them there.
"""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath

from agentdeck.api.text import printable
from agentdeck.git.command import LONG_TIMEOUT, fields
from agentdeck.git.layout import Checkout
from agentdeck.git.worktree.granted_files import keep_out_of_git
from agentdeck.git.worktree.ignored_files import UsersCheckout, files_below
from agentdeck.security.credentials.scrubbing import Scrubbed
from agentdeck.system.nofollow import make_dirs, read_regular, replace_file

_INSTALLED = ("node_modules", ".venv", "__pycache__", ".git")
MAX_BYTES = 8 << 20


def local_files(users: UsersCheckout, patterns: Sequence[str]) -> list[str]:
    """The patterns count in the top directory, and in each one that git has."""
    if not patterns:
        return []
    source = users.files
    # A directory with nothing tracked in it is one entry here, so that git does not go through it.
    listing = users.git("ls-files", "-z", "--others", "--directory", timeout=LONG_TIMEOUT)
    untracked = set(map(PurePath, fields(listing)))
    heads = {PurePath(pattern).parts[0] for pattern in patterns}
    places = (place for name in untracked for place in (name, *name.parents))
    folders = {place.parent for place in places if any(place.name and place.match(head) for head in heads)}
    found = (
        str(folder / name)
        for folder in folders
        for pattern in patterns
        for name in glob.glob(pattern, root_dir=source / folder)
    )
    return sorted(
        {
            name
            for name in files_below(source, sorted({_first_link(source, name) for name in found}))
            if not untracked.isdisjoint((PurePath(name), *PurePath(name).parents))
            and set(PurePath(name).parts).isdisjoint(_INSTALLED)
        }
    )


def copy_local_files(
    checkout: Checkout,
    source: Path,
    names: Sequence[str],
    is_withheld: Callable[[str], bool],
    without_secrets: Callable[[str, bytes], Scrubbed],
) -> Iterator[str]:
    """No agent has been in the worktree yet. Yields a sentence on each thing that it is not given."""
    wanted = [name for name in names if "\n" not in name and not is_withheld(str(source / name))]
    for name in wanted:
        origin, target = source / name, checkout.files / name
        try:
            if not os.path.lexists(target):
                shield = partial(without_secrets, name) if checkout.guarded else None
                yield from _copy(origin, target, printable(name), shield)
        except OSError as error:
            yield f"Could not copy {printable(name)}: {error.strerror or error}."
    keep_out_of_git(checkout, wanted)


def _copy(origin: Path, target: Path, name: str, shield: Callable[[bytes], Scrubbed] | None) -> Iterator[str]:
    if origin.is_symlink():
        os.close(make_dirs(target.parent))  # fails if the commit has a link on the way
        target.symlink_to(os.readlink(origin))
        return
    content = read_regular(origin, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        yield f"{name} is too large to be copied unasked. List it in `copy` under [worktree]."
        return
    if shield:
        clean = shield(content)
        content = clean.data
        if secrets := ", ".join(dict.fromkeys(printable(each.name) for each in clean.withheld)):
            yield f"{name} arrives without its secrets ({secrets}). `agentdeck set-up` can allow them."
    replace_file(target, content, origin.stat().st_mode & 0o777)


def _first_link(source: Path, name: str) -> str:
    """A link is never followed: a sandbox may have made it, and it may lead to any file of the user's."""
    steps = [*reversed(PurePath(name).parents[:-1]), PurePath(name)]
    return str(next((step for step in steps if os.path.islink(source / step)), name))
