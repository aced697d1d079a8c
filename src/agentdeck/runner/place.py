"""Chooses the paths at which an agent sees its worktrees, and the directory that it starts in."""

import os
from pathlib import Path

from agentdeck.api.agent import AgentRecord, Backend, OtherRepo
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.load import load_config
from agentdeck.config.profile import Profile
from agentdeck.git.repository import Repository, discover, resolve_base
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox.known_paths import KERNEL, SYSTEM, boundaries_for, spellings
from agentdeck.system import paths

MAX_OTHERS = 15


def subdirectory_of(directory: Path, repository: Repository) -> str:
    """Where `directory` lies in its work tree. Empty at the top, and outside any."""
    real = directory.resolve()
    if not repository.checkout or not real.is_relative_to(repository.checkout):
        return ""
    return "/".join(real.relative_to(repository.checkout).parts)


def can_be_covered(checkout: Path, profile: Profile) -> bool:
    """Not a checkout that holds what a sandbox needs, such as dotfiles kept in the home or in ~/.config."""
    home = paths.home()
    own = (home, paths.state_dir(), paths.config_dir(), paths.data_dir())
    needed = (*SYSTEM, *KERNEL, "/tmp", "/var/tmp", "/run", *own, *(home / name for name in profile.state))
    is_a_tools_home = checkout.parent == home and checkout.name.startswith(".")  # such as ~/.pyenv
    return not is_a_tools_home and not any(
        within(os.path.realpath(str(path)), str(checkout)) for path in needed
    )


def worktree_for(repo: Path, name: str) -> str:
    return str(paths.data_dir() / "worktrees" / paths.repo_key(repo) / name)


def other_repo_at(directory: Path, record: AgentRecord, profile: Profile) -> tuple[Repository, OtherRepo]:
    """The repository around `directory`, as a further one of the task. Raises UserError if it cannot be."""
    if record.sandbox is Backend.NONE:
        raise UserError(
            "A second repository needs a sandbox, which shows its worktree at the repository's own path."
        )
    if len(record.others) >= MAX_OTHERS:
        raise UserError(f"A task can have at most {MAX_OTHERS + 1} repositories. Split it into several.")
    repository = discover(directory)
    checkout, _ = users_checkout(repository) or (None, None)
    shown = printable(str(checkout or repository.root))
    if not checkout:
        raise UserError(f"{shown} is a bare repository. Name a checkout of it.")
    if shown != str(checkout):
        raise UserError(f"The path of {shown} is not plain text. Rename it.")
    for part in record.parts:
        if part.repo == str(repository.root):
            raise UserError(f"The task has the repository {printable(part.repo)} already.")
        if part.checkout and (within(str(checkout), part.checkout) or within(part.checkout, str(checkout))):
            raise UserError(
                f"One of {shown} and {printable(part.checkout)} lies inside the other, so they cannot both"
                " have a worktree at their own path. Make the inner one a submodule, or move it out."
            )
    if not can_be_covered(checkout, profile):
        raise UserError(
            f"{shown} holds files that the sandbox needs, so no worktree can take its place."
            " Start a task in it instead."
        )
    files = load_config(Path(record.repo)).sandbox.files
    closed = (*boundaries_for(files.hide).hidden, *spellings((*files.deny, *files.read_only)))
    if within_any(str(checkout), closed):
        raise UserError(
            f"{shown} is closed to agents by `hide`, `deny` or `read_only`. Remove that rule first."
        )
    resolve_base(repository, None)
    return repository, OtherRepo(
        str(repository.root), str(checkout), worktree_for(repository.root, record.name)
    )
