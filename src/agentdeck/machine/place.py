"""Chooses the path at which a new agent sees its worktree, and the directory that it starts in."""

import os
from pathlib import Path

from agentdeck.config.profile import Profile
from agentdeck.git.repository import Repository
from agentdeck.security.policy.boundaries import within
from agentdeck.security.sandbox.known_paths import KERNEL, SYSTEM
from agentdeck.system import paths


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
