"""Makes git-crypt work in a worktree, without giving its key to a sandbox. `filters` has the commands."""

import io
import os
from contextlib import suppress
from pathlib import Path

from agentdeck.git.command import GitError, host_environment, lines, run
from agentdeck.git.hooks.filters import ENCRYPTED_COPIES, filters_in
from agentdeck.git.layout import Checkout
from agentdeck.git.settings import read_settings
from agentdeck.git.sync.advance import changed_entries
from agentdeck.system.nofollow import read_regular, replace_file
from agentdeck.system.paths import sha256

_HEADER_SIZE = 22


def link_keys(git_dir: Path, common_dir: Path) -> None:
    """git-crypt looks for its keys in a worktree's own git directory, where it never puts them."""
    if (common_dir / "git-crypt").is_dir():
        with suppress(FileExistsError):
            (git_dir / "git-crypt").symlink_to(common_dir / "git-crypt")


def share_encrypted_copies(checkout: Checkout, old: str, new: str) -> None:
    """For files that were committed outside, and still lie in the worktree as plain text.

    The agent's git has to encrypt such a file to see that it is unchanged. It looks the result up instead.
    """
    if not (checkout.common_dir / "git-crypt").is_dir():
        return
    git = checkout.repository_git
    blobs = {
        path: entry.split()[1]
        for path, entry in changed_entries(git, old, new).items()
        if entry.startswith("100")
    }
    sizes = git("cat-file", "--batch-check=%(objectsize)", input=lines(blobs.values())).split("\n")
    for (path, blob), size in zip(blobs.items(), sizes, strict=False):
        with suppress(OSError, GitError):
            if size == str(os.lstat(checkout.files / path).st_size + _HEADER_SIZE):
                _share(checkout, blob, read_regular(checkout.files / path, int(size)))


def _share(checkout: Checkout, blob: str, plain: bytes) -> None:
    git, stored = checkout.repository_git, io.BytesIO()
    git("cat-file", "blob", blob, output=stored)
    for each in filters_in(read_settings(git)):
        if each.is_git_crypt:  # there is one for each key, and each gives the same result every time
            encrypted = io.BytesIO()
            variables = {**host_environment(), "GIT_DIR": str(checkout.common_dir)}
            run(["/bin/sh", "-c", each.clean], variables, checkout.empty, os.fsdecode(plain), encrypted)
            if encrypted.getvalue() == stored.getvalue():
                name = sha256(plain).hexdigest()
                replace_file(checkout.private / ENCRYPTED_COPIES / name, stored.getvalue())
