"""Finds the repository that a directory belongs to."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.git.command import OPTIONS, Git, GitError, git_version, host_environment, run
from agentdeck.system import paths
from agentdeck.system.programs import find_program

# Starts the name under `.git/worktrees` of every worktree that a sandboxed agent writes to.
GUARDED_PREFIX = "agentdeck+"


class Repository(Struct, frozen=True):
    root: Path  # the main checkout, or the bare directory
    common_dir: Path
    checkout: Path | None  # the work tree that holds the directory asked about
    git_dir: Path  # that checkout's own git directory, or else `common_dir`


def discover(directory: Path) -> Repository:
    shown = printable(str(directory))
    if not os.path.isdir(directory):
        raise UserError(f"{shown} is not a directory.")
    _require_recent_git()
    start = _trusted_start(directory.resolve())
    query = [
        "--path-format=absolute",
        "--git-common-dir",
        "--git-dir",
        "--is-inside-work-tree",
        "--show-cdup",
    ]
    try:
        answer = run([find_program("git"), *OPTIONS, "rev-parse", *query], host_environment(), start)
    except GitError as error:
        if str(error).startswith("not a git repository (or any"):
            raise UserError(f"{shown} is not in a git repository: go to one, or run `git init`.") from None
        raise UserError(f"Git cannot use {shown}: {error}.") from None
    except OSError as error:
        raise UserError(f"Cannot enter {shown}: {error.strerror}.") from None
    common, own, inside, *up = answer.split("\n")
    if inside not in ("true", "false"):
        raise UserError(f"{shown} has a line break in its path: rename it.")
    common_dir, git_dir = Path(common).resolve(), Path(own).resolve()
    checkout = start.joinpath(*up).resolve() if inside == "true" else None
    root = checkout if checkout and git_dir == common_dir else main_checkout(common_dir)
    return Repository(root, common_dir, checkout, git_dir)


def resolve_base(repository: Repository, base: str | None) -> tuple[str, str | None]:
    """The commit to start from, and the full name of the ref that named it, if one did."""
    git = Git(repository.git_dir)
    revision = "HEAD" if base is None else base
    commit = None
    with suppress(GitError):
        if "\0" not in revision:
            named = git("rev-parse", "-q", "--verify", "--end-of-options", revision)
            commit = git.commit_of(named) if named.isalnum() else None
    if commit is None:
        root = printable(str(repository.root))
        if base is None:
            raise UserError(f"{root} has no commit on its current branch yet: make one first.")
        raise UserError(f"'{printable(base)}' is not a branch, tag or commit in {root}: see `git branch -a`.")
    ref = git("rev-parse", "-q", "--verify", "--symbolic-full-name", "--end-of-options", revision, ok=(0, 1))
    return commit, ref if ref.startswith("refs/") else None


def _require_recent_git() -> None:
    """Older ones have no `merge-tree --write-tree`."""
    if () < git_version() < (2, 38):
        version = ".".join(map(str, git_version()))
        raise UserError(f"{find_program('git')} is too old (version {version}): install git 2.38 or later.")


def _trusted_start(directory: Path) -> Path:
    """The top of the agent's worktree, if inside one: any repository below it is the agent's making."""
    for parent in (*reversed(directory.parents), directory):
        pointer = parent / ".git"
        if os.path.isfile(pointer) and os.access(pointer, os.R_OK):
            with pointer.open("rb") as file:
                if os.path.basename(os.fsdecode(file.read(8192))).startswith(GUARDED_PREFIX):
                    return parent
    if directory.is_relative_to(paths.state_dir()):
        raise UserError(f"{printable(str(directory))} is agentdeck's own state: go to your repository.")
    return directory


def worktree_names(common_dir: Path) -> list[str]:
    """Those under its `worktrees`. Each sync goes through them all, for which `Path.glob` is slow."""
    try:
        return os.listdir(common_dir / "worktrees")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def main_checkout(common_dir: Path) -> Path:
    listing = Git(common_dir)("config", "--get-regexp", r"^core\.(bare|worktree)$", ok=(0, 1))
    return main_checkout_by(common_dir, dict(line.partition(" ")[::2] for line in listing.split("\n")))


def main_checkout_by(common_dir: Path, settings: Mapping[str, str]) -> Path:
    """For a caller that has read the repository's settings already."""
    if "core.worktree" in settings:  # a submodule
        return (common_dir / settings["core.worktree"]).resolve()
    if common_dir.name == ".git" and settings.get("core.bare") != "true":
        return common_dir.parent
    return common_dir
