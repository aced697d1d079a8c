"""Brings the user's ignored files, such as `.env`, into a new worktree."""

import glob
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.text_files import decode, read_bytes
from agentdeck.git.command import LONG_TIMEOUT, Git, fields, lines
from agentdeck.git.repository import GUARDED_PREFIX, Repository
from agentdeck.system.nofollow import make_dirs

INCLUDE_FILE = ".worktreeinclude"


class UsersCheckout(NamedTuple):
    files: Path
    git_dir: Path

    @property
    def git(self) -> Git:
        return Git(self.git_dir, self.files)


def users_checkout(repository: Repository) -> UsersCheckout | None:
    """Where the user's own files are. None for a bare repository."""
    source, git_dir = repository.checkout, repository.git_dir
    if not source or git_dir.name.startswith(GUARDED_PREFIX):  # an agent's files are not the user's
        source, git_dir = repository.root, repository.common_dir
    return None if source == repository.common_dir else UsersCheckout(source, git_dir)


def copied_names(users: UsersCheckout, patterns: Sequence[str]) -> list[str]:
    """The files and directories that `copy_ignored` brings."""
    return [*(name for pattern in patterns for name in matches(users.files, pattern)), *_included(users)]


def copy_ignored(
    users: UsersCheckout, worktree: Path, patterns: Sequence[str], is_withheld: Callable[[str], bool]
) -> list[str]:
    """No agent has been in `worktree` yet. Nothing there is replaced. Returns a sentence on each failure."""
    source = users.files
    named = [name for pattern in patterns for name in matches(source, pattern)]
    problems, included = [], []
    try:
        included = _included(users)
    except UserError as error:
        problems.append(str(error))
    for name in dict.fromkeys((*files_below(source, named), *included)):
        origin, target = source / name, worktree / name
        if os.path.lexists(target) or is_withheld(str(origin)) or is_withheld(os.path.realpath(origin)):
            continue
        try:
            if origin.is_symlink() or origin.is_file():
                os.close(make_dirs(target.parent))  # fails if the commit has a link on the way
                shutil.copy2(origin, target, follow_symlinks=name in named and origin.is_file())
        except OSError as error:
            problems.append(f"Could not copy {printable(name)}: {error.strerror}.")
    return problems


def matches(source: Path, pattern: str) -> list[str]:
    found = [pattern] if os.path.lexists(source / pattern) else []
    found = found or glob.glob(pattern, root_dir=source, recursive=True, include_hidden=True)
    return [os.path.normpath(name) for name in found if ".git" not in Path(name).parts]


def files_below(source: Path, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if os.path.islink(source / name) or not os.path.isdir(source / name):
            yield name
            continue
        for directory, subdirectories, files in os.walk(source / name):
            subdirectories[:] = [each for each in subdirectories if each != ".git"]
            links = [each for each in subdirectories if os.path.islink(f"{directory}/{each}")]
            for each in (*files, *links):
                if each != ".git":
                    yield os.path.relpath(f"{directory}/{each}", source)


def _included(users: UsersCheckout) -> list[str]:
    """What matches the include file's patterns, and is ignored as well."""
    if not (path := users.files / INCLUDE_FILE).is_file():
        return []
    import tempfile  # slow to load

    git = users.git
    with tempfile.NamedTemporaryFile(buffering=0) as patterns:  # git cannot read all that editors save
        patterns.write(decode(path, read_bytes(path) or b"").encode())
        listing = git(
            "ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns.name}", timeout=LONG_TIMEOUT
        )
    names = lines((f"./{name}" for name in fields(listing)), "\0")
    ignored = git("check-ignore", "-z", "--stdin", input=names, ok=(0, 1), timeout=LONG_TIMEOUT)
    return [name.removeprefix("./") for name in fields(ignored)]
